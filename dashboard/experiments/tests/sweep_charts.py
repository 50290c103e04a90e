"""Charting one sweep from its rows of `sweep_results`: as a curve, a map of heads, or a list of members."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.palette import DIVERGING, GRADE_COLOURS, GREY, INK, ORANGE, guide, row_axis
from store.experiments.tests.sweep_words import NOUNS, member_name
from store.findings.metrics import unit_of_rows

_MEASURED = "measured only"
_SHAPES = ("circle", "square", "triangle-down", "triangle-up", "triangle-right", "diamond", "cross")
_MARKS = dict(zip(GRADE_COLOURS, zip(GRADE_COLOURS.values(), _SHAPES, strict=True), strict=True)) | {
    _MEASURED: ("transparent", "circle")
}
"""The fill and the shape of a member's point, by its grade. A member without a grade is hollow."""
_WIDTH, _HEIGHT, _LARGEST_CELL = 440, 190, 28
_SHARE = "Causal share"


def sweep_chart(rows: pl.DataFrame) -> Any:
    """Chart every member's measured effect. If only some are graded, a last panel has those on the grading tasks."""
    rows = rows.with_columns(
        name=pl.Series([member_name(row) for row in rows.to_dicts()]),
        mark=pl.col("grade").fill_null(_MEASURED),
    )
    swept, is_chosen_among = rows["swept"][0], rows["n_choosing"][0] > 0
    if swept in ("layer", "coefficient"):
        has_fit = swept == "layer" and rows["accuracy"].is_not_null().any()
        panels = [*([_read_and_used(rows)] if has_fit else []), _curve(rows)]
    elif is_chosen_among:
        panels = [_head_map(rows) if swept == "heads" else _by_rank(rows)]
    else:
        panels = []
    if (is_chosen_among or not panels) and rows["grade"].is_not_null().any():
        panels.append(_graded_members(rows))
    return alt.vconcat(*panels).resolve_scale(color="independent", fill="independent", shape="independent")


def _effect_title(rows: pl.DataFrame) -> str:
    return f"Change in score ({unit_of_rows(rows)})"


def _points(rows: pl.DataFrame, column: str, has_legend: bool) -> alt.Chart:
    """Return the members' points, marked by grade, with no position yet.

    The scales list every grade, so that a mark means the same in all charts, even in those that a user joins.
    """
    fills, shapes = zip(*_MARKS.values(), strict=True)
    shown = [name for name in _MARKS if name in rows.drop_nulls(column)["mark"]]
    legend = alt.Legend(title="Grade", values=shown, symbolStrokeWidth=1) if has_legend else None
    return (
        alt.Chart(
            rows.drop_nulls(column).select(column, "name", "mark", "layer", "index", "coefficient", "member")
        )
        .mark_point(size=70, opacity=1, stroke="#777", strokeWidth=1)
        .encode(
            fill=alt.Fill("mark:N", scale=alt.Scale(domain=list(_MARKS), range=list(fills)), legend=legend),
            shape=alt.Shape(
                "mark:N", scale=alt.Scale(domain=list(_MARKS), range=list(shapes)), legend=legend
            ),
            tooltip=[
                alt.Tooltip("name:N", title="Member"),
                alt.Tooltip(f"{column}:Q", title="Value", format="+.3g"),
                alt.Tooltip("mark:N", title="Grade"),
            ],
        )
    )


def _along(rows: pl.DataFrame) -> alt.X:
    if rows["swept"][0] == "coefficient":
        return alt.X("coefficient:Q", title="Coefficient", scale=alt.Scale(zero=False, padding=12))
    layers = rows["layer"].to_list()
    # A layer that is not swept leaves a gap.
    scale = alt.Scale(domain=list(range(min(layers), max(layers) + 1)))
    return alt.X("layer:O", title="Layer", scale=scale, axis=alt.Axis(labelAngle=0, labelOverlap=True))


def _effects(rows: pl.DataFrame, x: alt.X, with_line: bool) -> alt.LayerChart:
    """Chart each member's mean effect on all tasks, with its interval."""
    base = alt.Chart(
        rows.select("layer", "coefficient", "member", "mean_effect", "ci_low", "ci_high")
    ).encode(x=x)
    y = alt.Y("mean_effect:Q", title=_effect_title(rows))
    layers = [
        guide(y=0),
        base.transform_filter("isValid(datum.ci_low)")
        .mark_rule(color=GREY)
        .encode(y=alt.Y("ci_low:Q", title=_effect_title(rows)), y2="ci_high:Q"),
        *([base.mark_line(color=GREY).encode(y=y)] if with_line else []),
        _points(rows.sort("grade"), "mean_effect", has_legend=True).encode(
            x=x, y=y
        ),  # graded members lie on top
    ]
    return alt.LayerChart(layer=layers).properties(width=_WIDTH, height=_HEIGHT)


def _curve(rows: pl.DataFrame) -> alt.LayerChart:
    return _effects(rows, _along(rows), with_line=True)


def _by_rank(rows: pl.DataFrame) -> alt.LayerChart:
    """Chart many features or neurons, which have no order of their own, from the lowest effect to the highest."""
    ranked = rows.with_columns(member=pl.col("mean_effect").rank("ordinal"))
    title = f"Active {NOUNS[rows['swept'][0]]}s, by effect ({rows['mean_effect'].count()} of {len(rows)})"
    x = alt.X("member:Q", title=title, axis=alt.Axis(tickMinStep=1), scale=alt.Scale(zero=False, padding=12))
    return _effects(ranked, x, with_line=False)


def _read_and_used(rows: pl.DataFrame) -> alt.LayerChart:
    """Chart a fit's held-out accuracy at each layer beside its share of the whole prompt's effect, if it has one."""
    is_das = rows["method"][0] == "das"
    accuracy = "Held-out interchange accuracy" if is_das else "Held-out accuracy"
    baseline = "Accuracy without an edit" if is_das else "Accuracy of the commonest label"
    series = {accuracy: "accuracy", baseline: "baseline", _SHARE: "share"}
    lines = pl.concat(
        [
            rows.select(
                "layer",
                value=column,
                series=pl.lit(name),
                **{end: f"{column}_{end}" for end in ("low", "high") if column != "baseline"},
            ).drop_nulls("value")
            for name, column in series.items()
        ],
        how="diagonal",
    )
    colours = {
        name: colour
        for name, colour in zip(series, (ORANGE, INK, GREY), strict=True)
        if name in lines["series"]
    }
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    colour = alt.Color(
        "series:N",
        scale=scale,
        legend=alt.Legend(title=None, labelLimit=0, symbolType="stroke", orient="top", columns=2),
    )
    title = "Accuracy, or causal share" if _SHARE in colours else "Accuracy"
    x, base = _along(rows), alt.Chart(lines).encode(x=_along(rows), color=colour)
    drawn = [0, 1, *pl.concat(lines["value", "low", "high"].get_columns()).drop_nulls()]
    y = alt.Y("value:Q", title=title, scale=alt.Scale(domain=[min(drawn), max(drawn)], nice=True))
    layers = [
        base.transform_filter("isValid(datum.low)")
        .mark_rule()
        .encode(y=alt.Y("low:Q", title=title), y2="high:Q"),
        base.mark_line().encode(y=y),
        base.transform_filter(alt.datum.series == accuracy)
        .mark_tick(thickness=2, size=10, opacity=1)
        .encode(y=y),
        _points(rows, "share", has_legend=False).encode(x=x, y=alt.Y("share:Q", title=title)),
    ]
    return alt.LayerChart(layer=layers).properties(width=_WIDTH, height=_HEIGHT)


def _head_map(rows: pl.DataFrame) -> alt.LayerChart:
    """Chart every head's mean effect on all tasks as a cell, with a point on those that are graded."""
    largest = max(rows["mean_effect"].abs().drop_nulls(), default=0) or 1
    x = alt.X("index:O", title="Head", axis=alt.Axis(labelAngle=0, labelOverlap=True))
    y = alt.Y("layer:O", title="Layer", axis=alt.Axis(labelOverlap=True))
    colour = alt.Color(
        "mean_effect:Q",
        scale=alt.Scale(scheme=DIVERGING, domain=[-largest, largest]),
        legend=alt.Legend(title=["Change in score", f"({unit_of_rows(rows)})"], gradientLength=120),
    )
    numbers = {"mean_effect": "Effect", "ci_low": "95% interval from", "ci_high": "to"}
    tooltip = [alt.Tooltip("name:N", title="Member"), alt.Tooltip("mark:N", title="Grade")]
    tooltip += [alt.Tooltip(f"{name}:Q", title=title, format="+.3g") for name, title in numbers.items()]
    cells = alt.Chart(rows.select("layer", "index", "name", "mark", *numbers)).mark_rect()
    layers = [cells.encode(x=x, y=y, color=colour, tooltip=tooltip)]
    if len(graded := rows.drop_nulls("grade")):
        points = _points(graded, "mean_effect", has_legend=True)
        layers.append(points.mark_point(size=90, opacity=1, stroke="white", strokeWidth=1.5).encode(x=x, y=y))
    step = alt.Step(min(_LARGEST_CELL, _WIDTH // rows["index"].n_unique()))
    return alt.LayerChart(layer=layers).properties(width=step, height=step)


def _graded_members(rows: pl.DataFrame) -> alt.LayerChart:
    """List the graded members, each with its effect and interval on the tasks that graded it."""
    graded = rows.drop_nulls("grade").sort("graded_effect", nulls_last=True)
    graded = graded.with_columns(name=pl.format("{}: {}", "name", "grade"))
    y, title = row_axis("name").scale(domain=graded["name"].to_list()), _effect_title(rows)
    if n_choosing := rows["n_choosing"][0]:
        title += f" on the {rows['n_tasks'][0] - n_choosing} tasks that did not choose them"
    intervals = alt.Chart(graded.drop_nulls("graded_low").select("name", "graded_low", "graded_high"))
    layers = [
        guide(x=0),
        intervals.mark_rule(color=GREY).encode(x=alt.X("graded_low:Q", title=title), x2="graded_high:Q", y=y),
        _points(graded, "graded_effect", has_legend=False).encode(
            x=alt.X("graded_effect:Q", title=title), y=y
        ),
    ]
    return alt.LayerChart(layer=layers).properties(width=_WIDTH, height=alt.Step(18))
