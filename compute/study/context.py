"""What a unit of work is given: the loaded model, the engine, the dictionaries, and the run's finished rows."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from compute.chunks import chunks
from compute.lens.files import load_lens
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.lens import Lens
from compute.lens.stored import refit, stored_lens
from compute.model.capture import BATCH_TOKENS, Values, capture_at, sink_mask
from compute.model.chat import template_positions
from compute.model.engine import Engine
from compute.model.language_model import LanguageModel
from compute.model.memory import TensorCache
from compute.model.places import Place
from compute.model.saved_passes import saved_passes, saving_passes
from compute.model.source import Ids
from compute.model.torch_state import tf32_is_asked_for
from compute.progress import SILENT, Progress
from compute.sae.dictionary import Codes, Dictionary
from compute.sae.file import LoadedOnUse
from compute.sae.sites import Placement
from compute.study.first_use import Fitting, LensesMadeOnUse
from compute.study.lenses import GivenLens
from compute.study.prepared import PreparedStudy
from store.disk.runs import Run
from store.disk.weights import can_be_fitted_again, weights_file
from store.errors import TwinLensError
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Reading:
    """One prompt's activations at one layer, and the SAE features that the layer's dictionary finds in them."""

    residual: Tensor
    """The dictionary's input [tokens, d_model]: the residual stream, or the activation at the dictionary's own site."""
    codes: Codes
    """The sparse feature activations at every token, including the masked tokens."""
    sink: Tensor
    """A mask [tokens] of the attention sinks."""
    masked_sinks: Tensor
    """A mask [tokens] of the attention sinks whose features are ignored: all, or none if the study
    does not mask sinks.
    """
    template: Tensor
    """A mask [tokens] of the chat template's tokens. They can be edited, but are never pooled over
    or chosen as a peak.
    """
    transcoded: Tensor | None = None
    """The MLP's output if the dictionary is a transcoder of that MLP, and else None."""

    @property
    def output(self) -> Tensor:
        """The activation that the dictionary reconstructs: the MLP's output for a transcoder, and
        else its own input.
        """
        return self.residual if self.transcoded is None else self.transcoded

    @property
    def tensors(self) -> list[Tensor]:
        """The large tensors that the reading holds, by which the cache of readings measures its size."""
        return [self.residual, self.output, *self.codes]

    @property
    def masked(self) -> Tensor:
        """A mask [tokens] of the tokens that pooling leaves out: masked attention sinks and the
        chat template's tokens.
        """
        return self.masked_sinks | self.template

    @property
    def final(self) -> int:
        """The position of the last token that the user wrote, before any closing tokens of the chat template."""
        return int((~self.template).nonzero()[-1])

    @cached_property
    def unmasked(self) -> Codes:
        """The feature activations, on the CPU, at all tokens but masked attention sinks and the
        chat template's tokens.
        """
        return self._without(self.masked)

    @cached_property
    def outside_sinks(self) -> Codes:
        """The feature activations, on the CPU, at all tokens but masked attention sinks. Template
        tokens are included.
        """
        return self._without(self.masked_sinks)

    def _without(self, tokens: Tensor) -> Codes:
        keep = ~tokens[self.codes.token]
        return Codes(*(part[keep].cpu() for part in self.codes))

    def at(self, position: int) -> dict[int, float]:
        """Return the activation of each feature that fires at a token. At a masked attention sink, none does."""
        token, feature, value = self.outside_sinks
        return dict(zip(feature[token == position].tolist(), value[token == position].tolist(), strict=True))

    def peak(self, *features: int) -> int | None:
        """Return the first unmasked position at which these features' activations have their
        largest sum, or None if none fires.
        """
        token, feature, value = self.unmasked
        is_wanted = torch.isin(feature, torch.tensor(features))
        return int(torch.bincount(token[is_wanted], value[is_wanted]).argmax()) if is_wanted.any() else None


class UnitContext:
    """What a unit of work runs with: the prepared study, its model, dictionaries and lenses, and a reader of the run.

    Weights are loaded when they are first needed, so a run that has nothing left to do loads none.
    """

    def __init__(self, prepared: PreparedStudy, reader: Reader, progress: Progress = SILENT) -> None:
        self.prepared = prepared
        self.study = prepared.study
        self.reader = reader
        self.progress = progress
        self._readings = TensorCache(
            lambda prompts: dict(zip(prompts, self.readings(prompts), strict=True)),
            lambda read: (
                t for by_layer in read.values() for each in by_layer.values() for t in each.tensors
            ),
        )
        self._read_together: dict[Ids, tuple[Ids, ...]] = {}
        self._remembered: dict[Hashable, Any] = {}
        self.fitting: Fitting = lambda: nullcontext(self.progress)
        """Surrounds the fit of a lens that is made on first use. A worker replaces it, to stop its job's clock."""
        self.job_rows: Reader | None = None
        """While a live job runs, a reader of the rows that its earlier units have given, which are not stored yet."""

    @property
    def earlier_rows(self) -> Reader:
        """A reader of the rows that earlier stages have given: the live job's own if one is
        running, and else the run's.
        """
        return self.job_rows or self.reader

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return a small value that several units need, calling `make` only the first time that this key is asked for.

        `make` may run the model only without edits: a resumed unit finds its saved edited passes by counting them.
        """
        if key not in self._remembered:
            saved = saved_passes()
            n_before, value = saved.n_edited_passes, make()
            if saved.n_edited_passes != n_before:
                raise ValueError("what is remembered between units must not run edited passes")
            self._remembered[key] = value
        return self._remembered[key]

    @cached_property
    def lm(self) -> LanguageModel:
        return LanguageModel.load(self.prepared.source, self.study.model.dtype, self.study.model.device)

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.lm)

    @cached_property
    def dictionaries(self) -> Mapping[int, Dictionary]:
        return LoadedOnUse(self.prepared.dictionaries, self.lm.device)

    @property
    def jacobians(self) -> Jacobians:
        """The object that computes the model's Jacobians for a lens fit. On a cluster's driver, the
        actors compute them.
        """
        return Jacobians(self.lm)

    @property
    def run(self) -> Run:
        return Run(self.reader.root, str(self.reader.run))

    @cached_property
    def lenses(self) -> dict[str, Lens]:
        """The study's lenses by name, once their stage has run. A fitted lens is loaded from its
        file, as any later use is.
        """
        hashes = dict(self.reader.query("SELECT lens, sha256 FROM lenses").rows())
        return {
            name: declared.lens
            if isinstance(declared, GivenLens)
            else load_lens(weights_file(self.run, declared.entry()), hashes[name])
            for name, declared in self.prepared.lenses.items()
        }

    def lens_named(self, name: str) -> Lens | None:
        """Return the lens of this name: from the study's own file, from the run's store, or fitted now if the
        store lacks it. For the logit lens, return None.
        """
        if name == LOGIT_LENS:
            return None
        if isinstance(declared := self.prepared.lenses.get(name), GivenLens):
            return declared.lens
        if can_be_fitted_again(self.run, name):
            log.warning(
                "The lens %s is not in this store, so it is fitted again, once, from its stored text.", name
            )
            with self.fitting() as progress, saving_passes(None):
                return refit(self.lm, self.run, name, progress)
        return self.made_on_use.get(name, self.lm, self.fitting) or stored_lens(self.run, name)

    @cached_property
    def made_on_use(self) -> LensesMadeOnUse:
        return LensesMadeOnUse(self.prepared, self.run)

    def dictionary_id(self, layer: int) -> str:
        return self.prepared.dictionaries[layer].id

    def placement(self, layer: int) -> Placement:
        """Return the places that a layer's dictionary reads and writes. Without a dictionary, both
        are the layer's output.
        """
        file = self.prepared.dictionaries.get(layer)
        return file.placement if file else Placement.at(layer)

    def captured(self, sequences: Sequence[Ids], layers: Sequence[int]) -> Iterator[Values]:
        """Yield each sequence's activations where these layers' dictionaries read and write, and at
        the layers' outputs.

        The outputs are needed to detect attention sinks.
        """
        places = dict.fromkeys(place for layer in layers for place in (*self.placement(layer), Place(layer)))
        return capture_at(self.lm, sequences, list(places))

    def readings(
        self, sequences: Sequence[Ids], layers: Sequence[int] | None = None
    ) -> Iterator[dict[int, Reading]]:
        """Encode each sequence with these layers' dictionaries, by default all, and yield its
        `Reading` at each layer.
        """
        layers = list(self.dictionaries) if layers is None else layers
        for ids, values in zip(sequences, self.captured(sequences, layers), strict=True):
            yield {layer: self._reading(ids, layer, values) for layer in layers}

    def _reading(self, ids: Ids, layer: int, values: Values) -> Reading:
        placement, residual = self.placement(layer), values[Place(layer)]
        if not residual.isfinite().all():  # it would otherwise pass for a token with no active feature
            raise TwinLensError(f'The residual at layer {layer} is not finite. Use dtype = "float32".')
        sink = sink_mask(ids, residual, self.prepared.source.special_ids)
        template = torch.tensor([p in template_positions(ids) for p in range(len(ids))], device=sink.device)
        h, transcoded = values[placement.reads], values[placement.writes] if placement.transcodes else None
        codes = self.dictionaries[layer].encode(h)
        return Reading(h, codes, sink, sink & self.study.model.mask_sinks, template, transcoded)

    def read(self, ids: Ids) -> dict[int, Reading]:
        """Return a prompt's `Reading` at each layer that has a dictionary, from a cache if it was read lately."""
        return self._readings(self._read_together.get(ids, (ids,)))[ids]

    def forget_readings(self) -> None:
        self._readings.clear()

    def will_read(self, prompts: Iterable[Ids]) -> None:
        """Say that the running unit may `read` these prompts, so that neighbours share a forward pass if it does.

        A prompt is always read with the same others, so its digits do not depend on what is cached.
        """
        distinct = list(dict.fromkeys(prompts))
        for together in chunks(distinct, max(1, BATCH_TOKENS // max(map(len, distinct), default=1))):
            self._read_together |= dict.fromkeys(together, tuple(together))

    @contextmanager
    def one_unit(self, views: tuple[str, ...], unfinished_work: Path) -> Iterator[None]:
        """Run one unit within this block: it may query only these views, and saves its forward
        passes in that folder.
        """
        unrestricted, self.reader = self.reader, replace(self.reader, only_views=views)
        self._between_units()
        try:
            with saving_passes(unfinished_work):
                yield
        finally:
            self.reader = unrestricted
            self._between_units()

    def _between_units(self) -> None:
        self._read_together.clear()
        if "engine" in vars(self):  # asking for it would load the model
            self.engine.between_units()

    def environment(self) -> dict[str, str]:
        """Return the device and the library versions, to record with the rows of a unit that ran the model."""
        device = self.lm.device
        return {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "tf32": str(device.type == "cuda" and tf32_is_asked_for()).lower(),
            **_library_versions(),
        }


@cache
def _library_versions() -> dict[str, str]:
    return {package: version(package) for package in ("twinlens", "torch", "transformers")}
