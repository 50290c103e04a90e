"""The things that a claim can edit, and how each edit is computed.

They are SAE features, a direction, a subspace, attention heads and MLP neurons.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from compute.claims.reference import mean_codes, mean_values
from compute.model.memory import sent
from compute.model.places import Place, all_heads, before_residual, projected
from compute.model.source import Ids
from compute.model.writes import Write
from compute.study.context import UnitContext
from store.grading.rules import KEPT_HEADS, RANDOM_NULLS, RANDOM_SUBSPACE, Mode
from store.hashing import stable_hash

Head = tuple[int, int]
"""An attention head, as its layer and its index within that layer."""


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    """The part of a model's activations that a claim edits, together with the mode of the edit, such as ablation.

    An activation (a `value`, [..., width]) contains some amounts of the subject, such as the activations of SAE
    features. The mode changes those amounts, and the change is turned back into a vector that is added to the
    activation. In every method, `place` is where the subject writes, and `value` is the activation at
    `reads(place)`. Results are on the device of `value`.
    """

    context: UnitContext
    mode: Mode = field(default="ablate", kw_only=True)
    coefficient: float | None = field(default=None, kw_only=True)
    means: Mapping[Place, Tensor] | None = field(default=None, kw_only=True)
    """For mean ablation, the subject's mean amounts on the reference text at each place."""

    @property
    @abstractmethod
    def places(self) -> list[Place]:
        """The places in the model at which the edit writes, in the order in which a forward pass reaches them."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """A value that identifies the subject and seeds its controls, so that a study and a session
        draw the same ones.
        """

    @abstractmethod
    def amounts(self, place: Place, value: Tensor) -> Tensor:
        """Return how much of each of the subject's components an activation contains: [..., components]."""

    @abstractmethod
    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        """Return the vector [..., width] that these amounts of the subject contribute to an activation."""

    @abstractmethod
    def strength(self, place: Place, value: Tensor) -> Tensor:
        """Return how strongly the subject is present at each token. The position rule `peak` edits
        the strongest token.
        """

    @abstractmethod
    def mean_amounts(self, passages: tuple[Ids, ...]) -> dict[Place, Tensor]:
        """Return the subject's mean amounts at each of its places, over the non-sink tokens of these passages."""

    @property
    def takes_away(self) -> bool:
        """Whether the edit removes or weakens the subject, so that a falling score, not a rising
        one, supports the claim.
        """
        return self.coefficient is None or self.coefficient < (1 if self.mode == "scale" else 0)

    @property
    def nulls(self) -> tuple[str, ...]:
        """The kinds of random control that the edit must beat, in the order in which they are drawn."""
        return RANDOM_NULLS

    def with_means(self, passages: tuple[Ids, ...]) -> Self:
        """Return the subject with its mean amounts on these passages filled in, if its mode is mean ablation."""
        return replace(self, means=self.mean_amounts(passages)) if self.mode == "mean" else self

    def reads(self, place: Place) -> Place:
        """Return the place whose activation is read to compute the write at `place`. The two differ
        for a transcoder.
        """
        return place

    def controlled_at(self, place: Place) -> Place:
        """Return the place at which random controls are added to match the subject's write at `place`."""
        return place

    def lengths(self, place: Place, delta: Tensor) -> Tensor:
        """Return, for each token of the edit's `delta`, the length of the vector that a matched random control adds."""
        return delta.norm(dim=-1)

    def change(self, present: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Return the change that the edit makes to the amounts that are present.

        Mean ablation and interchange set the amounts to `wanted`. Injection adds the coefficient, scaling
        multiplies by it, and ablation sets the amounts to zero.
        """
        if wanted is not None:
            return sent(wanted, present.device) - present
        coefficient = self.coefficient or 0.0
        return torch.full_like(present, coefficient) if self.mode == "inject" else (coefficient - 1) * present

    def wanted(self, place: Place, value: Tensor, counterfactual: Tensor | None) -> Tensor | None:
        """Return the amounts that an interchange or a mean ablation sets the subject to, or None for any other mode."""
        if counterfactual is not None:
            return self.amounts(place, sent(counterfactual, value.device))
        return self.means[place] if self.means else None

    def delta(self, place: Place, value: Tensor, counterfactual: Tensor | None = None) -> Tensor:
        """Return the vector that the edit adds to an activation.

        For an interchange, `counterfactual` is the counterfactual prompt's activation at the same tokens.
        """
        change = self.change(self.amounts(place, value), self.wanted(place, value, counterfactual))
        return self.vector(place, change, value)

    def writes(
        self, positions: tuple[int, ...], counterfactual: Mapping[Place, Tensor] | None = None
    ) -> list[Write]:
        """Return the edit as one `Write` at these token positions for each of the subject's places."""

        def operation(place: Place, value: Tensor, _: Sequence[int]) -> Tensor:
            return self.delta(place, value, counterfactual[self.reads(place)] if counterfactual else None)

        return [
            Write(place, positions, partial(operation, place), self.reads(place)) for place in self.places
        ]


@dataclass(frozen=True, eq=False)
class Features(Subject):
    """A set of SAE features as the subject of a claim. Its amounts are the features' activations.

    An edit adds multiples of the decoder directions. The SAE's reconstruction never replaces the model's
    activation, so the reconstruction error is preserved.
    """

    layer_features: Sequence[tuple[int, int]]
    """The layer and the index of each feature."""

    @property
    def places(self) -> list[Place]:
        return [
            self.context.placement(layer).writes
            for layer in sorted({layer for layer, _ in self.layer_features})
        ]

    @property
    def identity(self) -> object:
        return [(self.context.dictionary_id(layer), layer, feature) for layer, feature in self.layer_features]

    def reads(self, place: Place) -> Place:
        return self.context.placement(place.layer).reads

    def at(self, place: Place) -> list[int]:
        """Return the indices of the subject's features that belong to the layer of `place`."""
        return [feature for layer, feature in self.layer_features if layer == place.layer]

    def amounts(self, place: Place, value: Tensor) -> Tensor:
        codes = self.context.dictionaries[place.layer].codes_of(value.flatten(0, -2), self.at(place))
        return codes.view(*value.shape[:-1], -1).to(value.device)

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        directions = self.context.dictionaries[place.layer].directions(self.at(place))
        return self._scale(place, value) * (sent(amounts, value.device) @ sent(directions, value.device))

    def wanted(self, place: Place, value: Tensor, counterfactual: Tensor | None) -> Tensor | None:
        """Return the feature activations to set, rescaled for an interchange.

        Some SAEs normalise their input, and the norms of the prompt's and the counterfactual's activations differ.
        """
        codes = super().wanted(place, value, counterfactual)
        if codes is None or counterfactual is None:
            return codes
        return codes * (self._scale(place, sent(counterfactual, value.device)) / self._scale(place, value))

    def strength(self, place: Place, value: Tensor) -> Tensor:
        return self.amounts(place, value).sum(-1)

    def mean_amounts(self, passages: tuple[Ids, ...]) -> dict[Place, Tensor]:
        means = mean_codes(self.context, passages, [self.reads(place) for place in self.places])
        return {place: means[self.reads(place)][self.at(place)] for place in self.places}

    def lengths(self, place: Place, delta: Tensor) -> Tensor:
        """Return the length of `delta` at each token: signed along the decoder direction for one
        feature, else its norm.
        """
        if len(self.layer_features) > 1:
            return super().lengths(place, delta)
        [direction] = self.context.dictionaries[place.layer].directions(self.at(place))
        return delta @ normalize(direction, dim=0).to(delta.device)

    def _scale(self, place: Place, value: Tensor) -> Tensor:
        scale = self.context.dictionaries[place.layer].scale(value.flatten(0, -2))
        return scale.view(*value.shape[:-1], 1).to(value.device)


@dataclass(frozen=True, eq=False)
class Direction(Subject):
    """A direction in activation space as the subject of a claim. Its amount is an activation's projection onto it."""

    unit_vectors: Mapping[Place, Tensor]
    """The direction's unit vector at each place that is edited."""

    @property
    def places(self) -> list[Place]:
        return sorted(self.unit_vectors)

    @property
    def identity(self) -> object:
        # By its signs alone, so that a multiple of it, which rounds otherwise, meets the same controls.
        return stable_hash([(place, self.unit_vectors[place].sign().tolist()) for place in self.places])

    def amounts(self, place: Place, value: Tensor) -> Tensor:
        return self.lengths(place, value)[..., None]

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        return amounts * sent(self.unit_vectors[place], value.device)

    def strength(self, place: Place, value: Tensor) -> Tensor:
        return self.lengths(place, value).abs()

    def mean_amounts(self, passages: tuple[Ids, ...]) -> dict[Place, Tensor]:
        means = mean_values(self.context, passages, self.places)
        return {place: self.amounts(place, mean) for place, mean in means.items()}

    def lengths(self, place: Place, delta: Tensor) -> Tensor:
        return delta @ sent(self.unit_vectors[place], delta.device)


@dataclass(frozen=True, eq=False)
class Subspace(Direction):
    """A subspace as the subject of a claim. Its `unit_vectors` are an orthonormal basis [rank, width] at each place.

    Its amounts are an activation's coordinates in that basis, and so are the signed lengths that controls replay.
    """

    @property
    def rank(self) -> int:
        return len(self.unit_vectors[self.places[0]])

    @property
    def nulls(self) -> tuple[str, ...]:
        """The two kinds of random direction, and then the same edit in random subspaces.

        Any subspace of rank r holds about r / width of an activation, and so of its effect. Lengths that are
        replayed along other directions hold none of it, so a large random subspace would beat those.
        """
        return (*RANDOM_NULLS, RANDOM_SUBSPACE)

    def amounts(self, place: Place, value: Tensor) -> Tensor:
        return self.lengths(place, value)

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        return amounts @ sent(self.unit_vectors[place], value.device)

    def strength(self, place: Place, value: Tensor) -> Tensor:
        return self.amounts(place, value).norm(dim=-1)

    def lengths(self, place: Place, delta: Tensor) -> Tensor:
        return delta @ sent(self.unit_vectors[place], delta.device).T


@dataclass(frozen=True, eq=False)
class ProjectionInputs(Subject):
    """A subject that is a part of the input of an output projection, as attention heads and MLP neurons are.

    Its random controls are added after that projection, with one unsigned length for each token.
    """

    def controlled_at(self, place: Place) -> Place:
        return before_residual(place)

    def lengths(self, place: Place, delta: Tensor) -> Tensor:
        return projected(self.context.lm, place, delta).norm(dim=-1)


@dataclass(frozen=True, eq=False)
class Neurons(ProjectionInputs):
    """A set of MLP neurons as the subject of a claim. Its amounts are their activations."""

    neurons: Sequence[tuple[int, int]]
    """The layer and the index of each neuron."""

    @property
    def places(self) -> list[Place]:
        return [Place(layer, "neuron") for layer in sorted({layer for layer, _ in self.neurons})]

    @property
    def identity(self) -> object:
        return "neurons", sorted(self.neurons)

    def at(self, place: Place) -> list[int]:
        """Return the indices of the subject's neurons that belong to the layer of `place`."""
        return [index for layer, index in self.neurons if layer == place.layer]

    def amounts(self, place: Place, value: Tensor) -> Tensor:
        return value[..., sent(np.array(self.at(place)), value.device)]

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        vector = torch.zeros_like(value)
        vector[..., sent(np.array(self.at(place)), value.device)] = amounts
        return vector

    def strength(self, place: Place, value: Tensor) -> Tensor:
        return self.amounts(place, value).norm(dim=-1)

    def mean_amounts(self, passages: tuple[Ids, ...]) -> dict[Place, Tensor]:
        means = mean_values(self.context, passages, self.places)
        return {place: self.amounts(place, mean) for place, mean in means.items()}


@dataclass(frozen=True, eq=False)
class Heads(ProjectionInputs):
    """A set of attention heads as the subject of a claim.

    Its amounts are the whole input of attention's output projection. An edit changes only the slices of that input
    that belong to these heads.
    """

    heads: Sequence[Head]

    @property
    def places(self) -> list[Place]:
        return head_places(self.heads)

    @property
    def identity(self) -> object:
        return sorted(self.heads)

    def amounts(self, place: Place, value: Tensor) -> Tensor:
        return value

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        return amounts * self.slices([self.heads], place, value)[0]

    def strength(self, place: Place, value: Tensor) -> Tensor:
        return self.vector(place, value, value).norm(dim=-1)

    def mean_amounts(self, passages: tuple[Ids, ...]) -> dict[Place, Tensor]:
        """Return the mean outputs of the heads of every layer, since controls mean-ablate heads in other layers too."""
        return mean_values(self.context, passages, head_places(all_heads(self.context.lm)))

    def slices(self, sets: Sequence[Sequence[Head]], place: Place, value: Tensor) -> Tensor:
        """Return, for each set of heads, a mask of the entries that its edit changes: bool [sets, width]."""
        heads = range(self.context.prepared.source.config.num_attention_heads)
        is_member = torch.tensor([[(place.layer, head) in members for head in heads] for members in sets])
        return sent(is_member.repeat_interleave(value.shape[-1] // len(heads), dim=1), value.device)


@dataclass(frozen=True, eq=False)
class KeptHeads(Heads):
    """A set of attention heads that is left as it is, while all other heads of the model are edited.

    Its effect is measured from the score with every head edited, so a rise supports the claim. Its own `writes` are
    that edit of every head, and a task is active if they change anything.
    """

    @property
    def places(self) -> list[Place]:
        return head_places(all_heads(self.context.lm))

    @property
    def takes_away(self) -> bool:
        return False

    @property
    def nulls(self) -> tuple[str, ...]:
        return (KEPT_HEADS,)

    def vector(self, place: Place, amounts: Tensor, value: Tensor) -> Tensor:
        return amounts

    def slices(self, sets: Sequence[Sequence[Head]], place: Place, value: Tensor) -> Tensor:
        return ~super().slices(sets, place, value)


def head_places(heads: Sequence[Head]) -> list[Place]:
    """Return the place of the attention heads' outputs in each layer that has one of these heads, by rising layer."""
    return [Place(layer, "head") for layer in sorted({layer for layer, _ in heads})]
