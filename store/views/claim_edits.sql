-- The effect of each claim's edit on each of its active tasks, without the rows of its controls.
-- @kept
-- @live_twin
SELECT run, claim, task, effect, norm, positions, e.unit
FROM claim_effects e LEFT JOIN claim_tasks USING (run, claim, task)
WHERE condition = 'edit' AND norm IS DISTINCT FROM 0
