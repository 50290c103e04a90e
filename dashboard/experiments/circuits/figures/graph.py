"""Drawing a circuit's measured edges as a graph, and saving its edges as JSON."""

import json
from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from dashboard.experiments.circuits.figures.layout import (
    HALF_HEIGHT,
    HALF_WIDTH,
    Layout,
    Link,
    along,
    lay_out,
)
from dashboard.figures.palette import GREEN, GREY, SKY, VERMILION, coloured
from store.edge_names import head_name, head_of, layer_of
from store.experiments.circuits.sentences import CIRCUITS
from store.findings.metrics import unit_of_rows
from store.query.reader import Reader

NODE = "node"
"""The name of the chart's selection, which a click on a node sets."""

_INTO = {"q": "Into a query (left)", "k": "Into a key (middle)", "v": "Into a value (right)"}
_OTHER = "Into an MLP or the logits"
_COLOURS = dict(zip((*_INTO.values(), _OTHER), (VERMILION, GREEN, SKY, GREY), strict=True))
_PORTS = {"q": -0.24, "k": 0.0, "v": 0.24}
_LOWERS, _RAISES = "Cutting it lowers the score", "Cutting it raises the score"
_LEGENDS_HEIGHT = 160
"""On a page, a chart's height includes its legends."""
_WIDTH, _ROW_HEIGHT, _THICKEST, _POINTS_AN_EDGE = 820, 34, 11, 17


def heads_in(rows: pl.DataFrame) -> list[str]:
    """Return the heads that the graph of these edges draws, in the order of the forward pass."""
    heads = {head_of(node) for link, _ in _links(rows) for node in link[:2]}
    return [head_name(*head) for head in sorted(head for head in heads if head)]


def _links(rows: pl.DataFrame) -> Iterator[tuple[Link, dict[str, Any]]]:
    """Yield the lines of a graph, each with its edge's row.

    A key or a value that several heads share gets a line to each of those that is in the graph for another edge.
    """
    edges, largest = rows.to_dicts(), max(map(abs, rows["effect"])) or 1.0
    drawn = {edge["writer"] for edge in edges} | {edge["reader"].removesuffix(".q") for edge in edges}
    for edge in edges:
        ends, side = [edge["reader"]], edge["reader"].rpartition(".")[2]
        if head := head_of(edge["reader"]):
            group = [
                head_name(head[0], head[1] + n) for n in range(1 if side == "q" else edge["heads_per_key"])
            ]
            ends = [name for name in group if name in drawn] or group[:1]
        for end in ends:
            yield Link(edge["writer"], end, abs(edge["effect"]) / largest, _PORTS.get(side, 0.0)), edge


def graph_chart(rows: pl.DataFrame, chosen: str | None = None) -> alt.LayerChart:
    """Chart edges between nodes that stand by layer, from the embedding up to the logits. `chosen` is highlighted."""
    links = list(_links(rows))
    layout = lay_out(tuple(link for link, _ in links))
    x = alt.X(
        "x:Q", axis=None, scale=alt.Scale(domain=[-0.5, layout.n_columns - 0.5], nice=False, zero=False)
    )
    labels = {row: _row_label(node) for node, (_, row) in layout.cells.items()}
    axis = alt.Axis(
        title="Layer",
        values=list(labels),
        labelExpr=f"{json.dumps(list(labels.values()))}[indexof({list(labels)}, datum.value)]",
        labelOverlap=False,
        grid=False,
        ticks=False,
        domain=False,
    )
    y = alt.Y("y:Q", axis=axis, scale=alt.Scale(domain=[-0.5, layout.top + 0.5], nice=False, zero=False))
    return alt.LayerChart(
        layer=[
            _edge_chart(links, layout, unit_of_rows(rows)).encode(x=x, y=y),
            *_node_charts(layout, chosen, x, y),
        ]
    ).properties(width=_WIDTH, height=round(_ROW_HEIGHT * (layout.top + 1)) + _LEGENDS_HEIGHT)


def _row_label(node: str) -> str:
    return "" if (layer := layer_of(node)) is None else str(layer)


def _edge_chart(links: list[tuple[Link, dict[str, Any]]], layout: Layout, unit: str) -> alt.Chart:
    shares, points = np.linspace(0, 1, _POINTS_AN_EDGE), []
    for line, (link, edge) in enumerate(links):
        (first, low), (last, high) = layout.cells[link.start], layout.cells[link.end]
        described = {
            "line": line,
            "edge": f"{edge['writer']} → {edge['reader']}",
            "effect": edge["effect"],
            "estimate": edge["estimate"],
            "size": abs(edge["effect"]),
            "into": _INTO.get(edge["reader"].rpartition(".")[2], _OTHER),
            "sign": _RAISES if edge["effect"] > 0 else _LOWERS,
        }
        columns = along(np.array(first), np.array(last + link.port), shares)
        heights = low + HALF_HEIGHT + (high - low - 2 * HALF_HEIGHT) * shares
        points += [
            described | {"x": round(a, 3), "y": round(b, 3)} for a, b in zip(columns, heights, strict=True)
        ]
    data = pl.DataFrame(points)
    below: dict[str, Any] = {
        "orient": "bottom",
        "direction": "horizontal",
        "symbolStrokeColor": GREY,
        "labelLimit": 0,
    }
    largest = max(data["size"]) or 1.0
    return (
        alt.Chart(data)
        .mark_line(opacity=0.8)
        .encode(
            detail="line:N",
            order="y:Q",
            color=coloured("into", _COLOURS).legend(
                orient="top", title=None, labelLimit=0, symbolStrokeWidth=4
            ),
            strokeWidth=alt.StrokeWidth(
                "size:Q",
                scale=alt.Scale(domain=[0, largest], range=[0.7, _THICKEST]),
                legend=alt.Legend(title=f"Size of effect ({unit})", tickCount=3, titleLimit=0, **below),
            ),
            strokeDash=alt.StrokeDash(
                "sign:N",
                scale=alt.Scale(domain=[_LOWERS, _RAISES], range=[[1, 0], [5, 3]]),
                legend=alt.Legend(title="Sign", symbolSize=400, **below),
            ),
            tooltip=[
                "edge:N",
                alt.Tooltip("effect:Q", format="+.3g"),
                alt.Tooltip("estimate:Q", format="+.3g"),
            ],
        )
    )


def _node_charts(layout: Layout, chosen: str | None, x: alt.X, y: alt.Y) -> list[alt.Chart]:
    nodes = pl.DataFrame(
        {"node": node, "x": float(column), "y": float(row), "fill": "white" if head_of(node) else "#dddddd"}
        for node, (column, row) in layout.cells.items()
    )
    across, up = pl.col("x"), pl.col("y")
    corners = nodes.with_columns(
        x=across - HALF_WIDTH, x2=across + HALF_WIDTH, y=up - HALF_HEIGHT, y2=up + HALF_HEIGHT
    ).with_columns(fill=pl.when(pl.col("node").eq_missing(chosen)).then(pl.lit("#F0E442")).otherwise("fill"))
    boxes = (
        alt.Chart(corners)
        .mark_rect(cornerRadius=4, stroke=GREY, cursor="pointer")
        .encode(
            x=x,
            y=y,
            x2="x2:Q",
            y2="y2:Q",
            fill=alt.Fill("fill:N", scale=None, legend=None),
            description="node:N",
        )
        .add_params(alt.selection_point(NODE, fields=["node"], toggle=False))
    )
    return [boxes, alt.Chart(nodes).mark_text(color="black", fontSize=12).encode(x=x, y=y, text="node:N")]


def as_json(reader: Reader, name: str) -> str:
    """Return a circuit as JSON: its settings, its nodes, and its edges with those that were measured.

    An edge has `in_circuit` if the graded circuit keeps it. No more than the 10,000 listed edges can be given.
    """
    sql = f"FROM {CIRCUITS} WHERE circuit = $circuit"
    [settings] = reader.records(sql, {"circuit": name})
    edges = reader.records(
        """SELECT * EXCLUDE (run, circuit), rank <= $k AS in_circuit FROM circuit_edges
           WHERE circuit = $circuit AND (rank <= $k OR effect IS NOT NULL) ORDER BY rank""",
        {"circuit": name, "k": settings["k"] or 0},
    )
    names = (end for edge in edges for end in (edge["writer"], edge["reader"]))
    nodes = dict.fromkeys(head_name(*head) if (head := head_of(end)) else end for end in names)
    described = [{"name": node, "layer": layer_of(node)} for node in nodes]
    return json.dumps(settings | {"nodes": described, "edges": edges}, indent=1, ensure_ascii=False)
