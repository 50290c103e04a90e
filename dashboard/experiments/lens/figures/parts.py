"""Words, colours and a chart that the lens figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.palette import ORANGE, SERIES, coloured
from store.tables.lenses import LOGIT_LENS

LOGIT_LABEL = "Logit lens"
LENS_LABEL = (
    f"CASE WHEN lens = '{LOGIT_LENS}' THEN '{LOGIT_LABEL}' ELSE lens END || "
    "CASE WHEN source = 'api' THEN ' (hosted API)' ELSE '' END"
)
"""A SQL expression for the name under which a lens is shown, from the columns `lens` and `source`."""
LENS_ORDER = f"lens = '{LOGIT_LENS}', lens, source"

VARIANT_WORDS = {"space": "With the trailing space", "nospace": "Without the space", "as_given": "As given"}
ROLE_WORDS = {
    "intermediate": "Intermediate",
    "operation": "Operation",
    "target": "Target",
    "decoy": "Decoy",
    "baseline": "Uninvolved digit",
    "matched_baseline": "Uninvolved digit, all spellings",
    "chance": "Other items' intermediate",
}


def lens_in_words(label: str) -> str:
    """Return what a sentence calls the lens with this label, such as "the lens “chained”"."""
    return "the logit lens" if label == LOGIT_LABEL else f"the lens “{label}”"


def lens_colours(rows: pl.DataFrame) -> alt.Color:
    """Return a colour encoding with one colour for each lens in the column `label`. The logit lens is orange in every
    chart.
    """
    labels, free = (
        rows["label"].unique(maintain_order=True),
        [colour for colour in SERIES if colour != ORANGE],
    )
    colours = {
        label: ORANGE if label == LOGIT_LABEL else free[n % len(free)] for n, label in enumerate(labels)
    }
    return coloured("label", colours)


def lines_by_layer(
    rows: pl.DataFrame,
    headings: Mapping[str, str],
    colours: Sequence[str],
    by: str,
    titles: Mapping[str, str],
) -> Any:
    """Chart cosines or shares against the layer: a colour for each column in `headings`, and a dash for each value of
    the column `by`. `titles` has those of `x`, `y` and `dash`.
    """
    long = rows.rename(dict(headings)).unpivot(list(headings.values()), index=[by, "layer"]).drop_nulls()
    colour_of = dict(zip(headings.values(), colours, strict=True))
    shown = {name: colour_of[name] for name in long["variable"].unique(maintain_order=True)}
    return (
        alt.Chart(long)
        .mark_line()
        .encode(
            x=alt.X("layer:Q", title=titles["x"], axis=alt.Axis(tickMinStep=1), scale=alt.Scale(nice=False)),
            y=alt.Y("value:Q", title=titles["y"], scale=alt.Scale(domainMax=1)),
            color=coloured("variable", shown),
            strokeDash=alt.StrokeDash(f"{by}:N", title=titles["dash"], legend=alt.Legend(orient="bottom")),
        )
    )
