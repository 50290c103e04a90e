"""Figures of steering: success by strength, an ablation beside its controls, and the generated texts."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InReport, in_words
from dashboard.figures.palette import BLUE, GREEN, GREY, ORANGE, SKY, VERMILION, coloured, guide
from store.experiments.steering import sentences as words

DIRECTIONS = {
    "edit": "The direction",
    "baseline": "Difference of means",
    "control": "Random direction",
    "covariance": "Covariance-matched direction",
}
NO_EDIT = "No edit"
_BAND, _BROKEN = "Random directions", "Not fluent"
_COLOURS = {DIRECTIONS["edit"]: BLUE, DIRECTIONS["baseline"]: ORANGE, _BAND: GREY, _BROKEN: f"{VERMILION}33"}
_ABLATED = {
    "none": (NO_EDIT, GREEN),
    "edit": ("Subject", VERMILION),
    "baseline": ("Difference\nof means", ORANGE),
    "control": ("Gaussian\ncontrols", GREY),
    "covariance": ("Covariance-matched\ncontrols", SKY),
}
"""For each column of an ablation's chart, by its condition: its label and its colour."""
_SHAPES = {"Fluent": "circle", "Not fluent": "cross", "Not known": "square"}
_FLUENCY = pl.col("fluent").replace_strict([True, False, None], list(_SHAPES), return_dtype=pl.String)
_NAMED = f"{in_words('condition', DIRECTIONS)} || coalesce(' ' || (control_index + 1), '')"
_LOSS = "Loss under the unsteered model (nats a token)"


def _success_axis(rows: pl.DataFrame) -> alt.Y:
    """Return the axis of success. It runs from 0 to 1, unless a function gives numbers of another kind."""
    function, successes = rows["judge_function"][0], rows["success"].drop_nulls()
    is_a_share = not function or (successes.is_between(0, 1).all() and (successes >= 0.1).any())
    return alt.Y(
        "success:Q",
        title=f"Success, by the function {function}" if function else "Success",
        scale=alt.Scale(domain=[0, 1], padding=14) if is_a_share else alt.Scale(zero=False, padding=14),
        axis=alt.Axis(values=[0, 0.2, 0.4, 0.6, 0.8, 1]) if is_a_share else alt.Axis(tickCount=5),
    )


def _fluency_shape(data: pl.DataFrame) -> alt.Shape:
    shapes = {name: shape for name, shape in _SHAPES.items() if name in data["fluency"]}
    return alt.Shape(
        "fluency:N",
        scale=alt.Scale(domain=list(shapes), range=list(shapes.values())),
        legend=alt.Legend(orient="bottom", title=None, symbolFillColor=GREY),
    )


def _curves(rows: pl.DataFrame, height: int = 380) -> Any:
    """Chart success by strength, over a band for the controls. The strengths that are not fluent are shaded.

    If success was not judged, chart the loss.
    """
    judged = rows["success"].is_not_null().any()
    measure = "success" if judged else "loss"
    y = (
        _success_axis(rows)
        if judged
        else alt.Y("loss:Q", title=_LOSS, scale=alt.Scale(zero=False, padding=14))
    )
    edits = rows.filter(condition="edit").sort("strength")
    # All directions share the texts of strength 0.
    others = rows.filter(pl.col("condition") != "edit").select("condition").unique()
    starts = others.join(edits.filter(strength=0).drop("condition"), how="cross")
    measured = pl.concat([starts, rows], how="diagonal").drop_nulls(measure)
    is_control = ~pl.col("condition").is_in(["edit", "baseline"])
    curves = measured.filter(~is_control).select(
        pl.selectors.float(), series=pl.col("condition").replace(DIRECTIONS), fluency=_FLUENCY
    )
    band = (
        measured.filter(is_control)
        .group_by("strength")
        .agg(pl.min(measure), high=pl.max(measure), series=pl.lit(_BAND))
    )
    shades = _not_fluent(edits)
    drawn = {*curves["series"], *band["series"], *shades["series"]}
    colour = coloured(
        "series", {name: colour for name, colour in _COLOURS.items() if name in drawn}, columns=2
    )
    strengths = edits["strength"].to_list()
    x = alt.X(
        "strength:Q",
        title="Strength (share of the residual's norm)",
        axis=alt.Axis(values=strengths, format=".3~g", labelOverlap=True),
        scale=alt.Scale(nice=False, padding=8),
    )
    tooltip = [
        alt.Tooltip(f"{name}:Q", format=".3g") for name in ("strength", "success", "loss", "repetition")
    ]
    lines = alt.Chart(curves).encode(x=x, y=y, color=colour)
    points = lines.mark_point(size=70, filled=True, opacity=1)
    layers = [
        alt.Chart(band)
        .mark_area(fillOpacity=0.45, stroke=GREY, strokeWidth=1.5)
        .encode(x=x, y=y, y2="high:Q", color=colour),
        alt.Chart(shades).mark_rect().encode(x=x, x2="until:Q", color=colour),
        lines.mark_line(),
        points.encode(shape=_fluency_shape(curves).legend(None), tooltip=["series:N", "fluency:N", *tooltip]),
    ]
    if judged:
        own = lines.transform_filter(alt.datum.series == DIRECTIONS["edit"])
        layers.append(own.mark_rule().encode(y="ci_low:Q", y2="ci_high:Q"))
    return alt.LayerChart(layer=layers).properties(height=height)


def _not_fluent(edits: pl.DataFrame) -> pl.DataFrame:
    """Return a stretch of the axis for each strength at which the subject's texts are not fluent.

    It reaches halfway to the strengths on either side.
    """
    strengths = edits["strength"].to_list()
    edges = [strengths[0], *((low + high) / 2 for low, high in pairwise(strengths)), strengths[-1]]
    stretches = pl.DataFrame({"strength": edges[:-1], "until": edges[1:], "series": _BROKEN})
    return stretches.filter(~edits["fluent"].fill_null(True) & (edits["strength"] != 0))


def _beside_controls(rows: pl.DataFrame) -> Any:
    """Chart the mean success without an edit, with the ablation, and under each control, each with its interval. If
    success was not judged, chart the loss.
    """
    judged = rows["success"].is_not_null().any()
    measure, kind = (
        "success" if judged else "loss",
        pl.when(strength=0).then(pl.lit("none")).otherwise("condition"),
    )
    is_subject = (pl.col("condition") == "edit") & (pl.col("strength") != 0)
    data = (
        rows.drop_nulls(measure)
        .with_columns(
            removed=kind.replace({name: label for name, (label, _) in _ABLATED.items()}),
            fluent=pl.when(is_subject).then(pl.coalesce("claim_is_fluent", "fluent")).otherwise("fluent"),
        )
        .sort(measure, "control_index")
        .select(
            "removed",
            "direction",
            pl.selectors.float(),
            fluency=_FLUENCY,
            is_control=pl.col("control_index").is_not_null(),
            offset=((pl.int_range(pl.len()) + 0.5) / pl.len()).over("removed"),
        )
    )
    colours = {label: colour for label, colour in _ABLATED.values() if label in data["removed"]}
    labels = alt.Axis(labelAngle=0, labelLimit=0, labelExpr="split(datum.label, '\\n')")
    base = alt.Chart(data).encode(
        x=alt.X("removed:N", sort=list(colours), title="What is removed while the model writes", axis=labels),
        xOffset=alt.XOffset("offset:Q", scale=alt.Scale(domain=[0, 1])),
        y=_success_axis(rows)
        if judged
        else alt.Y("loss:Q", title=_LOSS, scale=alt.Scale(zero=False, padding=14)),
        color=coloured("removed", colours).legend(None),
    )

    def by_role(control: float, other: float) -> Any:
        return alt.when(alt.datum.is_control).then(alt.value(control)).otherwise(alt.value(other))

    tooltip = [
        alt.Tooltip("direction:N"),
        *(alt.Tooltip(f"{name}:Q", format=".3g") for name in ("success", "loss", "repetition")),
    ]
    layers = [guide(y=level) for level in data.filter(strength=0)[measure]]
    if judged:
        intervals = base.mark_rule().encode(y="ci_low:Q", y2="ci_high:Q")
        layers.append(intervals.encode(strokeWidth=by_role(1, 2), opacity=by_role(0.5, 1)))
    points = base.mark_point(filled=True, opacity=1)
    layers.append(points.encode(shape=_fluency_shape(data), size=by_role(36, 120), tooltip=tooltip))
    return alt.LayerChart(layer=layers).properties(height=400)


_MEAN_COLUMNS = {
    "success": "Success",
    "ci_low": "95% low",
    "ci_high": "95% high",
    "loss": "Loss (nats)",
    "repetition": "Repetition",
    "fluent": "Fluent",
    "n_texts": "Texts",
    "n_failed": "Gave nan",
}
_IN_REPORT = InReport("Steering", 4, each="SELECT steer FROM steering_settings ORDER BY steer")

CURVES = Figure(
    title="Success by strength",
    sql=f"SELECT *, {_NAMED} AS direction FROM ({words.MEANS}) WHERE steer = $steer {words.ORDER}",
    says=words.steering_says,
    chart=_curves,
    caveat="The band spans the two random directions that run at every strength; the claim has the rest. A cross is a "
    "strength whose texts are garbled or repeat themselves. A probe was fitted on the prompts that gave the difference "
    "of means, and so favours it. Steering shows what a direction can do, not that the model uses it.",
    stages=("steering_summary",),
    columns={"direction": "Direction", "strength": "Strength", **_MEAN_COLUMNS},
    report=_IN_REPORT,
)

SMALL_CURVES = replace(
    CURVES,
    title="Dose curve, in steering",
    says=lambda rows: f"The steering “{rows['steer'][0]}” adds it at each strength while the model writes.",
    chart=lambda rows: _curves(rows, 270),
    report=None,
)

ABLATION = Figure(
    title="The ablation beside its controls",
    sql=f"""
SELECT *, if(strength = 0, '{NO_EDIT}', {_NAMED}) AS direction FROM ({words.ABLATION_MEANS}) WHERE steer = $steer
ORDER BY strength, list_position({list(DIRECTIONS)}, condition), control_index""",
    says=words.ablation_says,
    chart=_beside_controls,
    caveat="Each point is a mean over all prompts, and its line a 95% confidence interval. Each control removes random "
    "directions of its own, as many as the subject has and at the same layers and tokens. The grade compares each "
    "prompt with itself, so it can be robust where these intervals overlap. Zero may not be a direction's neutral "
    "value, so removing it can also push the model the other way. A control is marked as not fluent by its means "
    "alone, and the subject also if it ruins the texts of many prompts.",
    stages=("steering_summary",),
    columns={"direction": "Removed", **_MEAN_COLUMNS},
    report=_IN_REPORT,
)

TEXTS = Figure(
    title="The texts",
    sql=f"""
SELECT prompt, strength, sample, text, t.success, t.loss, t.repetition, fluent
FROM (
    FROM steering_texts
    WHERE steer = $steer AND prompt = $prompt AND sample = $sample AND ({_NAMED} = $direction OR strength = 0)
) t
LEFT JOIN (FROM steering_summary WHERE steer = $steer AND {_NAMED} = $direction) USING (strength)
ORDER BY strength""",
    says=lambda rows: "One sample's text at each strength.",
    caveat="No text is picked. One sample's texts were drawn with the same random numbers, so only the edit makes them "
    "differ. A strength is fluent or not by the texts of all prompts.",
    stages=("steering",),
    empty="This prompt has no text.",
    columns={
        "strength": "Strength",
        "sample": "Sample",
        "success": "Success",
        "loss": "Loss (nats)",
        "repetition": "Repetition",
        "text": "Text",
    },
)
