"""The result that `session.circuit` returns."""

import os
from functools import cached_property
from pathlib import Path

import altair as alt
import polars as pl

from dashboard.answer import Answer, with_warnings
from dashboard.experiments.circuits.figures.circuit import CURVE, DRAWN_EDGES, GRAPH
from dashboard.experiments.circuits.figures.graph import as_json
from dashboard.figures.images import MEDIA_TYPES, image
from store.errors import TwinLensError
from store.experiments.circuits import sentences as circuit_words
from store.experiments.circuits.request import Circuit
from store.findings import claims as words


class FoundCircuit(Answer):
    """The result of a search for a circuit: its edges, its faithfulness curve, and its claim if it has one."""

    request = Circuit

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The 10,000 edges with the largest estimates, the largest first, as rows of `circuit_edges`. The first 100
        have a measured `effect`.
        """
        return self._reader.query("FROM circuit_edges ORDER BY rank")

    @cached_property
    def summary(self) -> pl.DataFrame:
        """The held-out faithfulness of the top k edges and of random circuits, as rows of `circuit_curve`."""
        return self._reader.query("FROM circuit_curve ORDER BY kind, k")

    def chart(self) -> alt.VConcatChart:
        """Chart the faithfulness curve, and the graph of the strongest measured edges."""
        charts = {CURVE.title: self._drawn(CURVE, circuit=self._name), GRAPH.title: self._graph()}
        drawn = (chart.properties(title=title, width=820) for title, chart in charts.items() if chart)
        return alt.vconcat(*drawn).resolve_scale(
            color="independent", strokeWidth="independent", strokeDash="independent"
        )

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Save the graph as an image if the path ends in `.svg`, `.png` or `.pdf`, or the circuit's edges if it ends in
        `.json`. A file that is there is replaced.
        """
        file = Path(path).expanduser()
        if (kind := file.suffix.lower().removeprefix(".")) not in (*MEDIA_TYPES, "json"):
            raise TwinLensError(f"{str(path)!r:.200} names no format. End it in .svg, .png, .pdf or .json.")
        content = as_json(self._reader, self._name).encode() if kind == "json" else image(self._graph(), kind)
        try:
            file.write_bytes(content)
        except OSError as error:
            raise TwinLensError(
                f"{file} cannot be written: {error.strerror}. Choose another path."
            ) from error

    @property
    def _name(self) -> str:
        return self.rows["circuit"][0]

    def _graph(self) -> alt.LayerChart:
        return self._drawn(GRAPH, circuit=self._name, n_drawn=DRAWN_EDGES)

    def __repr__(self) -> str:
        texts = [*circuit_words.sentences(self._reader), *words.sentences(self._reader)]
        return with_warnings(circuit_words.warnings(self._reader), texts)
