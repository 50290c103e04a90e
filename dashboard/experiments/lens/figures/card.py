"""The figures of a lens's report card: its ranks beside the logit lens's, and its agreement with other lenses."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.lens.figures.parts import lens_colours, lines_by_layer
from dashboard.figures.figure import Figure, InReport, span
from dashboard.figures.palette import BLUE, GREEN, GREY, PURPLE
from store.findings import lens_cards
from store.findings.words import listed

_AGREEMENT = {
    "cosine": "Cosine of the matrices",
    "cosine_off_identity": "The same, without the identity",
    "same_top": "Items with the same top token",
}


def _card_says(rows: pl.DataFrame) -> str:
    texts = []
    for (lens, verdict), sets in lens_cards.scores(rows).group_by("lens", "verdict", maintain_order=True):
        counts = (
            f"{name} ({wins} to {losses})" for name, wins, losses in sets["item_set", "wins", "losses"].rows()
        )
        texts.append(f"By rank, {lens} is {verdict} the logit lens on {listed(counts)}.")
    return " ".join(texts)


def _ranks_chart(rows: pl.DataFrame) -> Any:
    labelled, most = rows.with_columns(label="lens"), max(10, *rows["rank"], *rows["logit_rank"])
    powers = [10**power for power in range(len(str(most)))]
    axis: dict[str, Any] = {
        "scale": alt.Scale(type="log", domain=[1, most], nice=False, padding=10),
        "axis": alt.Axis(values=powers),
    }
    x = alt.X("logit_rank:Q", title="Rank under the logit lens", **axis)
    y = alt.Y("rank:Q", title="Rank under the lens", **axis)
    equal = alt.Chart(pl.DataFrame({"logit_rank": [1, most], "rank": [1, most]})).mark_line(
        color=GREY, strokeDash=[4, 4]
    )
    items = (
        alt.Chart(labelled)
        .mark_point(filled=True, size=55, opacity=0.75)
        .encode(
            color=lens_colours(labelled),
            shape=alt.Shape(
                "item_set:N", title=None, legend=alt.Legend(orient="bottom", symbolFillColor=GREY)
            ),
            tooltip=["lens", "item_set", "item", "rank", "logit_rank"],
        )
    )
    return alt.layer(equal.encode(x, y), items.encode(x, y)).properties(height=440)


REPORT_CARD = Figure(
    title="Report card: each lens beside the logit lens",
    sql=f"FROM ({lens_cards.ALL_CARDS}) ORDER BY lens, item_set, item",
    says=_card_says,
    chart=_ranks_chart,
    caveat=(
        "A point is one of the items that ship with TwinLens; below the line, the lens ranks its "
        "intermediate better. Both ranks are the best over the layers that the lens transports."
    ),
    stages=("lens_cards",),
    empty="No single token spells the intermediate of any shipped item, so no lens can be scored on them.",
    columns={"lens": "Lens", "item_set": "Items", "item": "Item", "rank": "Rank", "logit_rank": "Logit lens"},
    report=InReport("Lens readings", 59),
)


def _agreement_says(rows: pl.DataFrame) -> str:
    texts = []
    for (pair,), layers in rows.group_by("pair", maintain_order=True):
        cosines, same = (layers[name].drop_nulls() for name in ("cosine_off_identity", "same_top"))
        found = []
        if len(cosines):
            found.append(f"beyond the identity, their matrices have cosines of {span(cosines, '.2f')}")
        if len(same):
            found.append(f"they read the same top token on {span(same, '.0%')} of the items")
        texts.append(f"The lenses {pair}, by layer: {'; '.join(found) or 'both are the identity'}.")
    return " ".join(texts)


def _agreement_chart(rows: pl.DataFrame) -> Any:
    titles = {"x": "Layer", "y": "Cosine or share", "dash": "Lenses"}
    return lines_by_layer(rows, _AGREEMENT, (BLUE, GREEN, PURPLE), "pair", titles).properties(height=440)


AGREEMENT_OF_LENSES = Figure(
    title="How far the lenses agree",
    sql="SELECT *, lens || ' and ' || other AS pair FROM lens_card_agreement ORDER BY pair, layer",
    says=_agreement_says,
    chart=_agreement_chart,
    caveat="Two Jacobian lenses from different prompts also differ, most of all in early layers.",
    stages=("lens_cards",),
    empty="This run has one lens. With two, such as a Jacobian and a chained lens, they are compared here.",
    columns={"pair": "Lenses", "layer": "Layer", **_AGREEMENT},
    report=InReport("Lens readings", 62),
)
