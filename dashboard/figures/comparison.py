"""The bar chart and the sentence that figures of two runs share. Their rows have `run`, `is_first`,
`label` and a value.
"""

import math
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.palette import BLUE, ORANGE, coloured, row_axis

_ROUNDING = 1e-9
"""Two values that differ by less than this count as equal, since summing the same rows in another order can move one
so far.
"""


def bars_by_run(rows: pl.DataFrame, value: str, title: str) -> Any:
    """Chart the column `value` as a pair of bars for each label, one bar for each run."""
    runs = rows.sort("is_first", descending=True)["run"].unique(maintain_order=True).to_list()
    return (
        alt.Chart(rows.select("run", "label", value))
        .mark_bar()
        .encode(
            x=alt.X(f"{value}:Q", title=title),
            y=row_axis("label"),
            yOffset=alt.YOffset("run:N", sort=runs),
            color=coloured(
                "run", dict(zip(runs, (BLUE, ORANGE) if rows["is_first"].any() else (ORANGE,), strict=False))
            ),
            tooltip=["run", alt.Tooltip(f"{value}:Q", format=".3f")],
        )
        .properties(height=alt.Step(16))
    )


def largest_gap_says(rows: pl.DataFrame, value: str, noun: str) -> str:
    """Say for which label the column `value` differs most between the two runs. `noun` is what the
    sentence calls it.
    """
    both = rows.filter(pl.col("is_first")).join(rows.filter(~pl.col("is_first")), on="label")
    both = both.with_columns(gap=(pl.col(value) - pl.col(f"{value}_right")).abs()).drop_nulls("gap")
    if both.is_empty():
        only = f" Only {rows['run'][0]} has any." if rows["run"].n_unique() == 1 else ""
        return f"The two runs have no {noun} to compare.{only}"
    row = both.sort("gap", descending=True, maintain_order=True).row(0, named=True)
    if row["gap"] < _ROUNDING:
        return f"Every {noun} that stands in both runs is the same."
    digits = max(2, math.ceil(-math.log10(row["gap"])))
    return (
        f"The {noun} differs most for “{row['label']}”: {row[value]:.{digits}f} in {row['run']}, and "
        f"{row[f'{value}_right']:.{digits}f} in {row['run_right']}."
    )
