-- A feature's activation at every token of each labelled prompt and task in which it fires.
-- position: A zero-based index into the stored token ids, BOS included.
-- token: The token's text.
-- activation: The feature's activation; 0 where it is inactive, and null at a masked sink.
-- is_peak: Whether this is the first token with the feature's largest activation.
-- n_tokens_active: The number of tokens at which the feature fires.
WITH fired AS (
    -- One row for each text, with its codes, so that the large table is read once.
    SELECT run, layer, dictionary, feature, source, text_id, count(*) AS n_tokens_active,
           map(list(position), list(activation)) AS codes, arg_min(position, (-activation, position)) AS peak
    FROM activations
    GROUP BY ALL
), every_token AS (
    SELECT *, unnest(tokens) AS token, generate_subscripts(tokens, 1)::INTEGER - 1 AS position
    FROM fired JOIN texts USING (run, source, text_id)
)
SELECT run, layer, dictionary, feature, source, text_id, concept, prompt, position, token,
       masked, if(masked, NULL, coalesce(codes[position], 0)) AS activation, position = peak AS is_peak, n_tokens_active
FROM every_token JOIN token_stats USING (run, layer, dictionary, source, text_id, position)
