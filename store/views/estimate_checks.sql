-- The ablations of the dictionary screen that were also scored exactly.
-- sample: `strongest` or `random`. An ablation can be in both.
SELECT e.run, e.task, e.concept, e.policy AS sample, e.layer, e.dictionary, s.feature, e.position, e.token,
       s.estimate, e.effect
FROM effects e JOIN effect_estimates s
  ON (e.run, e.task, e.layer, e.features[1], e.position) = (s.run, s.task, s.layer, s.feature, s.position)
WHERE experiment = 'dictionary_screen' AND condition = 'edit'
