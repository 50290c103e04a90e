"""The writers, readers and edges of a model, with their names and numbers."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from compute.model.language_model import LanguageModel
from compute.model.places import Place, has, module_at, norm_after, weight_at, width_at
from store.edge_names import EMBEDDING, LOGITS, Edge, head_name, mlp_name
from store.errors import TwinLensError


class Writers(NamedTuple):
    """The writers whose outputs are found at one place: the embedding, a layer's heads, or its MLP."""

    place: Place
    numbers: range


@dataclass(frozen=True)
class Readers:
    """The readers that one module serves: the heads of an attention projection, an MLP, or the logits."""

    stream: Place
    """Where they take the residual stream in, before their norm."""
    place: Place
    """Where a cut changes the forward pass. For heads it is the projection's result, and else `stream`."""
    names: tuple[str, ...]
    """Their names, in the order of the projection's columns."""
    n_writers: int
    """They read the writers that have a number below this."""
    first_edge: int

    @property
    def edges(self) -> slice:
        """The numbers of the edges into these readers, which run through the writers for each reader in turn."""
        return slice(self.first_edge, self.first_edge + len(self.names) * self.n_writers)


class EdgeGraph:
    """The edges of one model, numbered in the order in which a forward pass reaches their readers.

    A set of edges is a mask, bool [n_edges]. Heads that share keys and values share those two readers, which are named
    after the first such head.
    """

    def __init__(self, lm: LanguageModel) -> None:
        """`lm` may be a shell without weights. It is an error if its blocks are not sums of heads and an MLP."""
        self.model_name, config = lm.source.name, lm.source.config
        self.n_heads: int = getattr(config, "num_attention_heads", 0)
        n_keys = getattr(config, "num_key_value_heads", None) or self.n_heads
        self.heads_per_key = self.n_heads // max(n_keys, 1)
        """The number of heads that share one key and one value."""
        self.writers: list[Writers] = []
        self.readers: list[Readers] = []
        self.writer_names: list[str] = []
        self.n_edges = 0
        self._add_writers(Place(-1), [EMBEDDING])
        for layer in range(lm.n_layers):
            self._add_layer(lm, layer)
        last = Place(lm.n_layers - 1)
        self._add_readers(last, last, [LOGITS], len(self.writer_names))
        self._writer_numbers = {name: number for number, name in enumerate(self.writer_names)}
        self._reader_places = {
            name: (readers, index) for readers in self.readers for index, name in enumerate(readers.names)
        }

    @property
    def places(self) -> list[Place]:
        """The places of all writers, and those at which the readers take the stream in."""
        return list(
            dict.fromkeys([*(each.place for each in self.writers), *(each.stream for each in self.readers)])
        )

    def refusal(self, cause: str) -> TwinLensError:
        """Build the error for a model whose edges cannot be cut."""
        return TwinLensError(
            f"The edges of {self.model_name} cannot be cut: {cause}. Test or patch its heads instead, or use a model "
            "of the families GPT-2, GPT-NeoX, Llama, Qwen2 or Qwen3."
        )

    def number(self, writer: str, reader: str) -> int:
        """Return an edge's number. Any head that shares a key or a value may stand for that reader."""
        if writer not in self._writer_numbers:
            raise TwinLensError(
                f"{self.model_name} has no writer {writer!r:.60}. Give {EMBEDDING}, a head from 0.0 to "
                f"{self.writer_names[-2]}, or an MLP from mlp0 to {self.writer_names[-1]}."
            )
        if (found := self._reader_places.get(self._first_of_its_group(reader))) is None:
            raise TwinLensError(
                f"{self.model_name} has no reader {reader!r:.60}. Give a head's q, k or v, from 0.0.q to "
                f"{self.writer_names[-2]}.v, an MLP from mlp0 to {self.writer_names[-1]}, or {LOGITS}."
            )
        readers, index = found
        if self._writer_numbers[writer] >= readers.n_writers:
            raise TwinLensError(
                f"There is no edge from {writer} to {reader}, which reads the residual stream before {writer} has "
                "written to it. Give the earlier part first."
            )
        return readers.first_edge + index * readers.n_writers + self._writer_numbers[writer]

    def readers_of(self, number: int) -> Readers:
        """Return the group of readers that the edge with this number leads into."""
        return self.readers[bisect_right(self.readers, number, key=lambda readers: readers.first_edge) - 1]

    def named(self, number: int) -> Edge:
        """Return the names of an edge's writer and its reader."""
        readers = self.readers_of(number)
        index, writer = divmod(number - readers.first_edge, readers.n_writers)
        return self.writer_names[writer], readers.names[index]

    def mask(self, numbers: Iterable[int]) -> Tensor:
        """Return the set of the edges that have these numbers."""
        indices = torch.tensor(list(numbers), dtype=torch.long)
        return torch.zeros(self.n_edges, dtype=torch.bool).index_fill_(0, indices, True)

    def writer_layers(self) -> Tensor:
        """Return the layer of each edge's writer, as [n_edges]. The embedding's is -1."""
        layers = torch.tensor([each.place.layer for each in self.writers for _ in each.numbers])
        return torch.cat([layers[: each.n_writers].repeat(len(each.names)) for each in self.readers])

    def _first_of_its_group(self, reader: str) -> str:
        head, _, side = reader.rpartition(".")
        if side not in ("k", "v") or head not in self._writer_numbers or "." not in head:
            return reader
        layer, index = map(int, head.split("."))
        return f"{head_name(layer, index - index % self.heads_per_key)}.{side}"

    def _add_layer(self, lm: LanguageModel, layer: int) -> None:
        lacks = {
            "head": "no attention heads",
            "attn_norm_in": "no norm before its attention",
            "mlp_norm_in": "no MLP with a norm of its own before it",
        }
        for site, words in lacks.items():
            if not has(lm, Place(layer, site)):
                raise self.refusal(f"layer {layer} has {words}")
        if norm_after(lm, layer, "attn"):
            raise self.refusal(
                f"layer {layer} normalises the sum of its heads, so no head has an output of its own"
            )
        n_before = len(self.writer_names)
        for place, names in self._projections(lm, layer).items():
            self._add_readers(Place(layer, "attn_norm_in"), place, names, n_before)
        self._add_writers(Place(layer, "head"), [head_name(layer, head) for head in range(self.n_heads)])
        is_parallel = getattr(lm.blocks[layer], "use_parallel_residual", False)
        mlp_input = Place(layer, "mlp_norm_in")
        self._add_readers(
            mlp_input, mlp_input, [mlp_name(layer)], n_before if is_parallel else len(self.writer_names)
        )
        self._add_writers(Place(layer, "mlp_added"), [mlp_name(layer)])

    def _projections(self, lm: LanguageModel, layer: int) -> dict[Place, list[str]]:
        """Return the places of a layer's attention projections, each with the readers of its columns in order."""
        step = {"q": 1, "k": self.heads_per_key, "v": self.heads_per_key}
        q, k, v = (
            [f"{head_name(layer, head)}.{side}" for head in range(0, self.n_heads, step[side])]
            for side in "qkv"
        )
        joint, output = Place(layer, "qkv"), Place(layer, "head")
        if not has(lm, joint):
            projections = {Place(layer, "q"): q, Place(layer, "k"): k, Place(layer, "v"): v}
        elif any(name.endswith("query_key_value") for name, _ in lm.blocks[layer].named_modules()):
            projections = {joint: [name for of_head in zip(q, k, v, strict=False) for name in of_head]}
        else:
            projections = {joint: q + k + v}
        for place in (*projections, output):
            if not has(lm, place) or type(module_at(lm, place)) not in (nn.Linear, Conv1D):
                raise self.refusal(
                    f"the attention of layer {layer} is not made of plain, unquantised projections"
                )
        head_width = width_at(lm, output) // self.n_heads
        if any(
            weight_at(lm, place).shape[1] != head_width * len(names) for place, names in projections.items()
        ):
            raise self.refusal(
                f"the projections of layer {layer} give more than each head's query, key and value"
            )
        return projections

    def _add_writers(self, place: Place, names: list[str]) -> None:
        first = len(self.writer_names)
        self.writers.append(Writers(place, range(first, first + len(names))))
        self.writer_names += names

    def _add_readers(self, stream: Place, place: Place, names: list[str], n_writers: int) -> None:
        self.readers.append(Readers(stream, place, tuple(names), n_writers, self.n_edges))
        self.n_edges += len(names) * n_writers
