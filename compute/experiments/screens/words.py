"""Storing the lens words of the features that a screen has made claims of."""

from functools import partial

from compute.experiments.lens.feature_words import STAGE as FEATURE_WORDS
from compute.experiments.lens.feature_words import word_rows
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from store.tables.schema import Rows

_WITHOUT_WORDS = """
SELECT features[1] FROM claim_settings WHERE source = 'screen' AND layers[1] = $layer
EXCEPT SELECT feature FROM feature_words WHERE layer = $layer"""


def _rows(context: UnitContext, layer: int) -> Rows:
    return word_rows(context, layer, context.reader.query(_WITHOUT_WORDS, {"layer": layer}).to_series())


WINNER_WORDS = Stage(
    name="winner_words",
    summary="Rebuild the screens' best features from a few lens words",
    version=FEATURE_WORDS.version,
    needs=("screen_winners", FEATURE_WORDS.name),
    plan=lambda prepared: [
        PlannedUnit(layer, partial(_rows, layer=layer)) for layer in prepared.dictionaries
    ],
    priority=74,
)
