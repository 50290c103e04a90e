-- The rows of `effects` for each edit's own target, without those of its controls.
-- @kept
SELECT run, experiment, layer, dictionary, direction, features, concept, task, mode, coefficient, policy, position,
       token, condition, own_target, active, norm, effect, unit
FROM effects
WHERE condition = 'edit' AND own_target
