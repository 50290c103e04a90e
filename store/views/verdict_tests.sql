-- Each tested direction against each random null. One that is never active has no row.
-- feature: The feature; null for a direction that is not an SAE's.
-- n_active: The number of tasks in which the ablation changes the residual.
-- mean_effect: The ablation's signed mean effect over those tasks, in nats a token.
-- n_controls: The number of controls, N. Control j is one direction on all those tasks, and gives a mean too.
-- null_low: The 2.5th percentile of the controls' means.
-- null_high: Their 97.5th percentile.
-- p_value: (1 + the controls whose mean is at least as far from zero) / (N + 1). Null for imported rows, in which
--   control j is another direction on each task.
-- n_tested: The number of directions that the experiment tests against this null, m.
-- q_value: `p_value` after Benjamini and Hochberg's correction across those m.
-- beaten: Whether `q_value` is at most 0.05. Null if N + 1 < 20 m, where a lone real effect could not pass.
-- @kept
WITH own AS (
    FROM verdict_effects WHERE own_target AND active
), observed AS (
    SELECT run, subject, experiment, concept, policy, layer, label, dictionary, features[1] AS feature,
           count(*) FILTER (condition = 'edit') AS n_active,
           avg(effect) FILTER (condition = 'edit') AS mean_effect,
           -- Only our own engine writes reference rows, and only it keeps a control's direction over tasks.
           bool_or(condition = 'reference') AS shares_controls
    FROM own
    GROUP BY ALL
), controls AS (
    SELECT run, subject, null_kind, avg(effect) AS mean
    FROM own
    WHERE null_kind IN ('isotropic', 'covariance')
    GROUP BY run, subject, null_kind, control_index
), counted AS (
    SELECT observed.* EXCLUDE (shares_controls), null_kind, count(*) AS n_controls,
           quantile_cont(mean, 0.025) AS null_low, quantile_cont(mean, 0.975) AS null_high,
           -- The margin keeps the order of a sum from breaking a tie.
           1 + sum((abs(mean) >= abs(mean_effect) * (1 - 1e-12))::INTEGER) FILTER (shares_controls) AS place
    FROM observed JOIN controls USING (run, subject)
    GROUP BY ALL
), ranked AS (
    SELECT *, place / (n_controls + 1) AS p_value,
           count(*) OVER (PARTITION BY run, experiment, null_kind) AS n_tested,
           count(*) OVER (PARTITION BY run, experiment, null_kind ORDER BY p_value) AS n_as_small
    FROM counted
)
SELECT * EXCLUDE (place, n_as_small),
       -- One division of whole numbers, so that a value of exactly 0.05 passes.
       min(place * n_tested / ((n_controls + 1) * n_as_small))
           OVER (PARTITION BY run, experiment, null_kind ORDER BY p_value DESC) AS q_value,
       CASE WHEN n_controls + 1 >= 20 * n_tested THEN q_value <= 0.05::DOUBLE END AS beaten
FROM ranked
