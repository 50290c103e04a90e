-- Each task's edits of the selected feature (`causal`) or of the concept's top features (`top_set`), averaged.
-- set_size: The number of features edited together.
-- edit_abs: The mean absolute effect of the task's edits. An inactive task counts as zero.
-- control_abs: The controls' mean absolute effect, within each edit and then over edits.
-- edit_js: The mean divergence of the task's edits.
-- control_js: The same for their controls.
SELECT run, experiment, policy, len(features)::INTEGER AS set_size, null_kind, concept, task,
       bool_or(active) AS active,
       avg(abs(effect)) AS edit_abs, avg(control_abs) AS control_abs,
       avg(js) AS edit_js, avg(control_js) AS control_js
FROM edit_stats
WHERE experiment IN ('causal', 'top_set') AND own_target AND null_kind IS NOT NULL
GROUP BY ALL
