-- How an edit shifts the model's preference for the target over one alternative, against its controls' shifts.
-- alternative: The text that the target is compared with.
-- measure: `total` compares whole texts' log probabilities, and `per_token` their means per token.
-- tested: False for ablating or scaling features that do not fire at the token.
-- preference_before: The target's log probability less the alternative's, without the edit, in nats.
-- preference_after: The target's log probability less the alternative's, with the edit, in nats.
-- shift: preference_after − preference_before. Below zero, the edit favours the alternative.
-- n_controls: The number of controls.
-- control_mean: The controls' signed mean shift.
-- control_abs: The controls' mean absolute shift.
-- control_sd: The population standard deviation of the controls' shifts.
-- specificity: |shift| / control_abs. Null where the controls do nothing, as for an inactive feature.
-- tail: (1 + controls with |shift| at least the edit's) / (n_controls + 1). Null for a delta of zero.
-- @kept
WITH scored AS (
    SELECT *, if(measure = 'total', n_target_tokens, 1) AS weight
    FROM effects, (VALUES ('total'), ('per_token')) AS measures(measure)
    WHERE experiment = 'preference' AND condition <> 'reference'
), contrasts AS (
    SELECT a.*, b.target AS alternative,
           a.weight * a.logprob - b.weight * b.logprob AS preference_after,
           a.weight * a.effect - b.weight * b.effect AS shift
    FROM scored a JOIN scored b
      ON (a.run, a.edit_id, a.measure, a.condition) = (b.run, b.edit_id, b.measure, b.condition)
     AND a.null_kind IS NOT DISTINCT FROM b.null_kind AND a.control_index IS NOT DISTINCT FROM b.control_index
    WHERE a.own_target AND NOT b.own_target
), edited AS (
    SELECT run, edit_id, task, concept, prompt, target, alternative, measure, layer, dictionary, position, token,
           features, mode, coefficient, active, active OR mode = 'inject' AS tested, norm, js,
           preference_after - shift AS preference_before, preference_after, shift
    FROM contrasts
    WHERE condition = 'edit'
), nulls AS (
    SELECT run, edit_id, alternative, measure, c.null_kind,
           count(*) AS n_controls,
           avg(c.shift) AS control_mean,
           avg(abs(c.shift)) AS control_abs,
           stddev_pop(c.shift) AS control_sd,
           abs(any_value(e.shift)) / nullif(control_abs, 0) AS specificity,
           (1 + sum((abs(c.shift) >= abs(e.shift))::INTEGER) FILTER (e.norm > 0)) / (n_controls + 1) AS tail
    FROM contrasts c JOIN edited e USING (run, edit_id, alternative, measure)
    WHERE c.condition = 'control'
    GROUP BY run, edit_id, alternative, measure, c.null_kind
)
SELECT * FROM edited LEFT JOIN nulls USING (run, edit_id, alternative, measure)
