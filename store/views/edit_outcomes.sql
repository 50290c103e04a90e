-- Each ablation, scaling or injection of the experiment `edit`, with the target's first token and the greedy text
-- before and after.
-- tested: False for ablating or scaling features that do not fire at the token. An injection is always a test.
-- total_effect: The change in the whole target's log probability, in nats.
-- probability_before: The probability of the target's first token without the edit.
-- probability_after: The probability of the target's first token with the edit.
-- rank_before: The rank of the target's first token without the edit.
-- rank_after: The rank of the target's first token with the edit.
-- text_changed: Whether the greedy continuation differs. Null if none was generated.
-- @kept
SELECT run, edit_id, task, concept, prompt, target, layer, dictionary, position, token, features, activations,
       mode, coefficient, active, active OR mode = 'inject' AS tested, norm,
       effect, effect * n_target_tokens AS total_effect, js,
       null_kind, n_controls, control_abs, specificity, tail, js_specificity,
       probability_before, exp(first_logprob) AS probability_after, rank_before, first_rank AS rank_after,
       top1_changed, text_before, text_after, ids_before <> ids_after AS text_changed
FROM edit_stats
LEFT JOIN (
    SELECT run, experiment, edit_id, target, exp(first_logprob) AS probability_before, first_rank AS rank_before
    FROM effects WHERE condition = 'reference'
) USING (run, experiment, edit_id, target)
LEFT JOIN greedy_texts USING (run, experiment, edit_id)
WHERE experiment = 'edit'
