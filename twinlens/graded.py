"""What a session's `test` returns."""

from base64 import b64encode
from functools import cached_property
from html import escape

import altair as alt
import polars as pl

from dashboard.figures.figure import with_visible_spaces
from dashboard.figures.hypotheses import BY_TASK
from dashboard.figures.images import image
from store.findings import evidence
from store.findings import hypotheses as words
from store.query.reader import Reader


class GradedTest:
    """One test's result. A notebook shows its sentence and its chart, and `str` gives the sentence."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @cached_property
    def summary(self) -> pl.DataFrame:
        """Its one row of `test_verdicts`: the mean effect, its interval, the p-values, verdict and grade."""
        return self._reader.query("FROM test_verdicts")

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Its rows of `test_effects`: for each task, the reference, the edit and every control."""
        return self._reader.query(
            "FROM test_effects ORDER BY length(task), task, condition DESC, null_kind DESC, control_index"
        )

    def chart(self) -> alt.LayerChart:
        """The effect on each task, and their mean, against the spread of the controls."""
        rows = self._reader.query(BY_TASK.sql, {"test": self.summary["test"].item()})
        assert BY_TASK.chart is not None
        return BY_TASK.chart(with_visible_spaces(rows)).properties(width=480)

    def __repr__(self) -> str:
        said = [*words.sentences(self._reader), words.STANDS_ALONE, *words.warnings(self._reader)]
        if len(screened := self._reader.query(evidence.SCREENED)):
            said.append(f"{evidence.screen_says(screened)} The view live_screen_effects has the rest.")
        return " ".join(said)

    def _repr_html_(self) -> str:
        drawn = b64encode(image(self.chart(), "svg")).decode()
        return (
            f'<p>{escape(repr(self))}</p><img alt="{BY_TASK.title}" src="data:image/svg+xml;base64,{drawn}">'
        )
