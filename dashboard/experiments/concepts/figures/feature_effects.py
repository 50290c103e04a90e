"""The figure of every effect that was measured for one feature, with a line for each claim or experiment."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, span
from dashboard.figures.marks import numbered_apart
from dashboard.figures.palette import BLUE, GREY, VERMILION, coloured, guide, row_axis
from store.findings import claims as words
from store.findings.effect_sources import effect_sources
from store.findings.metrics import after_number
from store.findings.words import counted

_SOURCES = {name: source for source in effect_sources() for name in source.labels}
_LISTED_BY_NAME = [name for name, source in _SOURCES.items() if source.by_name]
EXPERIMENTS = {name: source.labels[name] for name, source in _SOURCES.items()}
"""The name that is shown for each experiment whose effects belong to no claim, in the order in which
they are listed.
"""

_ALONE, _IN_A_SET, _MEAN = "One task, edited alone", "One task, edited in a set", "A claim's mean"
_TEXTS = ("experiment", "edit", "mean", "range", "graded")
_MOST_CLAIMS_DRAWN = 10
_CELLS = 150
"""The chart's axis is cut into this many cells. Of a line's points that fall in one cell, and so overlap, only one is
drawn.
"""


def experiment_in_words(column: str) -> str:
    """Return SQL that gives the shown name for a column of experiments. An undeclared one is only capitalised."""
    names = ", ".join(f"$${name}$$" for name in EXPERIMENTS.values())
    known = f"[{names}][list_position({list(EXPERIMENTS)}, {column})]"
    return f"coalesce({known}, upper({column}[1]) || replace({column}[2:], '_', ' '))"


def with_table_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the text columns of the figure's table to its rows. A claim is worded as it is in every table of claims."""
    return rows.hstack(
        pl.DataFrame([_texts(row) for row in rows.to_dicts()], dict.fromkeys(_TEXTS, pl.String))
    )


def _texts(row: words.Row) -> dict[str, str | None]:
    ends = span(pl.Series(row["effects"]), "+.3g") + after_number(row["metric"])
    company = ", in a set" if row["in_a_set"] else ""
    if row["claim"]:
        cells = words.cells(row)
        edit = cells["edit"] + company
        return dict(zip(_TEXTS, (cells["title"], edit, cells["effect"], ends, cells["grade"]), strict=True))
    name = ": ".join(filter(None, (words.marked_if_live(row["exploration"], row), row["name"])))
    where = _SOURCES[row["source"]].tokens if row["source"] in _SOURCES else "one token"
    return dict(zip(_TEXTS, (name, f"{row['mode']}, {where}{company}", None, ends, None), strict=True))


def _says(rows: pl.DataFrame) -> str:
    graded = rows.drop_nulls("claim")
    text = (
        f"{counted(int(rows['n_effects'].sum()), 'effect')} on single tasks, from {counted(len(graded), 'claim')} and "
        f"{counted(len(rows) - len(graded), 'kind')} of exploratory edit."
    )
    alone = graded.filter(~pl.col("in_a_set"), metric="logprob").to_dicts()
    if largest := max(alone, key=lambda row: abs(row["mean_effect"]), default=None):
        text += (
            f" Of the claims in nats about it alone, the largest mean is {words.effect_text(largest)} "
            f"({words.title(largest)}; {words.grade_text(largest)})."
        )
    return text


def _chart(rows: pl.DataFrame) -> Any:
    """Chart the effects on log probabilities. Those in another metric, such as a steering's success, stand only in
    the table.
    """
    if (rows := with_table_texts(rows).filter(metric="logprob")).is_empty():
        return None
    rows = rows.filter(pl.col("claim").is_null() | (pl.col("claim").cum_count() <= _MOST_CLAIMS_DRAWN))
    lines = numbered_apart([f"{name:.44} ({edit})" for name, edit in rows["experiment", "edit"].rows()])
    rows = rows.with_columns(line=pl.Series(lines))
    series = pl.when("in_a_set").then(pl.lit(_IN_A_SET)).otherwise(pl.lit(_ALONE))
    tasks = rows.select("line", effect="effects", series=series).explode("effect")
    cell = (pl.col("effect") / pl.col("effect").abs().max() * _CELLS).round()
    tasks = tasks.filter(pl.struct("line", cell).is_first_distinct())
    means = rows.drop_nulls("mean_effect").select("line", effect="mean_effect", series=pl.lit(_MEAN))
    colours = {_ALONE: BLUE, _IN_A_SET: GREY, _MEAN: VERMILION}
    encoding = {
        "x": alt.X("effect:Q", title="Change in the task's score (nats)"),
        "y": row_axis("line").scale(domain=lines),
        "color": coloured("series", colours),
        "tooltip": [alt.Tooltip("line:N", title="Experiment"), alt.Tooltip("effect:Q", format="+.4f")],
    }
    return alt.layer(
        guide(x=0),
        alt.Chart(tasks).mark_circle(size=45, opacity=0.55).encode(**encoding),
        alt.Chart(means).mark_tick(thickness=3, size=18, opacity=1).encode(**encoding),
    ).properties(height=alt.Step(22))


EVERY_EFFECT = Figure(
    title="Every measured effect",
    sql=f"""
WITH experiments AS (
    SELECT claim, source, mode, metric, live, stale, n_features > 1 AS in_a_set,
           if(claim IS NOT NULL OR list_contains({_LISTED_BY_NAME}, source), name, NULL) AS experiment_name,
           count(*) AS n_effects, list(effect ORDER BY effect) AS effects
    FROM feature_effects WHERE layer = $layer AND feature = $feature
    GROUP BY claim, source, mode, metric, live, stale, in_a_set, experiment_name
)
SELECT e.* RENAME (experiment_name AS name), {experiment_in_words("e.source")} AS exploration,
       c.* EXCLUDE (claim, name, source, mode, metric, live, stale)
FROM experiments e LEFT JOIN claim_details c USING (claim)
ORDER BY list_position({list(words.GRADES)}, grade), e.metric, abs(mean_effect) DESC, e.live,
         list_position({list(EXPERIMENTS)}, e.source), e.source, experiment_name, in_a_set, e.mode, e.stale, claim""",
    says=_says,
    chart=_chart,
    caveat="Each line has tasks, tokens and an edit of its own, so lines can differ widely: a feature may drive one "
    "behaviour and no other. Only a claim has a grade. A set's effect says little about one member. The chart has "
    f"the best {_MOST_CLAIMS_DRAWN} claims.",
    stages=tuple(stage for source in effect_sources() for stage in source.stages),
    empty="No experiment has measured an effect of this feature.",
    columns={
        "experiment": "Experiment",
        "edit": "Edit",
        "n_effects": "Effects",
        "range": "Range",
        "mean": "Mean",
        "graded": "Grade",
    },
)
