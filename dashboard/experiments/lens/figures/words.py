"""The figure of the lens words that rebuild a feature."""

from dataclasses import replace

from dashboard.experiments.lens.figures.parts import LENS_LABEL, LENS_ORDER
from dashboard.figures.display import JobFigures
from dashboard.figures.figure import Figure
from store.experiments.lens.request import FeatureWords
from store.findings.lens_words import share_sentence

FEATURE_WORDS = Figure(
    title="Lens words that rebuild it",
    sql=f"""
SELECT {LENS_LABEL} AS label, lens, tokens, token_ids, weights, share, random_share, random_low, random_high, inside,
       outside
FROM (SELECT *, 'local' AS source FROM feature_words WHERE layer = $layer AND feature = $feature)
ORDER BY {LENS_ORDER}""",
    says=lambda rows: " ".join(map(share_sentence, rows.to_dicts())),
    caveat="A greedy fit, and no measured effect. Most directions that a model uses may beat random vectors. To learn "
    "whether the words carry the feature's effect, test the part inside them and the part outside as directions.",
    stages=("feature_words",),
    columns={},
)

_WORD_BY_WORD = replace(
    FEATURE_WORDS,
    sql=f"SELECT *, unnest(tokens) AS token, unnest(weights) AS weight FROM ({FEATURE_WORDS.sql})",
    says=lambda rows: FEATURE_WORDS.says(rows.unique("lens", keep="first", maintain_order=True)),
    columns={"label": "Lens", "token": "Word", "weight": "Weight"},
)
REPORTED = JobFigures(
    FeatureWords, lambda _, request: [(_WORD_BY_WORD, {"layer": request.layer, "feature": request.feature})]
)
