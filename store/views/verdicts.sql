-- One plain verdict for each direction that an experiment ablates against the ladder. It is true of these tasks.
-- feature: The feature; null for a direction that is not an SAE's.
-- n_tasks: The number of tasks on which it was to be tested.
-- n_active: In how many of them the ablation changes the residual.
-- n_lowered: In how many of those the target's log probability falls.
-- mean_effect: The ablation's signed mean effect over the active tasks, in nats a token.
-- mean_without_one_low: The lowest that mean gets when one task is left out. Null below two tasks.
-- mean_without_one_high: The highest.
-- other_targets_effect: The same ablations' signed mean effect on other concepts' targets.
-- active_rank: 1 + the other features at the token that move the target at least as much at the same norm, as a
--   mean over tasks. A rank, not a test.
-- n_ranked: The mean number of directions in that ranking, this one included.
-- isotropic_q: The corrected p against isotropic controls.
-- covariance_q: The corrected p against covariance-matched controls.
-- verdict: `supports` the target (ablation lowers it), `opposes` it, `no better than chance` or `untested`.
-- last_null_beaten: `isotropic`, or `covariance` if both are beaten; else null.
-- untested_because: `never active`, `too few controls`, or `controls differ by task` as in imported rows.
-- controls_needed: The fewest controls with which a lone real effect could pass: 20 m − 1.
-- @kept
WITH edits AS (
    SELECT *, own_target AND active AS counts FROM verdict_effects WHERE condition = 'edit'
), subjects AS (
    SELECT run, subject, experiment, concept, policy, layer, direction, label, dictionary, features[1] AS feature,
           count(*) FILTER (own_target) AS n_tasks, count(*) FILTER (counts) AS n_active,
           count(*) FILTER (counts AND effect < 0) AS n_lowered,
           avg(effect) FILTER (counts) AS mean_effect,
           (n_active * mean_effect - max(effect) FILTER (counts)) / nullif(n_active - 1, 0) AS mean_without_one_low,
           (n_active * mean_effect - min(effect) FILTER (counts)) / nullif(n_active - 1, 0) AS mean_without_one_high,
           avg(effect) FILTER (active AND NOT own_target) AS other_targets_effect
    FROM edits
    GROUP BY run, subject, experiment, concept, policy, layer, direction, label, dictionary, features
), places AS (
    SELECT run, subject, 1 + sum((abs(c.effect) >= abs(e.effect))::INTEGER) AS place, 1 + count(*) AS among
    FROM edits e JOIN verdict_effects c USING (run, subject, edit_id, target)
    WHERE counts AND c.null_kind = 'active_feature'
    GROUP BY run, subject, edit_id
), ranks AS (
    SELECT run, subject, avg(place) AS active_rank, avg(among) AS n_ranked FROM places GROUP BY ALL
), rungs AS (
    SELECT run, subject, min(n_controls) AS n_controls, 20 * max(n_tested) - 1 AS controls_needed,
           any_value(q_value) FILTER (null_kind = 'isotropic') AS isotropic_q,
           any_value(q_value) FILTER (null_kind = 'covariance') AS covariance_q,
           any_value(beaten) FILTER (null_kind = 'isotropic') AS first_rung,
           any_value(beaten) FILTER (null_kind = 'covariance') AS second_rung
    FROM verdict_tests
    GROUP BY ALL
)
SELECT * EXCLUDE (first_rung, second_rung),
       CASE WHEN first_rung IS NULL THEN 'untested'
            WHEN NOT first_rung THEN 'no better than chance'
            WHEN mean_effect < 0 THEN 'supports'
            ELSE 'opposes' END AS verdict,
       CASE WHEN first_rung AND second_rung THEN 'covariance' WHEN first_rung THEN 'isotropic' END AS last_null_beaten,
       CASE WHEN n_active = 0 THEN 'never active'
            WHEN n_controls IS NOT NULL AND isotropic_q IS NULL THEN 'controls differ by task'
            WHEN first_rung IS NULL THEN 'too few controls' END AS untested_because
FROM subjects LEFT JOIN ranks USING (run, subject) LEFT JOIN rungs USING (run, subject)
