-- For each task of each claim: the score without an edit, the edit's effect if it changes anything, and maps from each
-- kind of control to the ends of the middle 95% of its effects. With `stop_early`, only the first 20 controls count,
-- since those are always drawn.
-- @kept
WITH by_kind AS (
    SELECT run, claim, task, null_kind,
           any_value(score) FILTER (condition = 'reference') AS score,
           any_value(effect) FILTER (condition = 'edit' AND norm IS DISTINCT FROM 0) AS edit_effect,
           quantile_cont(effect, [0.025, 0.975]) AS ends
    FROM claim_effects JOIN (SELECT run, claim, stop_early FROM claim_settings) USING (run, claim)
    WHERE coalesce(control_index, 0) < 20 OR NOT stop_early
    GROUP BY run, claim, task, null_kind
)
SELECT run, claim, task, any_value(score) AS score, any_value(edit_effect) AS effect,
       map_from_entries(list((null_kind, ends[1]) ORDER BY null_kind) FILTER (null_kind IS NOT NULL)) AS lows,
       map_from_entries(list((null_kind, ends[2]) ORDER BY null_kind) FILTER (null_kind IS NOT NULL)) AS highs
FROM by_kind
GROUP BY run, claim, task
ORDER BY run, claim, task
