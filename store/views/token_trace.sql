-- A feature's code at every token of each labelled prompt and task in which it fires.
-- position: A zero-based index into the stored token ids, BOS included.
-- token: The token's text.
-- activation: The feature's code; 0 where it is inactive, and null at a masked sink.
-- is_peak: Whether this is the first token with the feature's largest code.
WITH places AS (
    SELECT run, layer, dictionary, feature, source, text_id, s.position, masked, n_tokens_active,
           s.position = p.position AS is_peak
    FROM profiles p JOIN token_stats s USING (run, layer, dictionary, source, text_id)
)
SELECT run, layer, dictionary, feature, source, text_id, concept, prompt, position, tokens[position + 1] AS token,
       masked, if(masked, NULL, coalesce(activation, 0)) AS activation, is_peak, n_tokens_active
FROM places
JOIN texts USING (run, source, text_id)
LEFT JOIN activations USING (run, layer, dictionary, feature, source, text_id, position)
