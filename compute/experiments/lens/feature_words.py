"""Storing the lens words of the SAE features that a study selects or names, and of any other one in a live job."""

from collections.abc import Iterable, Mapping
from functools import partial

from compute.chunks import chunks
from compute.edits.site import Site
from compute.lens.head_key import direction_key
from compute.lens.lens import Lens
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit
from compute.study.context import UnitContext
from compute.study.lens_choice import choose_lens
from compute.study.lens_words import feature_vectors, words_of
from compute.study.prepared import PreparedStudy
from store.experiments.lens.request import FeatureWords
from store.findings.lens_words import N_WORDS
from store.jobs.task_request import task_requests
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

_FEATURES_AT_ONCE = 128


def _rows(
    context: UnitContext, lenses: Mapping[str, Lens | None], layer: int, features: Iterable[int]
) -> Rows:
    rows = []
    for part in chunks(sorted(features), _FEATURES_AT_ONCE):
        vectors = feature_vectors(context, layer, part)
        for name, lens in lenses.items():
            for feature, words in zip(
                part, words_of(context, name, lens, layer, vectors, N_WORDS), strict=True
            ):
                parts = {"inside": words.inside.tolist(), "outside": words.outside.tolist()}
                rows.append(
                    vars(words) | parts | {"feature": feature, "dictionary": context.dictionary_id(layer)}
                )
    return {"feature_words": rows}


def word_rows(context: UnitContext, layer: int, features: Iterable[int]) -> Rows:
    """Find some features' words under the logit lens, and under each of the study's lenses that has their layer."""
    lenses = {name: lens for name, lens in context.lenses.items() if layer in lens.stored}
    return _rows(context, {**lenses, LOGIT_LENS: None}, layer, features)


def _named_features(prepared: PreparedStudy, layer: int) -> list[int]:
    """List the features of a layer that the study's own requests name, such as its tests and steerings."""
    requests = (request for kind in task_requests() for request in prepared.study.requests_of(kind))
    placed = (each for request in requests for each in getattr(request, "placed_features", ()))
    return sorted({feature for at, feature in placed if at == layer})


def _of_study(context: UnitContext, layer: int, named: list[int]) -> Rows:
    selected = context.reader.query("SELECT feature FROM selected_features WHERE layer = ?", [layer])
    return word_rows(context, layer, {*named, *selected["feature"]})


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    named = {layer: _named_features(prepared, layer) for layer in prepared.dictionaries}
    return [
        PlannedUnit(
            (layer, file.id, named[layer], prepared.study.seed, direction_key(prepared.source)),
            partial(_of_study, layer=layer, named=named[layer]),
            needs=("selection",) if prepared.prompts else (),
        )
        for layer, file in prepared.dictionaries.items()
    ]


def _of_one_feature(context: UnitContext, site: Site, request: FeatureWords) -> Rows:
    name = choose_lens(context.prepared, request.lens or LOGIT_LENS, (site.layer, site.layer))
    return _rows(context, {name: context.lens_named(name)}, site.layer, [request.feature])


OF_ONE_FEATURE = PromptExperiment(FeatureWords, rows=_of_one_feature)
STAGE = OF_ONE_FEATURE.stage(
    summary="Rebuild the selected and the named features from a few lens words",
    needs=("lenses",),
    may_need=("selection",),
    reads=("selected_features",),
    plan=_plan,
    priority=73,
)
