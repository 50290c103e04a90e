"""The result that a session returns for steering."""

from functools import cached_property

import altair as alt
import polars as pl

from dashboard.answer import Answer, with_warnings
from dashboard.experiments.steering import figures as steering
from store.experiments.steering import sentences as steering_words
from store.experiments.steering.request import Steer
from store.findings import claims as words


class SteeredTexts(Answer):
    """The result of steering the model by adding a direction at several strengths, or by ablating it."""

    request = Steer

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every generated text with its success, loss and repetition, as rows of `steering_texts`."""
        return self._reader.query(
            "FROM steering_texts ORDER BY prompt, condition DESC, control_index, strength, sample"
        )

    @cached_property
    def summary(self) -> pl.DataFrame:
        """The mean success and loss of each direction at each strength, as rows of `steering_summary`."""
        return self._reader.query("FROM steering_summary ORDER BY condition DESC, control_index, strength")

    def chart(self) -> alt.LayerChart:
        """Chart success by strength, over a band for the controls, or an ablation's success beside that of its
        controls. If success was not judged, chart the loss.
        """
        figure = steering.ABLATION if self.claims["mode"][0] == "ablate" else steering.CURVES
        return self._drawn(figure, steer=self.rows["steer"][0]).properties(width=480)

    def __repr__(self) -> str:
        texts = [*words.sentences(self._reader), *steering_words.sentences(self._reader)]
        return with_warnings(steering_words.warnings(self._reader), texts)
