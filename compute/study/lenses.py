"""The lenses that a study declares: those that are loaded from a file, and those that the study fits."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compute.inputs.remote import is_url
from compute.lens.files import load_lens
from compute.lens.fitting.plan import SHIPPED_TEXT, FitPlan, plan_fit, read_calibration
from compute.lens.lens import Lens
from compute.lens.stored import remote_lens
from compute.model.quantised import dequantising
from compute.model.source import ModelSource
from compute.sae.file import DictionaryFile
from compute.study.inputs import StudyInputs
from compute.study.sections import LensSection
from store.disk.methods import LENS_FIT_VERSION
from store.disk.weights import LensEntry
from store.errors import TwinLensError
from store.hashing import stable_hash
from store.lens_methods import CHAINED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GivenLens:
    """A lens that a study takes from a local file or a download, instead of fitting it."""

    section: LensSection
    model: ModelSource
    path: Path | None
    """The path of the lens's local file, or None if the lens is downloaded."""

    @cached_property
    def lens(self) -> Lens:
        """The lens itself, which is downloaded if need be, loaded, and checked against the model on first use."""
        section = self.section
        path = self.path or remote_lens(str(section.source), section.file, section.revision, section.sha256)
        lens = load_lens(path, section.sha256, self.model.n_layers)
        lens.check_fits(self.model)
        if not dequantising(self.model).items() <= lens.provenance.items() and lens.fitted_on(self.model):
            log.warning(
                "Lens %r was fitted on this quantised model, and does not record that its weights were "
                "dequantised. It may be wrong: fit it again.",
                section.name,
            )
        return lens

    @property
    def is_pinned_download(self) -> bool:
        """Whether the lens is a download whose SHA-256 the study states, so that planning need not fetch it."""
        return bool(self.section.sha256) and not self.path

    @property
    def is_at_hand(self) -> bool:
        """Whether using the lens costs no extra download: it is loaded already, or planning will load it anyway."""
        return "lens" in vars(self) or not self.is_pinned_download

    @property
    def key(self) -> str:
        """The SHA-256 of the lens's file."""
        return str(self.section.sha256).lower() if self.is_pinned_download else str(self.lens.sha256)

    def entry(self) -> LensEntry:
        """Describe the lens for the run's manifest: its name, its hash, and where its file can be found again."""
        remote_location = self.section.model_dump(include={"source", "file", "revision"})
        local_copy = {"weights": f"lens-{self.key[:16]}.pt"}
        return {
            "name": self.section.name,
            "sha256": self.key,
            **(local_copy if self.path else remote_location),
        }


@dataclass(frozen=True)
class FittedLens:
    """A lens that the study fits itself, with the prompts and settings of that fit."""

    section: LensSection
    plan: FitPlan

    @property
    def key(self) -> str:
        """A hash of the fit's method, tokenised prompts and settings."""
        return stable_hash(self.plan.method, self._fitted_on)

    @property
    def _fitted_on(self) -> str:
        return stable_hash(self.plan.prompts, self.plan.target_layer, self.plan.skip_first, self.plan.bos)

    def entry(self) -> LensEntry:
        """Describe the lens for the run's manifest: its name, the fit's settings, and the name of
        its file in the store.
        """
        plan = self.plan
        settings = {
            name: getattr(plan, name) for name in ("target_layer", "skip_first", "bos", "dtype", "method")
        }
        # A fit can take days, so the file's name is defined by what was fitted, and by nothing else in the study.
        fitted = stable_hash(self._fitted_on, plan.source.identity, plan.dtype, *dequantising(plan.source))[
            :16
        ]
        return {
            "name": self.section.name,
            "fit": settings | {"max_tokens": max(map(len, plan.prompts))},
            "weights": f"lens-{fitted}{'-chained' if plan.method == CHAINED else ''}-v{LENS_FIT_VERSION}.pt",
        }


def given_lens(inputs: StudyInputs, section: LensSection) -> GivenLens:
    """Locate the file of a `[[lens]]` section that has a `source`, without loading or downloading it."""
    remote = is_url(str(section.source)) or section.file is not None
    return GivenLens(section, inputs.source, None if remote else inputs.input_file(str(section.source)))


def fitted_lens(inputs: StudyInputs, section: LensSection) -> FittedLens:
    """Plan the fit of a `[[lens]]` section that has no `source`, without running it."""
    return FittedLens(section, _plan(inputs, section))


def bos_of_lenses(
    source: ModelSource, lenses: Mapping[str, GivenLens], dictionaries: Mapping[int, DictionaryFile]
) -> bool | None:
    """Return the BOS setting that these lenses were fitted with, or None if the tokenizer's default already suits them.

    It is also None if the tokenizer has no BOS token. It raises an error if a lens needs the other setting while
    another lens or a dictionary needs the default.
    """
    if not source.adds_bos(True):
        return None
    usual = source.adds_bos(None)
    stated = {f"the lens {name}": given.lens.fitted_with_bos(source) for name, given in lenses.items()}
    if not (unusual := [name for name, bos in stated.items() if bos != usual]):
        return None
    stated |= {f"the dictionary for layer {n}": file.provenance["bos"] for n, file in dictionaries.items()}
    if others := [name for name, bos in stated.items() if bos == usual]:
        with_one, without = (others[0], unusual[0]) if usual else (unusual[0], others[0])
        raise TwinLensError(
            f"A study's prompts all begin with a BOS, or none does, but {with_one} was made with one and {without} "
            "without. Give each a study of its own, or choose with bos = true or bos = false in [model]."
        )
    return not usual


def _plan(inputs: StudyInputs, section: LensSection) -> FitPlan:
    """Read the prompts that a `[[lens]]` section is to be fitted on, and plan the fit."""
    source, model = inputs.source, inputs.study.model
    file = inputs.input_file(section.prompts, section.sha256) if section.prompts else SHIPPED_TEXT
    prompts = read_calibration(file)
    long_enough = [
        prompt
        for prompt in prompts
        if len(source.encode_target(prompt) if isinstance(prompt, str) else prompt) >= section.min_tokens
    ]
    if len(long_enough) < (section.n_prompts or 1):
        raise TwinLensError(
            f"Lens {section.name!r} needs {section.n_prompts or 1} prompts of at least {section.min_tokens} "
            f"tokens, and {section.prompts or 'the shipped text'} has {len(long_enough)}. Add prompts, or "
            "lower n_prompts or min_tokens."
        )
    settings = section.target_layer, section.skip_first, section.max_tokens, source.adds_bos(inputs.bos)
    plan = plan_fit(source, long_enough[: section.n_prompts], *settings, model.dtype, section.method)
    if plan.too_short:
        log.warning(
            "Lens %r leaves out %d of its prompts, which have fewer than %d tokens.",
            section.name,
            len(plan.too_short),
            section.skip_first + 2,
        )
    return plan
