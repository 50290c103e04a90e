-- The effect of each claim's edit on each of its active tasks, without the rows of its controls.
-- @kept
-- @live_twin
SELECT run, claim, task, effect, norm, unit
FROM claim_effects
WHERE condition = 'edit' AND norm IS DISTINCT FROM 0
