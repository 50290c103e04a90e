-- The middle 95% of the mean effects of a claim's controls of one kind, which charts draw behind its own. Each control
-- is averaged over the tasks as the edit is. With `stop_early`, only the first 20 count, since those are always drawn.
-- low: The 2.5th percentile of the controls' mean effects.
-- high: Their 97.5th percentile.
-- @kept
-- @live_twin
WITH weighted_tasks AS (
    SELECT run, claim, task, stop_early, 1 / count(*) OVER (PARTITION BY run, claim, counts_as) AS weight
    FROM claim_tasks SEMI JOIN claim_edits USING (run, claim, task) JOIN claim_settings USING (run, claim)
), means AS (
    SELECT run, claim, null_kind, sum(weight * effect) / sum(weight) FILTER (effect IS NOT NULL) AS effect
    FROM claim_effects JOIN weighted_tasks USING (run, claim, task)
    WHERE condition = 'control' AND null_kind NOT IN ('active_feature', 'other_heads')
      AND (control_index < 20 OR NOT stop_early)
    GROUP BY run, claim, null_kind, control_index
)
SELECT run, claim, null_kind, quantile_cont(effect, 0.025) AS low, quantile_cont(effect, 0.975) AS high
FROM means
GROUP BY run, claim, null_kind
