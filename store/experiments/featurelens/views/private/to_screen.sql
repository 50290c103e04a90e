-- The triaged features that go on to the controlled triage, three to a task: the best by discovery, by |effect| and
-- by divergence, topped up by |effect|.
FROM concordance WHERE active
QUALIFY row_number() OVER (
    PARTITION BY run, task ORDER BY least(discovery_rank, effect_rank, js_rank) = 1 DESC, effect_rank
) <= 3
