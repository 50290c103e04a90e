-- Each winner of the dictionary screen, with its verdict on the tasks that did not choose it.
-- confirmed: Whether it beats isotropic controls there, with the sign that chose it. Null if it is untested.
-- @kept
SELECT v.*, chosen_on, tested_on, chosen_estimate,
       CASE WHEN verdict <> 'untested'
            THEN verdict = if(chosen_estimate < 0, 'supports', 'opposes') END AS confirmed
FROM verdicts v JOIN winners USING (run, concept, layer, feature)
WHERE experiment = 'confirmation'
