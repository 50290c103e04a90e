-- Every measured effect of each feature on a task, from the study and from live jobs. A task on which the edit changes
-- nothing has no row.
-- layer: The feature's layer.
-- feature: The feature.
-- n_features: How many features were edited together with it, itself included.
-- source: A claim's source; `whole_screen`; `patch_curve`; or the `experiment` of a row of `effects`, where
-- `controlled_screen` stands for `screen`, which is also a claim's source.
-- name: The name of the test, concept, pair set or steering.
-- claim: The claim that the effect is evidence for. Null for an exploratory one, which has no grade.
-- position_rule: A claim's rule, the `policy` of a row of `effects`, or `token` for one that was named.
-- positions: The edited tokens. Null for `patch_curve` and for a steering.
-- effect: The change in score, in the metric's unit.
-- live: Whether a page or a notebook asked for it, and not the study.
-- job: The live job that asked for it.
WITH claim_features AS (
    -- A claim's features are unnested before its tasks are joined, so that a filter on the feature leaves few claims.
    SELECT run, claim, unnest(layers) AS layer, unnest(features) AS feature, len(features) AS n_features, source, name,
           grade, mode, coefficient, position_rule, metric
    FROM claim_details
), exploratory AS (
    SELECT run, [layer FOR _ IN features] AS layers, features, concept AS name, task, mode,
           if(experiment = 'screen', 'controlled_screen', experiment) AS source,
           if(mode = 'ablate', NULL, coefficient) AS coefficient, coalesce(policy, 'token') AS position_rule,
           [position] AS positions, effect, unit, job, stale
    FROM (FROM edit_rows UNION ALL BY NAME FROM live_effects)
    WHERE condition = 'edit' AND own_target AND coalesce(norm > 0, active)
    -- @rows_from_experiments
), measured AS (
    SELECT c.*, task, positions, effect, unit, job, stale
    FROM (FROM claim_edits UNION ALL BY NAME FROM live_claim_edits) JOIN claim_features c USING (run, claim)
    WHERE norm > 0
    UNION ALL BY NAME
    SELECT *, unnest(layers) AS layer, unnest(features) AS feature, len(features) AS n_features FROM exploratory
)
SELECT run, layer, feature, n_features::INTEGER AS n_features, source, name, claim, grade, task, mode, coefficient,
       position_rule, positions, coalesce(metric, 'logprob') AS metric, effect, job IS NOT NULL AS live, job,
       coalesce(stale, false) AS stale
FROM measured
WHERE feature IS NOT NULL
  -- The tables of a reader of one job hold that job's rows.
  AND (job IS NOT NULL OR unit NOT IN (SELECT job FROM live_effects UNION SELECT job FROM live_claim_settings))
