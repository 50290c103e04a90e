-- A joint ablation against the sum of its features' single ablations.
-- n_active: How many of the features fire at the token.
-- single_effects: The effect of ablating each of `features` alone.
-- expected: The sum of the single effects.
-- joint: The effect of ablating them together.
-- excess: joint − expected, in nats a token. Null if fewer than two features fire: nothing can then interact.
-- normalised_excess: excess / the sum of the single effects' magnitudes.
-- @kept
WITH ablations AS (
    FROM effects WHERE experiment = 'additivity' AND condition = 'edit'
), sums AS (
    SELECT run, j.edit_id, task, j.concept, j.prompt, target, layer, j.dictionary, position, j.token, j.features,
           count(*) FILTER (s.active)::INTEGER AS n_active,
           list(s.effect ORDER BY list_position(j.features, s.features[1])) AS single_effects,
           sum(s.effect) AS expected, j.effect AS joint, sum(abs(s.effect)) AS magnitude
    FROM ablations j JOIN ablations s USING (run, task, layer, position, target)
    WHERE len(j.features) > 1 AND len(s.features) = 1 AND list_contains(j.features, s.features[1])
    GROUP BY ALL
)
SELECT * EXCLUDE (magnitude), if(n_active > 1, joint - expected, NULL) AS excess,
       excess / nullif(magnitude, 0) AS normalised_excess
FROM sums
