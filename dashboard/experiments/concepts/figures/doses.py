"""The figure of a feature's dose curves: the effect of each of its robust claims, as the edit shrinks and grows."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure
from dashboard.figures.marks import numbered_apart
from dashboard.figures.palette import SERIES, coloured, guide
from store.findings import claims as words
from store.findings.metrics import after_number, unit_of_rows


def _says(rows: pl.DataFrame) -> str:
    first = rows.filter(claim=rows["claim"][0])
    claim, effects = first.row(0, named=True), dict(first["dose", "effect"].rows())
    half, whole, reverse = (words.number(effects[dose]) for dose in (0.5, 1, -1))
    return (
        f"In {words.title(claim)}, the whole edit gives {whole}{after_number(claim['metric'])}, half of it {half}, "
        f"and its reverse {reverse}."
    )


def _chart(rows: pl.DataFrame) -> Any:
    claims = rows.unique("claim", maintain_order=True).head(len(SERIES))
    names = claims.select(
        "claim", series=pl.Series(numbered_apart(f"{words.title(c):.24}" for c in claims.to_dicts()))
    )
    curves = pl.concat(
        [rows["claim", "dose", "effect"], claims.select("claim", dose=0.0, effect=0.0)],
        how="vertical_relaxed",
    )
    lines = (
        alt.Chart(curves.join(names, on="claim"))
        .mark_line(point=True)
        .encode(
            x=alt.X("dose:Q", title="Dose (1 is the claim's edit)", axis=alt.Axis(format="~g", tickCount=6)),
            y=alt.Y("effect:Q", title=f"Effect ({unit_of_rows(rows)})", axis=alt.Axis(tickCount=4)),
            color=coloured("series", dict(zip(names["series"], SERIES, strict=False)), columns=3),
            tooltip=["series", "dose", alt.Tooltip("effect:Q", format="+.3g")],
        )
    )
    return (guide(y=0) + guide(x=1) + lines).properties(height=250)


DOSE_CURVES = Figure(
    title="Dose curve",
    sql=f"""
WITH own AS (
    SELECT *, row_number() OVER ({words.BEST_FIRST}) AS place
    FROM claims SEMI JOIN claim_doses USING (claim) WHERE layer = $layer AND feature = $feature
), by_task AS (
    SELECT claim, dose, avg(effect) AS effect FROM claim_doses SEMI JOIN own USING (claim)
    GROUP BY claim, dose, counts_as
)
SELECT claim, source, name, live, mode, metric, dose, effect
FROM own JOIN (SELECT claim, dose, avg(effect) AS effect FROM by_task GROUP BY claim, dose) USING (claim)
QUALIFY metric = first(metric) OVER (ORDER BY place)
ORDER BY place, dose""",
    says=_says,
    chart=_chart,
    caveat="Each robust claim's own edit is multiplied by the dose, on its own tasks. For an ablation, 1 removes the "
    "feature and −1 doubles it. Only the dose 1 has controls.",
    columns={},
)
