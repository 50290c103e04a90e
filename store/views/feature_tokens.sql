-- The tokens on which each feature fires in the labelled prompts, the tasks and its strongest corpus contexts.
-- token: The token's text.
-- activation: The feature's largest code on it.
-- rank: The token's place by that code, then by its text.
WITH places AS (
    SELECT run, layer, dictionary, feature, tokens[position + 1] AS token, activation AS z
    FROM activations JOIN texts USING (run, source, text_id)
    UNION ALL
    SELECT run, layer, dictionary, feature, token, activation FROM corpus_contexts
)
SELECT run, layer, dictionary, feature, token, max(z) AS activation,
       row_number() OVER (PARTITION BY run, layer, feature ORDER BY max(z) DESC, token) AS rank
FROM places
GROUP BY run, layer, dictionary, feature, token
