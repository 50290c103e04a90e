-- Spearman's ρ between a measure of association and a measure of cause. Untested features are left out.
-- experiment: `triage`, or `screen` for the controlled triage: over one task's candidates. `causal`: over the concepts' selected features.
-- task: The task; null over concepts.
-- predictor: `score` (causal-ready discovery), `test_auroc`, `test_f1` or `support`.
-- outcome: `effect` (its magnitude), `js`, `specificity` or `js_specificity`.
-- n: The number of features that have both measures.
-- rho: The correlation of their average ranks. Null if either is constant, or below two candidates or three concepts.
-- @kept
WITH pairs AS (
    SELECT run, 'triage' AS experiment, task, 'score' AS predictor, score AS x,
           unnest(['effect', 'js']) AS outcome, unnest([abs(effect), js]) AS y
    FROM concordance
    UNION ALL
    SELECT run, 'screen', task, 'score', score,
           unnest(['specificity', 'js_specificity']), unnest([specificity, js_specificity])
    FROM controlled_screen
    UNION ALL
    -- Rounded, so that the last bit of a sum cannot break a tie.
    SELECT run, 'causal', NULL,
           unnest(['test_auroc', 'test_auroc', 'test_f1', 'support']),
           round(unnest([test_auroc, test_auroc, test_f1, support]), 12),
           unnest(['specificity', 'js_specificity', 'specificity', 'specificity']),
           unnest([specificity, js_specificity, specificity, specificity])
    FROM concept_association
), ranked AS (
    -- The mean of a tie's first and last place.
    SELECT *, x IS NOT NULL AND y IS NOT NULL AS known,
           (rank() OVER (series ORDER BY x) + count(*) OVER (series ORDER BY x)) / 2 AS x_rank,
           (rank() OVER (series ORDER BY y) + count(*) OVER (series ORDER BY y)) / 2 AS y_rank
    FROM pairs
    WINDOW series AS (PARTITION BY run, experiment, task, predictor, outcome, x IS NOT NULL AND y IS NOT NULL)
)
SELECT run, experiment, task, predictor, outcome, count(*) FILTER (known) AS n,
       CASE WHEN n >= if(experiment = 'causal', 3, 2)
             AND count(DISTINCT x) FILTER (known) > 1 AND count(DISTINCT y) FILTER (known) > 1
            -- Rounded, so that rounding error cannot give a zero a sign.
            THEN round(corr(x_rank, y_rank) FILTER (known), 12) + 0 END AS rho
FROM ranked
GROUP BY run, experiment, task, predictor, outcome
