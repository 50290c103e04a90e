"""The figures of one circuit, in the order in which the page shows them. Each takes its name as `$circuit`."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.circuits.figures.graph import graph_chart
from dashboard.experiments.circuits.figures.one_pass import PATTERN_COLUMNS, pattern_chart, pattern_says
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import BLUE, GREY, coloured, guide
from store.experiments.circuits import sentences as words
from store.experiments.circuits.request import FAITHFUL, N_MEASURED

DRAWN_EDGES = 40
"""By default the graph draws this many of the measured edges."""

_EACH_CIRCUIT = "SELECT circuit FROM circuits ORDER BY circuit"
_ENDS = {"ci_low": "95% low", "ci_high": "95% high"}
_SERIES = {"found": "The top edges", "random": "Random circuits"}


def _curve_chart(rows: pl.DataFrame) -> Any:
    data = rows.select(
        "k",
        "faithfulness",
        *_ENDS,
        series=pl.col("kind").replace(_SERIES),
        is_graded=(pl.col("k") == pl.col("chosen_k")) & (pl.col("kind") == "found"),
    )
    x = alt.X(
        "k:Q",
        title=f"Edges kept, of {rows['n_edges'][0]:,}",
        scale=alt.Scale(type="log", nice=False, padding=12),
        axis=alt.Axis(values=sorted(set(rows["k"])), format=",d", grid=False),
    )
    y = alt.Y("faithfulness:Q", title="Faithfulness on held-out pairs")
    colours = coloured("series", dict(zip(_SERIES.values(), (BLUE, GREY), strict=True)))
    curves = alt.Chart(data).encode(x=x, color=colours)
    return alt.layer(
        curves.mark_area(opacity=0.2).encode(y="ci_low:Q", y2="ci_high:Q"),
        guide(y=FAITHFUL),
        curves.mark_line(point=True).encode(
            y=y, tooltip=["k:Q", alt.Tooltip("faithfulness:Q", format=".3f")]
        ),
        alt.Chart(data.filter("is_graded")).mark_point(size=260, color=BLUE, opacity=1).encode(x=x, y=y),
    ).properties(height=320)


CURVE = Figure(
    title="How many edges",
    sql=words.CURVE,
    says=words.curve_says,
    chart=_curve_chart,
    caveat="The edges with the largest estimates are kept and all others are cut, on the half of the pairs that chose "
    f"nothing. Bands are 95% intervals, and a ring marks the circuit that is graded. {words.DEPENDS}",
    stages=("circuit_curves",),
    empty="The held-out prompts have the same score as their counterfactuals, so no circuit has a faithfulness.",
    columns={"kind": "Circuit", "k": "Edges kept", "faithfulness": "Faithfulness", **_ENDS},
    report=InReport("Circuits", 7, each=_EACH_CIRCUIT),
)

GRAPH = Figure(
    title="What feeds what",
    sql=f"{words.MEASURED} LIMIT $n_drawn",
    says=words.edges_say,
    chart=graph_chart,
    caveat=f"The {N_MEASURED} edges with the largest estimates were each cut alone, on the pairs that ranked them. The "
    "strongest are drawn, as wide as their measured effects, so this is the core of a circuit and not all of it. A key "
    "or value that heads share is named after the first of them, and drawn into each that is shown.",
    stages=("circuit_curves",),
    columns={
        "writer": "Writer",
        "reader": "Reader",
        "effect": "Measured effect ({unit})",
        **_ENDS,
        "estimate": "Estimate",
        "rank": "Rank by estimate",
    },
    report=InReport("Circuits", 8, {"n_drawn": DRAWN_EDGES}, _EACH_CIRCUIT),
)


def _both_patterns(rows: pl.DataFrame) -> Any:
    parts = {
        "On the prompt": ~pl.col("on_counterfactual"),
        "On the counterfactual": pl.col("on_counterfactual"),
    }
    charts = (
        pattern_chart(rows.filter(part)).properties(title=title, width=290) for title, part in parts.items()
    )
    return alt.hconcat(*charts).resolve_scale(x="independent", y="independent")


HEAD_ATTENTION = Figure(
    title="Where that head attends",
    sql="""
WITH cells AS (
    SELECT layer, head, on_counterfactual, position, if(on_counterfactual, counterfactual_tokens, tokens) AS read,
           unnest(range(len(weights))) AS source, unnest(weights) AS weight
    FROM circuit_attention JOIN circuit_pairs USING (circuit, task)
    WHERE circuit = $circuit AND task = $pair AND layer || '.' || head = $head
)
SELECT * EXCLUDE (read), read[position + 1] AS token, read[source + 1] AS source_token FROM cells
ORDER BY on_counterfactual, position DESC, weight DESC, source""",
    says=lambda rows: " ".join(
        pattern_says(part, f" on the {'counterfactual' if part['on_counterfactual'][0] else 'prompt'}")
        for part in rows.partition_by("on_counterfactual")
    ),
    chart=_both_patterns,
    caveat="Attention shows where a head reads, and not what it does with that. The last 32 tokens of the first four "
    "pairs are stored; the Workbench shows any other prompt.",
    stages=("circuit_cuts",),
    columns={"on_counterfactual": "On the counterfactual", **PATTERN_COLUMNS},
)
