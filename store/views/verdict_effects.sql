-- The rows of `effects` on which verdicts rest: the ablations of finished experiments that meet the ladder of nulls.
-- subject: What a verdict is about, as a hash: one direction at one layer, on one concept's tasks.
SELECT * EXCLUDE (unit),
       md5(row(experiment, concept, policy, layer, label, dictionary, features)::VARCHAR)[:16] AS subject
FROM effects SEMI JOIN signed_tests USING (run, experiment)
WHERE mode = 'ablate' AND (experiment <> 'causal' OR policy = 'max_feature_activation' AND (
    -- The causal test meets the harder nulls in a later stage. They count once all of it has run.
    own_target AND coalesce(null_kind, 'isotropic') = 'isotropic'
    OR run IN (SELECT run FROM paired_tests WHERE experiment = 'causal' AND null_kind <> 'isotropic')
))
