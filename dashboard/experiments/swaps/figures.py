"""Figures of a set of swaps: how often the model's answer follows, on which items, and over which ranges of layers."""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.lens.figures.live_read import LIVE_GRID, grid_parameters
from dashboard.figures.display import JobFigures
from dashboard.figures.figure import Figure, InReport, in_words
from dashboard.figures.palette import BLUE, GREY, SEQUENTIAL, row_axis
from store.experiments.lens.sentences import NEAR
from store.experiments.swaps import sentences as words
from store.experiments.swaps.request import SWAPPED, LensSwap
from store.findings.words import counted, layers_text

_RATES = f"SELECT *, {in_words('role', words.ROLES)} AS edit FROM ({words.RATES})"
_EACH = "SELECT DISTINCT swap FROM swap_rates ORDER BY swap"
_COUNTS = {
    "n_flipped": "Flipped",
    "n": "Of",
    "ci_low": "95% low",
    "ci_high": "95% high",
    "n_echoed": "Echoed",
}


def _rates_chart(rows: pl.DataFrame) -> Any:
    named = rows.select(
        "role", "rate", "ci_low", "ci_high", line=pl.format("{}: {} of {}", "edit", "n_flipped", "n")
    )
    base = alt.Chart(named).encode(
        y=row_axis("line").scale(domain=named["line"].to_list()),
        color=alt.when(alt.datum.role == "swap").then(alt.value(BLUE)).otherwise(alt.value(GREY)),
    )
    x = alt.X(
        "rate:Q",
        title="Items whose answer follows, with 95% interval",
        scale=alt.Scale(domain=[0, 1]),
        axis=alt.Axis(format="%", tickCount=5),
    )
    points = base.mark_point(size=100, filled=True, opacity=1).encode(x=x)
    return (points + base.mark_rule(strokeWidth=2).encode(x="ci_low:Q", x2="ci_high:Q")).properties(
        height=alt.Step(32)
    )


RATES = Figure(
    title="How often the answer flips",
    sql=f"{_RATES} WHERE swap = $swap AND NOT exploratory {words.ORDER}",
    says=words.swaps_say,
    chart=_rates_chart,
    caveat="An item flips when the greedy text gives all of the new answer. These rates count only the items that "
    "the model answers, and have no grade. Each p is an uncorrected sign test against the plain swap.",
    stages=("swap_rates",),
    columns={"edit": "Edit", **_COUNTS, "p_value": "p against the plain swap"},
    report=InReport("Swaps", 72, each=_EACH),
)


def _items_say(rows: pl.DataFrame) -> str:
    near = (rows["swap_cosine"].abs() >= NEAR).sum()
    return (
        f"The model answers {rows['correct'].sum()} of {counted(len(rows), 'item')}. In {near}, the new word's "
        f"direction has a cosine of {NEAR} or more with the new answer's, so the swap could write that answer "
        "directly."
    )


ITEMS = Figure(
    title="Each item",
    sql=f"""
WITH outcomes AS (
    SELECT item, correct, {words.ROLE} AS role, effect,
           CASE WHEN flipped THEN 'flips' WHEN echoed THEN 'echoes' WHEN NOT flipped THEN 'no' END AS outcome
    FROM swap_effects JOIN {words.SETS} USING (swap) WHERE swap = $swap
), wide AS (
    SELECT item, any_value(correct) AS correct, any_value(effect) FILTER (role = 'swap') AS effect,
           {", ".join(f"any_value(outcome) FILTER (role = '{role}') AS under_{role}" for role in words.ROLES)}
    FROM outcomes GROUP BY item
)
SELECT * EXCLUDE (run, unit), intermediate || ' → ' || swap_to AS exchange, answer || ' → ' || swap_answer AS answers
FROM (FROM swap_items WHERE swap = $swap) LEFT JOIN wide USING (item)
ORDER BY correct DESC NULLS LAST, try_cast(item AS INTEGER), item""",
    says=_items_say,
    caveat="An item echoes when the model says the new word itself. One that was left out has no outcome.",
    stages=("swaps",),
    columns={
        "exchange": "Swap",
        "answers": "Answers",
        "correct": "Answered",
        "effect": "Plain swap's effect",
        "under_swap": "Outcome",
        "under_answer_free": "Answer-free",
        "under_other_word": "Other word",
        "under_logit": "Logit lens",
        "swap_cosine": "Cosine",
        "prompt": "Prompt",
    },
)


def _sweep_says(rows: pl.DataFrame) -> str:
    bands = rows.filter(role="swap").sort(-pl.col("n_flipped"), pl.col("last_layer") - pl.col("first_layer"))
    best = bands.row(0, named=True)
    if not best["n_flipped"]:
        return f"Exploratory: no answer follows the swap in any of {counted(len(bands), 'band')}."
    free = rows.filter(role="answer_free", first_layer=best["first_layer"], last_layer=best["last_layer"])
    return (
        f"Exploratory: of {counted(len(bands), 'band')}, the most flip at "
        f"{layers_text(best['first_layer'], best['last_layer'])}: {best['n_flipped']} of {best['n']}, and "
        f"{free['n_flipped'][0]} without the answers' directions."
    )


def _sweep_chart(rows: pl.DataFrame) -> Any:
    shown = rows.filter(pl.col("role").is_in(["swap", "answer_free"]))
    base = alt.Chart(shown.select("edit", "first_layer", "last_layer", "rate", "n_flipped")).encode(
        x=alt.X("last_layer:O", title="Last layer", axis=alt.Axis(labelAngle=0)),
        y=alt.Y("first_layer:O", title="First layer"),
    )
    shade = alt.Color(
        "rate:Q",
        title="Flipped",
        scale=alt.Scale(scheme=SEQUENTIAL, domain=[0, 1]),
        legend=alt.Legend(format="%"),
    )
    ink = alt.when(alt.datum.rate > 0.55).then(alt.value("white")).otherwise(alt.value("black"))
    cells = base.mark_rect().encode(color=shade) + base.mark_text().encode(text="n_flipped:Q", color=ink)
    order = [words.ROLES["swap"], words.ROLES["answer_free"]]
    return cells.properties(width=250, height=190).facet(column=alt.Column("edit:N", title=None, sort=order))


SWEEP = Figure(
    title="Other bands (exploratory)",
    sql=f"{_RATES} WHERE swap = $swap AND exploratory {words.ORDER}",
    says=_sweep_says,
    chart=_sweep_chart,
    caveat="The best of many bands flatters the swap. Fix a band here, then test it on new items.",
    stages=("swap_rates",),
    empty="This set was swapped over one band. Add sweep = true to try others.",
    columns={"first_layer": "First layer", "last_layer": "Last layer", "edit": "Edit", **_COUNTS},
    report=InReport("Swaps", 73, each=_EACH),
)

REPORTED = JobFigures(
    LensSwap,
    lambda _, request: [
        (replace(LIVE_GRID, title="Before the swap"), grid_parameters(request)),
        (replace(LIVE_GRID, title="After the swap"), grid_parameters(request, SWAPPED)),
    ],
)
