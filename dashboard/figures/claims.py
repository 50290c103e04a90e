"""Figures that set claims beside their random controls: many claims by their mean effects, or one claim
task by task.
"""

from collections.abc import Callable
from typing import Any, get_args

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InReport, evenly_spread
from dashboard.figures.forest import HOW_TO_READ
from dashboard.figures.marks import numbered_apart, shortened, truncated
from dashboard.figures.palette import (
    GRADE_COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    coloured,
    guide,
    row_axis,
)
from store.findings import claims as words
from store.findings.claim_kinds import claim_kinds, kind_of
from store.findings.conclusions import answer, overall
from store.findings.metrics import unit_of_rows
from store.grading.metrics import BuiltInMetric, is_function

MOST_DRAWN, MOST_TASKS_DRAWN = 200, 20

_EDIT, _MEAN = "The edit", "Its mean, with 95% interval"
_BANDS = {
    "isotropic": ("Random directions, middle 95%", GREY, -4),
    "covariance": ("Covariance-matched, middle 95%", SKY, 4),
} | {
    null: (f"{legend}, middle 95%", GREY, 0)
    for kind in claim_kinds()
    for null, legend in kind.other_controls.items()
}
"""For each kind of control: the legend, the colour and the vertical offset of the bar that shows its range."""
_ON_STUDY_TASKS = [kind.source for kind in claim_kinds() if kind.uses_study_tasks]
_BAND_ENDS = [f"{null}_{end}" for null in _BANDS for end in ("low", "high")]
_ENDS = ", ".join(f"{end}s['{null}'] AS {null}_{end}" for null in _BANDS for end in ("low", "high"))
_MEAN_ENDS = ", ".join(
    f"any_value({end}) FILTER (null_kind = '{null}') AS mean_{null}_{end}"
    for null in _BANDS
    for end in ("low", "high")
)


def _against_controls(rows: pl.DataFrame, axis: str) -> alt.LayerChart:
    """Chart effects as points over bars that show the controls' range.

    Each row has a label `line`, an `effect`, `is_mean`, a confidence interval and the bars' ends. A row whose effect
    is null is labelled as inactive.
    """
    bands = {null: band for null, band in _BANDS.items() if rows[f"{null}_low"].is_not_null().any()}
    if len(bands) > 2:  # a subspace has a third kind of control
        colours_and_offsets = zip(bands, (GREY, SKY, GREEN, PURPLE), (-6, 0, 6, 6), strict=False)
        bands = {null: (bands[null][0], colour, offset) for null, colour, offset in colours_and_offsets}
    elif len(bands) == 1:
        bands = {null: (name, colour, 0) for null, (name, colour, _) in bands.items()}
    points = {_EDIT: (ORANGE, rows.filter(~pl.col("is_mean"))), _MEAN: (INK, rows.filter("is_mean"))}
    colours = {name: colour for name, (colour, series_rows) in points.items() if len(series_rows)}
    colours |= {name: colour for name, colour, _ in bands.values()}
    y = row_axis("line").scale(domain=rows["line"].to_list())

    def series(name: str, series_rows: pl.DataFrame, column: str) -> alt.Chart:
        data = series_rows.drop_nulls(column).select("line", pl.selectors.float(), series=pl.lit(name))
        tooltip = [
            alt.Tooltip("line:N", title=name),
            alt.Tooltip(f"{column}:Q", title="Effect", format="+.4f"),
        ]
        x = alt.X(f"{column}:Q", title=axis)
        return alt.Chart(data).encode(x=x, y=y, color=coloured("series", colours), tooltip=tooltip)

    layers = [
        series(name, rows, f"{null}_low")
        .mark_bar(
            height=6, opacity=0.6, yOffset=offset, stroke=colour
        )  # the stroke shows a range of no width
        .encode(x2=f"{null}_high:Q")
        for null, (name, colour, offset) in bands.items()
    ]
    layers += [
        guide(x=0),
        series(_MEAN, points[_MEAN][1], "ci_low").mark_rule(strokeWidth=2).encode(x2="ci_high:Q"),
    ]
    layers += [
        series(name, series_rows, "effect").mark_point(size=80, filled=True, opacity=1)
        for name, (_, series_rows) in points.items()
    ]
    idle = alt.Chart(rows.filter(pl.col("effect").is_null()).select("line")).mark_text(
        color=GREY, align="left", dx=6
    )
    layers.append(idle.encode(x=alt.datum(0), y=y, text=alt.value("inactive")))
    return alt.LayerChart(layer=layers).properties(height=alt.Step(17))


def by_metric(rows: pl.DataFrame, chart_of: Callable[[pl.DataFrame], Any]) -> Any:
    """Chart the rows of each metric on an axis of their own, since effects in different units cannot be compared."""
    charts = [chart_of(part) for part in rows.partition_by("metric")]
    return charts[0] if len(charts) == 1 else alt.vconcat(*charts)


def _each_claim_chart(rows: pl.DataFrame) -> alt.LayerChart:
    """Chart what a forest plot shows, for a file of its own."""
    lines = numbered_apart(f"{words.title(claim):.40}, {claim['subject']:.60}" for claim in rows.to_dicts())
    drawn = rows.select("grade", pl.selectors.float(), line=pl.Series(lines))
    base = alt.Chart(drawn).encode(y=row_axis("line").scale(domain=lines))
    graded = base.encode(
        color=coloured("grade", {g: c for g, c in GRADE_COLOURS.items() if g in rows["grade"]})
    )

    def along(column: str) -> alt.X:
        return alt.X(f"{column}:Q", title=f"Change in score ({unit_of_rows(rows)})")

    layers = [
        base.mark_bar(height=11, color=GREY, opacity=0.4).encode(x=along("control_low"), x2="control_high:Q"),
        guide(x=0),
        graded.mark_rule(strokeWidth=2).encode(x=along("ci_low"), x2="ci_high:Q"),
        graded.mark_point(size=60, filled=True, opacity=1).encode(x=along("mean_effect")),
    ]
    return alt.LayerChart(layer=layers).properties(height=alt.Step(19), width=420)


def _claims_chart(rows: pl.DataFrame) -> Any:
    """Chart rows of `charted_claims` for a file or for the report. A page draws a forest plot instead."""
    return by_metric(rows.head(MOST_DRAWN), _each_claim_chart)


ALL_CLAIMS = Figure(
    title="Every claim",
    sql=f"FROM charted_claims {words.BEST_FIRST}",
    says=lambda rows: overall(rows.to_dicts()),
    chart=_claims_chart,
    caveat=HOW_TO_READ,
    columns={},
)


def claims_figure(
    source: str,
    title: str,
    caveat: str,
    *,
    where: str = "true",
    joined: str = "",
    report: InReport | None = None,
    **details: Any,
) -> Figure:
    """Make a figure of the mean effect of each claim from one source, beside its random controls.

    `where` is a SQL condition on `charted_claims`, and `joined` is a SQL join that adds columns. `details` are further
    fields of the `Figure`.
    """
    return Figure(
        title=title,
        sql=f"FROM (FROM charted_claims WHERE source = '{source}' AND {where}) {joined} {words.BEST_FIRST}",
        says=lambda rows: answer(rows.to_dicts()),
        chart=_claims_chart,
        caveat=f"{caveat} Claims are corrected for their number, so a point just outside its grey bar, the middle 95% "
        "of its controls, may still be chance.",
        stages=(f"{source}_grades",),
        columns={"name": "Name", "subject": "Subject", "mean_effect": "Effect ({unit})", "grade": "Grade"},
        report=report,
        **details,
    )


def _by_task_chart(rows: pl.DataFrame) -> Any:
    """Chart one claim's mean effect, and below it the effect on each task. Of many tasks, an even spread by effect is
    drawn.
    """
    claim = rows.row(0, named=True)
    if not (claim["n_active"] or claim["metric"] in get_args(BuiltInMetric) or is_function(claim["metric"])):
        return None  # the metric was never measured
    rows = evenly_spread(rows, MOST_TASKS_DRAWN)
    lines = numbered_apart(
        shortened(prompt, 52) + (f" → {truncated(target, 14)}" if target else "")
        for prompt, target in rows["prompt", "target"].rows()
    )
    mean = rows.head(1).select(
        "ci_low",
        "ci_high",
        line=pl.lit("Mean of the active tasks"),
        effect="mean_effect",
        is_mean=True,
        **{name: f"mean_{name}" for name in _BAND_ENDS},
    )
    tasks = rows.select("effect", *_BAND_ENDS, line=pl.Series(lines), is_mean=False)
    axis = f"Change in {kind_of(claim).score_in_words(claim)}" + (" (nats)" if words.unit_of(claim) else "")
    return _against_controls(pl.concat([mean, tasks], how="diagonal"), axis)


BY_TASK = Figure(
    title="The effect on each task",
    sql=f"""
WITH graded AS (
    FROM described_claims WHERE claim = $claim
), by_task AS (
    SELECT claim, task, score, effect, {_ENDS} FROM task_outcomes WHERE claim = $claim
), means AS (
    SELECT claim, {_MEAN_ENDS} FROM control_ranges WHERE claim = $claim GROUP BY claim
)
SELECT task, prompt, target, foil, counterfactual, by_task.* EXCLUDE (claim, task), graded.*, means.* EXCLUDE (claim),
       array_to_string([if(list_contains(template_positions, p), '⟨' || tokens[p + 1] || '⟩', tokens[p + 1])
                        FOR p IN positions], '|') AS edited_token
FROM graded JOIN (FROM claim_tasks WHERE claim = $claim) USING (claim)
LEFT JOIN means USING (claim) LEFT JOIN by_task USING (claim, task)
LEFT JOIN (SELECT source AS text_source, text_id, template_positions FROM template_tokens)
  ON (text_source, text_id) = if(list_contains({_ON_STUDY_TASKS}, source),
                                 ('task', task), (source, name || '/' || task))
WHERE left_out IS NULL
ORDER BY effect, length(task), task""",
    says=lambda rows: words.claim_says(rows.row(0, named=True)),
    chart=_by_task_chart,
    caveat="There are as many controls of each kind, and damage is the change in predictions on ordinary text. "
    "Each control makes a change of the same length as the edit, along another direction; a swap's controls "
    "swap in other words, those of an ablation while the model writes remove their own directions, and random "
    f"subspaces and kept sets repeat the edit elsewhere. Of more than {MOST_TASKS_DRAWN} tasks, an even spread is "
    "drawn. ⟨ ⟩ marks a chat template's token.",
    empty="None of its tasks could be run.",
    columns={
        "task": "Task",
        "effect": "Effect ({unit})",
        "score": "Score before",
        "prompt": "Prompt",
        "counterfactual": "Counterfactual",
        "target": "Target",
        "foil": "Foil",
        "edited_token": "Edited tokens",
    },
)
