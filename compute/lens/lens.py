"""The Jacobian lens: for each source layer, a matrix that maps that layer's residual stream to the target layer's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from compute.model.hashed_file import HashedFile
from compute.model.source import ModelSource
from store.errors import TwinLensError
from store.lens_methods import CHAINED
from store.model_names import public_name, same_model

SETTINGS = ("model_identity", "target_layer", "skip_first", "bos")
"""Lenses must agree on these entries of their provenance before they can be averaged into one."""


@dataclass(frozen=True, eq=False)
class Lens:
    """A Jacobian lens. The matrix for source layer l is J_l = stored[l] / divisor.

    The stored matrices may be in fp16 and memory-mapped, so each is converted to fp32 only when it is used.
    """

    stored: dict[int, Tensor]
    n_prompts: int
    provenance: dict[str, Any] = field(default_factory=dict)
    """What is recorded about the fit, such as model_id, target_layer and skip_first. Other tools may record nothing."""
    divisor: int = 1
    name: str = "lens"
    """The name by which messages refer to the lens, which is its file's name."""
    file: HashedFile | None = None
    """The file that the matrices are memory-mapped from, or None if the lens was not loaded from a file."""

    @property
    def sha256(self) -> str | None:
        return self.file.sha256 if self.file else None

    @property
    def source_layers(self) -> list[int]:
        return sorted(self.stored)

    @property
    def d_model(self) -> int:
        return len(next(iter(self.stored.values())))

    @property
    def target_layer(self) -> int | None:
        return self.provenance.get("target_layer")

    @property
    def is_chained(self) -> bool:
        return self.provenance.get("method") == CHAINED

    @property
    def model_name(self) -> str | None:
        stated = self.provenance.get("model_id")
        return public_name(stated) or None if isinstance(stated, str) else None

    @property
    def effective_target_layer(self) -> int:
        """The lens's target layer. If its file does not record one, this is the layer after the last source layer."""
        return self.target_layer or self.source_layers[-1] + 1

    def matrix(self, layer: int, device: torch.device | str = "cpu") -> Tensor:
        """Return the Jacobian J[out, in] of one source layer, as fp32 [d_model, d_model]."""
        if self.file:  # before the read too, since reading a mapped file that was cut short ends the process
            self.file.check_mapping()
        matrix = self.stored[layer].to(device).float() / self.divisor
        if self.file:
            self.file.check_mapping()
        if not matrix.isfinite().all():
            raise TwinLensError(f"Lens {self.name} is not finite at layer {layer}. Fit it again in float32.")
        return matrix

    def transport(self, residual: Tensor, layer: int) -> Tensor:
        """Map a layer's residuals h [..., d_model] to the target layer, as h·Jᵀ in fp32.

        With no matrix, h is unchanged.
        """
        return residual.float() @ self.matrix(layer, residual.device).T if layer in self.stored else residual

    def check_fits(self, source: ModelSource) -> None:
        """Raise an error if the lens's width or target layer cannot belong to this model. No weights are loaded."""
        if self.d_model != source.d_model:
            raise TwinLensError(
                f"Lens {self.name} is {self.d_model} wide, but the residual stream of {source.name} is "
                f"{source.d_model} wide. Use a lens that was fitted on this model."
            )
        if self.effective_target_layer >= source.n_layers:
            raise TwinLensError(
                f"Lens {self.name} carries residuals to layer {self.effective_target_layer} or later, but "
                f"{source.name} has "
                f"layers 0 to {source.n_layers - 1}. Use a lens that was fitted on this model."
            )

    def fitted_with_bos(self, source: ModelSource) -> bool:
        """Whether the lens was fitted on prompts that begin with a BOS token.

        Other tools' files do not record that. They add a BOS whenever the tokenizer has one, so that is assumed.
        """
        stated, prompts = self.provenance.get("bos"), self.provenance.get("input_ids")
        if isinstance(prompts, list) and prompts:
            return stated is True or source.all_begin_with_bos(prompts)
        return stated if isinstance(stated, bool) else source.adds_bos(True)

    def fitted_on(self, source: ModelSource) -> bool | None:
        """Whether the lens was fitted on exactly this model, judged by hashes, or None if its file records none."""
        identity = self.provenance.get("model_identity")
        return None if identity is None else identity == source.identity


def merge(lenses: Sequence[Lens]) -> Lens:
    """Average lenses, weighted by their numbers of prompts, which gives the lens of all their prompts together."""
    if chained := next((lens for lens in lenses if lens.is_chained), None):
        raise TwinLensError(
            f"Lens {chained.name} is a chained lens, which is a product of means, so an average of such lenses is not "
            "the lens of all their prompts. Fit one on all the prompts together."
        )
    traits = [_traits(lens) for lens in lenses]
    for pair in combinations(lenses, 2):
        _refuse_other_model(*pair)
    for key in ("d_model", "source_layers", *SETTINGS):
        _refuse_difference(key, [(a.name, b[key]) for a, b in zip(lenses, traits, strict=True) if key in b])
    first, total = lenses[0], sum(lens.n_prompts for lens in lenses)
    sums = {layer: torch.zeros(first.d_model, first.d_model) for layer in first.source_layers}
    for lens in lenses:
        for layer, matrix in sums.items():
            matrix.add_(lens.matrix(layer), alpha=lens.n_prompts)
    provenance = _joint_provenance([lens.provenance for lens in lenses])
    if named := next(filter(None, (lens.model_name for lens in lenses)), None):
        provenance["model_id"] = named  # what is true of one part bars the mean from another model too
    return Lens(sums, total, provenance, divisor=total)


def _refuse_other_model(first: Lens, second: Lens) -> None:
    """Raise an error if two lenses record different model names or revisions.

    This is skipped if both record the model's hashes, because folders with different names may hold the same files.
    """
    pair = first, second
    if all("model_identity" in lens.provenance for lens in pair):
        return
    if first.model_name and second.model_name and not same_model(first.model_name, second.model_name):
        _refuse_difference("model", [(lens.name, lens.model_name) for lens in pair])
    revisions = [(lens.name, lens.provenance.get("model_revision")) for lens in pair]
    _refuse_difference("model_revision", [each for each in revisions if each[1] not in (None, "main")])


def _traits(lens: Lens) -> dict[str, Any]:
    return lens.provenance | {"d_model": lens.d_model, "source_layers": lens.source_layers}


def _refuse_difference(key: str, values: list[tuple[str, Any]]) -> None:
    for name, value in values[1:]:
        if value != values[0][1]:
            shown = "the model's files" if key == "model_identity" else f"{key} ({values[0][1]} and {value})"
            raise TwinLensError(
                f"Lenses {values[0][0]} and {name} differ in {shown}. "
                "Merge only lenses of one model that were fitted with the same settings."
            )


def _joint_provenance(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Build a merged lens's provenance: the entries that all parts agree on, with prompts joined and times summed."""
    joint = {key: value for key, value in parts[0].items() if all(p.get(key) == value for p in parts)}
    if all("input_ids" in part for part in parts):
        joint["input_ids"] = [ids for part in parts for ids in part["input_ids"]]
    if all("fit_seconds" in part for part in parts):
        joint["fit_seconds"] = sum(part["fit_seconds"] for part in parts)
    return joint
