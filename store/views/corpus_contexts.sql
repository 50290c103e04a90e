-- Each feature's eight strongest passages in the corpus, each at its first peak.
-- rank: The place by activation; the earlier passage wins a tie.
-- before: The text of up to twelve tokens before the peak.
-- token: The text of the token at the peak.
-- after: The text of up to six tokens after it, which play no part in the activation.
WITH strongest AS (
    SELECT run, layer, dictionary, feature, passage, position, activation,
           row_number() OVER (PARTITION BY run, layer, feature ORDER BY activation DESC, passage) AS rank
    FROM corpus_peaks
    QUALIFY rank <= 8
)
SELECT run, layer, dictionary, feature, rank, document, passage, position, activation,
       coalesce(array_to_string(tokens[greatest(position - 11, 1):position], ''), '') AS before,
       tokens[position + 1] AS token,
       coalesce(array_to_string(tokens[position + 2:position + 7], ''), '') AS after
FROM strongest JOIN corpus_passages USING (run, passage)
