-- The controlled triage: a token's best candidates, each ablated beside random directions. Every rank is among those.
-- feature: The ablated feature.
-- activation: The feature's activation at the token.
-- effect: The change in mean log probability per target token, in nats. Null for an inactive feature: it is untested.
-- score: Its causal-ready discovery score; null if it is not on that shortlist.
-- discovery_rank: Its place by that score.
-- effect_rank: Its place by |effect|, then divergence, then id.
-- specificity_rank: Its place by specificity, then |effect|, then id.
-- js_specificity_rank: Its place by js_specificity, then id.
-- rank_shift: discovery_rank − specificity_rank. Positive: it is more specific than discovery suggests.
-- pattern: The first that holds, with T = specificity and J = js_specificity: `untested` (inactive, or no control
--   moves anything), `broad` (both at least 1.5), `target-weighted` (T at least 1.5), `distribution-shift dominant`
--   (J at least 1.5, T below 1), `distribution-shift weighted` (J at least 1.5), `weak/mixed`.
-- @kept
WITH tried AS (
    SELECT run, task, concept, target, layer, position, token, dictionary, features[1] AS feature,
           activations[1] AS activation, active, norm, if(active, effect, NULL) AS effect, if(active, js, NULL) AS js,
           n_controls, control_abs, specificity, tail, control_js, js_specificity, js_tail
    FROM edit_stats
    WHERE experiment = 'screen' AND null_kind = 'isotropic' AND own_target
), scored AS (
    SELECT run, task, layer, position, feature, score FROM candidates WHERE mode = 'causal_ready'
)
SELECT *,
       if(score IS NULL, NULL, row_number() OVER (site ORDER BY score DESC NULLS LAST, feature)) AS discovery_rank,
       if(active, row_number() OVER (site ORDER BY abs(effect) DESC NULLS LAST, js DESC, feature), NULL) AS effect_rank,
       if(specificity IS NULL, NULL,
          row_number() OVER (site ORDER BY specificity DESC NULLS LAST, abs(effect) DESC, feature)) AS specificity_rank,
       if(js_specificity IS NULL, NULL,
          row_number() OVER (site ORDER BY js_specificity DESC NULLS LAST, feature)) AS js_specificity_rank,
       discovery_rank - specificity_rank AS rank_shift,
       CASE WHEN specificity IS NULL AND js_specificity IS NULL THEN 'untested'
            WHEN specificity >= 1.5 AND js_specificity >= 1.5 THEN 'broad'
            WHEN specificity >= 1.5 THEN 'target-weighted'
            WHEN js_specificity >= 1.5 AND specificity < 1 THEN 'distribution-shift dominant'
            WHEN js_specificity >= 1.5 THEN 'distribution-shift weighted'
            ELSE 'weak/mixed' END AS pattern
FROM tried LEFT JOIN scored USING (run, task, layer, position, feature)
WINDOW site AS (PARTITION BY run, task, layer, position)
