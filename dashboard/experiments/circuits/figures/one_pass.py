"""The figures of one forward pass: which parts write a logit, and where heads attend."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.display import JobFigures
from dashboard.figures.figure import Figure
from dashboard.figures.palette import BLUE, GREY, ORANGE, SEQUENTIAL, coloured, guide, row_axis
from store.experiments.circuits.request import Attend, Attribute
from store.findings.claims import number
from store.jobs.request import LIVE_TASK

PART = "part"
"""The name of the selection that a click on a part's bar, or on a head's row, sets."""
MOST_BARS = 20
PATTERN_COLUMNS = {
    "position": "Position",
    "token": "Token",
    "source": "Source",
    "source_token": "Source's token",
    "weight": "Weight",
}

_SIGNS = {"For the target": BLUE, "Against it": ORANGE, "The rest together": GREY}
_WEIGHT = alt.Color(
    "weight:Q",
    title="Weight",
    scale=alt.Scale(scheme=SEQUENTIAL, domain=[0, 1]),
    legend=alt.Legend(gradientThickness=8),
)


def _attribution_says(rows: pl.DataFrame) -> str:
    first = rows.row(0, named=True)
    return (
        f"The {len(rows):,} shares sum to {number(sum(rows['attribution']))}: the target's logit, less the foil's if "
        f"there is one. The largest in size is that of {first['part']}, {number(first['attribution'])}."
    )


def _attribution_chart(rows: pl.DataFrame) -> Any:
    helps, hinders, rest = map(pl.lit, _SIGNS)
    sign = pl.when(pl.col("attribution") > 0).then(helps).otherwise(hinders)
    drawn = rows.head(MOST_BARS).select("part", "attribution", sign=sign)
    if len(others := rows[MOST_BARS:]):
        drawn.extend(
            others.select(pl.lit(f"{len(others):,} others").alias("part"), pl.sum("attribution"), sign=rest)
        )
    bars = (
        alt.Chart(drawn)
        .mark_bar(cursor="pointer")
        .encode(
            x=alt.X("attribution:Q", title="Direct share of the logit"),
            y=row_axis("part"),
            color=coloured("sign", _SIGNS),
            tooltip=["part:N", alt.Tooltip("attribution:Q", format="+.3f")],
        )
        .add_params(alt.selection_point(PART, fields=["part"], toggle=False))
    )
    return (bars + guide(x=0)).properties(height=alt.Step(20))


ATTRIBUTION = Figure(
    title="What writes the answer",
    sql="""
SELECT *, CASE kind
    WHEN 'embed' THEN 'the embedding'
    WHEN 'attn' THEN 'the attention of layer ' || layer
    WHEN 'mlp' THEN 'the MLP of layer ' || layer
    WHEN 'feature' THEN 'feature ' || index || ' of layer ' || layer
    WHEN 'bias' THEN coalesce('the bias of layer ' || layer, 'the final bias')
    WHEN 'missed' THEN 'what layer ' || layer || '''s dictionary misses'
    ELSE kind || ' ' || layer || '.' || index END AS part
FROM logit_attributions WHERE task = $task ORDER BY abs(attribution) DESC, layer, kind, index""",
    says=_attribution_says,
    chart=_attribution_chart,
    caveat="Direct logit attribution at the last token, with the final norm's scale held. It describes this pass and "
    "is no claim: a part can matter through later layers, and they can make up for it. Without a foil, it also counts "
    "what raises all logits alike.",
    columns={"part": "Part", "attribution": "Share of the logit"},
)


def _labelled(position: str, token: str) -> pl.Expr:
    """Return a token's label on an axis, with its position, since a prompt can have a token twice."""
    return pl.format("{} {}", position, token)


def _source_axis(rows: pl.DataFrame) -> alt.X:
    labels = (
        rows.unique("source").sort("source").select(_labelled("source", "source_token")).to_series().to_list()
    )
    axis = alt.Axis(labelAngle=-90, labelOverlap="greedy", labelLimit=90)
    return alt.X("attends to:N", title="Attends to", scale=alt.Scale(domain=labels), axis=axis)


def pattern_chart(rows: pl.DataFrame) -> alt.Chart:
    """Chart one head's attention on one prompt, with a row for each token that attends."""
    labels = {"from": _labelled("position", "token"), "attends to": _labelled("source", "source_token")}
    return (
        alt.Chart(rows.sort("position", "source").select("weight", **labels))
        .mark_rect()
        .encode(
            x=_source_axis(rows),
            y=alt.Y("from:N", title="From", sort=None, axis=alt.Axis(labelOverlap=False, labelLimit=90)),
            color=_WEIGHT,
            tooltip=["from:N", "attends to:N", alt.Tooltip("weight:Q", format=".3f")],
        )
        .properties(height=alt.Step(18))
    )


def pattern_says(rows: pl.DataFrame, where: str = "") -> str:
    """Say where one head attends most from the last token, given its rows with that weight first."""
    row = rows.row(0, named=True)
    return (
        f"From the last token{where}, head {row['layer']}.{row['head']} attends most to {row['source_token']} at "
        f"position {row['source']}, with a weight of {row['weight']:.2f}."
    )


_CELLS = """
SELECT * EXCLUDE (tokens), tokens[position + 1] AS token, tokens[source + 1] AS source_token FROM (
    SELECT layer, head, position, tokens, unnest(range(len(weights))) AS source, unnest(weights) AS weight
    FROM attention_weights JOIN tasks USING (task) WHERE task = $task
)"""


def _all_heads_says(rows: pl.DataFrame) -> str:
    if (later := rows.filter(pl.col("source") > 0)).is_empty():
        return "The prompt has one token, so no head has another to attend to."
    row = later.row(0, named=True)
    return (
        f"Apart from those on the first token, the largest weight is {row['weight']:.2f}: that of head "
        f"{row['layer']}.{row['head']} on {row['source_token']} at position {row['source']}."
    )


def _all_heads_chart(rows: pl.DataFrame) -> Any:
    drawn = rows.select("head", "weight", _labelled("source", "source_token").alias("attends to"))
    return (
        alt.Chart(drawn)
        .mark_rect(cursor="pointer")
        .encode(
            x=_source_axis(rows),
            y=alt.Y("head:O", title="Head", axis=alt.Axis(labelOverlap=False)),
            color=_WEIGHT,
            tooltip=["head:O", "attends to:N", alt.Tooltip("weight:Q", format=".3f")],
        )
        .add_params(alt.selection_point(PART, fields=["head"], toggle=False))
        .properties(height=alt.Step(18))
    )


FROM_LAST_TOKEN = Figure(
    title="Where each head attends from the last token",
    sql=f"{_CELLS} QUALIFY position = max(position) OVER () ORDER BY weight DESC, head, source",
    says=_all_heads_says,
    chart=_all_heads_chart,
    caveat="A head that has nothing to read usually rests on the first token, an attention sink.",
    columns={"head": "Head", **PATTERN_COLUMNS},
)

ONE_HEAD = Figure(
    title="That head, from every token",
    sql=f"{_CELLS} WHERE head = $head ORDER BY position DESC, weight DESC, source",
    says=pattern_says,
    chart=pattern_chart,
    caveat="Attention shows where a head reads, and not what it does with that. Of a long prompt, the last 32 tokens "
    "are drawn.",
    columns=PATTERN_COLUMNS,
)

REPORTED_ATTRIBUTION = JobFigures(Attribute, lambda *_: [(ATTRIBUTION, {"task": LIVE_TASK})])
REPORTED_ATTENTION = JobFigures(Attend, lambda *_: [(FROM_LAST_TOKEN, {"task": LIVE_TASK})])
