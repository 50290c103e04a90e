"""Figures that join the lens with SAE features: predicted against measured ablations, the tokens that a feature
promotes, and the claims about lens directions.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.lens.figures.parts import LENS_LABEL, LENS_ORDER, LOGIT_LABEL
from dashboard.figures.claims import claims_figure
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.marks import visible
from dashboard.figures.palette import BLUE, GREY, ORANGE, coloured, guide, row_axis
from store.experiments.lens import sentences as words

_JACOBIAN, _GRADIENT = "The fitted lens", "The prompt's own gradient"
_COLOURS = {_JACOBIAN: BLUE, LOGIT_LABEL: ORANGE, _GRADIENT: GREY}


def _agreement_chart(rows: pl.DataFrame) -> Any:
    names = dict(zip(("spearman", "spearman_logit", "spearman_first_order"), _COLOURS, strict=True))
    named = rows.with_columns(label=pl.format("Layer {}, {}", "layer", "lens")).rename(names)
    bars = alt.Chart(named.unpivot(list(_COLOURS), index="label", variable_name="series")).mark_bar()
    encoded = bars.encode(
        x=alt.X(
            "value:Q",
            title="Median Spearman's ρ of predicted with measured effect",
            scale=alt.Scale(domainMax=1),
        ),
        y=row_axis("label"),
        yOffset=alt.YOffset("series:N", sort=list(_COLOURS)),
        color=coloured("series", _COLOURS),
        tooltip=["series", alt.Tooltip("value:Q", title="ρ", format=".2f")],
    )
    return (encoded + guide(x=0)).properties(height=alt.Step(18))


LENS_AGREEMENT = Figure(
    title="Does the lens predict what an ablation does?",
    sql=words.AGREEMENT,
    says=words.agreement_says,
    chart=_agreement_chart,
    caveat="The most active features at each task's final token are ablated one by one, and ρ is taken within the "
    "task. A lens is one matrix for all prompts; the prompt's own gradient shows what a linear guess could reach.",
    stages=("lens_agreement",),
    columns={
        "lens": "Lens",
        "layer": "Layer",
        "n_tasks": "Tasks",
        "spearman": "ρ, this lens",
        "spearman_logit": "ρ, logit lens",
        "spearman_first_order": "ρ, own gradient",
        "n_better": "Tasks where it beats the logit lens",
    },
    report=InReport("Lens and behaviour", 70),
)


def _scatter_says(rows: pl.DataFrame) -> str:
    signs = [(rows[name] * rows["measured"] > 0).sum() for name in ("predicted", "predicted_logit")]
    return (
        f"Of {len(rows):,} ablations at layer {rows['layer'][0]}, the lens predicts the sign of {signs[0]:,} and the "
        f"logit lens that of {signs[1]:,}."
    )


def _scatter(rows: pl.DataFrame) -> Any:
    colours = {name: _COLOURS[name] for name in (_JACOBIAN, LOGIT_LABEL)}
    named = rows.rename(dict(zip(("predicted", "predicted_logit"), colours, strict=True)))
    long = named.unpivot(list(colours), index=["task", "feature", "measured"], variable_name="series")
    points = (
        alt.Chart(long.reverse())
        .mark_circle(size=30, opacity=0.55)
        .encode(
            x=alt.X("value:Q", title="Predicted change in the first target token's log probability (nats)"),
            y=alt.Y("measured:Q", title="Measured change (nats)"),
            color=coloured("series", colours),
            tooltip=["task", "feature", alt.Tooltip("measured:Q", format=".4f")],
        )
    )
    ends = [{"value": end, "measured": end} for end in (long["value"].min(), long["value"].max())]
    diagonal = alt.Chart(alt.InlineData(values=ends)).mark_line(color=GREY, strokeDash=[4, 4])
    return (points + diagonal.encode(x="value:Q", y="measured:Q")).properties(height=400)


PREDICTED_AGAINST_MEASURED = Figure(
    title="Predicted against measured",
    sql="FROM lens_predictions WHERE lens = $lens AND layer = $layer ORDER BY abs(measured) DESC, edit_id",
    says=_scatter_says,
    chart=_scatter,
    caveat="A perfect prediction lies on the dashed line. Predictions are first-order estimates, and only the "
    "vertical axis is measured.",
    stages=("lens_predictions",),
    columns={
        "task": "Task",
        "feature": "Feature",
        "activation": "Activation",
        "measured": "Measured (nats)",
        "predicted": "Predicted, this lens",
        "predicted_logit": "Predicted, logit lens",
        "first_order": "Predicted, own gradient",
    },
)

FEATURE_READ = Figure(
    title="Tokens that it promotes and suppresses",
    sql=f"""
SELECT {LENS_LABEL} AS label, promoted, suppressed, promoted_logits, suppressed_logits
FROM (SELECT *, 'local' AS source FROM feature_reads WHERE layer = $layer AND feature = $feature)
ORDER BY {LENS_ORDER}""",
    says=lambda rows: " ".join(
        f"{label} reads it as promoting {', '.join(map(visible, tokens[:3]))}."
        for label, tokens in rows["label", "promoted"].rows()
    ),
    caveat="What the direction is disposed to produce later, averaged over the lens's prompts: no measured effect.",
    stages=("feature_reads",),
    columns={},
)


LENS_CLAIMS = claims_figure(
    "lens",
    "Does the model need what the lens shows?",
    "Up to ten items: those that the model answers first, then the best read. The direction is removed at one layer "
    "and token, so no effect may mean that the model holds the intermediate elsewhere as well. The cosine is with the "
    "answer's direction.",
    joined="LEFT JOIN (SELECT edit_id AS claim, cosine FROM lens_overlaps) USING (claim)",
    report=InReport("Lens and behaviour", 71),
)
