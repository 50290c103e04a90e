"""The figure of a fit's held-out score at each layer."""

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import BLUE, GREY, ORANGE, coloured
from store.experiments.probes import sentences

_FIT, _CONTROL = "The fit, with 95% interval", "Its control fit"


def _curves(rows: pl.DataFrame, colours: dict[str, str], y: alt.Y) -> alt.LayerChart:
    """Chart each `series` as a line of its `value` over the layers, with a bar from `low` to `high`."""
    axis = alt.Axis(labelAngle=0, labelOverlap=True)
    base = alt.Chart(rows).encode(
        x=alt.X("layer:O", title="Layer", axis=axis), color=coloured("series", colours)
    )
    tooltip = ["series:N", "layer:O", alt.Tooltip("value:Q", format=".3f")]
    return alt.LayerChart(
        layer=[
            base.transform_filter("isValid(datum.low)").mark_rule(opacity=0.6).encode(y="low:Q", y2="high:Q"),
            base.mark_line().encode(y=y),
            base.mark_point(filled=True, size=50, opacity=1).encode(y=y, tooltip=tooltip),
        ]
    )


def _scores_chart(rows: pl.DataFrame) -> alt.LayerChart | alt.VConcatChart:
    """Chart the held-out accuracy by layer and, for DAS, below it the mean effect beside the control fit's."""
    is_das, fit = rows["method"][0] == "das", rows.filter(condition="fit")
    baseline = "No edit" if is_das else "Always the commonest label"
    colours = {_FIT: BLUE, baseline: GREY} | ({_CONTROL: ORANGE} if is_das else {})
    accuracies = pl.concat(
        [
            fit.select("layer", value="baseline", series=pl.lit(baseline)),
            fit.select("layer", value="accuracy", low="ci_low", high="ci_high", series=pl.lit(_FIT)),
        ],
        how="diagonal",
    )
    title = "Held-out interchange accuracy" if is_das else "Held-out accuracy"
    accuracy = _curves(accuracies, colours, alt.Y("value:Q", title=title, scale=alt.Scale(domain=[0, 1])))
    if not is_das:
        return accuracy.properties(width=480, height=240)
    series = pl.col("condition").replace_strict({"fit": _FIT, "control": _CONTROL})
    effects = rows.select("layer", value="mean_effect", low="effect_low", high="effect_high", series=series)
    effect = _curves(
        effects, colours, alt.Y("value:Q", title=["Held-out change in", "logit difference (nats)"])
    )
    return alt.vconcat(*(panel.properties(width=480, height=180) for panel in (accuracy, effect)))


SCORES = Figure(
    title="The held-out score of each layer",
    sql=sentences.ONE_FIT,
    says=sentences.fit_says,
    chart=_scores_chart,
    caveat="A probe can read what the model never uses, and training can find something anywhere. Examples that share "
    "a prompt lie on one side of the split and count as one. Under six have no interval.",
    stages=("fits", "fit_scores"),
    columns={
        "layer": "Layer",
        "condition": "Fit or control",
        "accuracy": "Accuracy",
        "ci_low": "95% interval from",
        "ci_high": "to",
        "baseline": "Baseline",
        "mean_effect": "Effect of DAS (nats)",
        "n_held_out": "Held-out examples",
    },
    report=InReport("Probes", order=5, each=sentences.TITLES, lists_live_results=True),
)
