"""The Workbench's table of the features that fire at one token of the prompt."""

from dashboard.figures.figure import Figure
from store.findings.words import counted
from store.jobs.request import LIVE_TASK

THE_PROMPT = f"source = 'task' AND text_id = '{LIVE_TASK}'"
"""A SQL condition that keeps the rows of a live job's own prompt."""

ACTIVE_FEATURES = Figure(
    title="Active features",
    sql=f"""
SELECT layer, feature, activation, label, hint
FROM activations LEFT JOIN feature_hints USING (layer, feature) LEFT JOIN feature_names USING (layer, feature)
WHERE {THE_PROMPT} AND position = $position
ORDER BY layer, activation DESC, feature""",
    says=lambda rows: (
        f"{len(rows)} features fire at this token, over {counted(rows['layer'].n_unique(), 'layer')}."
    ),
    caveat="A hint is the concept that a feature predicts best: a correlation, not a meaning.",
    empty="No feature fires at this token, or it is an attention sink or a chat template's.",
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "activation": "Activation",
        "label": "Label",
        "hint": "Hint",
    },
)
