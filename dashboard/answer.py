"""The base class of what a session's methods return: a result's rows, its sentences and its chart."""

from abc import ABC, abstractmethod
from base64 import b64encode
from html import escape
from typing import Any, ClassVar

import polars as pl

from dashboard.figures.figure import Figure, with_visible_spaces
from dashboard.figures.images import image, with_marks_in_the_font
from store.errors import TwinLensError
from store.findings import claims as words
from store.findings.methods import methods_paragraph
from store.jobs.task_request import TaskRequest
from store.query.catalog import live_views, relations
from store.query.reader import Reader


def with_warnings(warnings: list[str], sentences: list[str]) -> str:
    """Join a result's warnings and sentences into one text. The warnings come first, since they can undo the rest."""
    return "\n".join([*(f"Warning: {text}" for text in warnings), " ".join(sentences)])


class Answer(ABC):
    """The result of one request from Python. A notebook shows its sentences and its chart, and `str` gives the
    sentences.
    """

    request: ClassVar[type[TaskRequest]]
    """The kind of request that this class answers. Each experiment's `answer.py` has a subclass that sets it."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @abstractmethod
    def chart(self) -> Any: ...

    @property
    def claims(self) -> pl.DataFrame:
        """This result's rows of the view `claims`, the best graded first, with each one's effect,
        interval and grade.
        """
        return self._reader.query(f"FROM claims {words.BEST_FIRST}")

    @property
    def methods(self) -> list[str]:
        """A paragraph for a paper's methods section on each of `claims`, in the same order."""
        return [methods_paragraph(self._reader, claim) for claim in words.details(self._reader)]

    def view(self, name: str) -> pl.DataFrame:
        """Return this result's rows of any other view, such as `patch_edges`, `patch_grades` or `screen_features`."""
        if name not in relations() or name in live_views():
            raise TwinLensError(
                f"There is no view {name!r:.60} of one result. The views' reference lists them."
            )
        return self._reader.query(f"FROM {name}")

    def _drawn(self, figure: Figure, **parameters: Any) -> Any:
        """Return a figure's chart for this result, or None if the figure has no rows or no chart."""
        rows = self._reader.query(figure.sql, parameters)
        if not (figure.chart and len(rows)):
            return None
        return figure.chart(with_marks_in_the_font(with_visible_spaces(rows)))

    def _repr_html_(self) -> str:
        encoded = b64encode(image(self.chart(), "svg")).decode()
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in repr(self).split("\n"))
        return f'{paragraphs}<img alt="Its chart" src="data:image/svg+xml;base64,{encoded}">'
