"""Reading captured residuals through lenses. The logits are unembed(h·Jᵀ), and only top tokens and ranks are kept.

A cell is one token at one layer, and nearly all of a read's time goes to unembedding cells. So no cell is unembedded
twice: prompts share the cells of a common prefix, and lenses share the layers for which they have no matrix.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compute.chunks import chunks
from compute.lens.lens import Lens
from compute.model.capture import Residuals
from compute.model.language_model import LanguageModel
from compute.model.memory import free_bytes
from compute.model.products import ReusingHead, linear
from store.errors import TwinLensError

GRID_TOP = 8
"""The number of likeliest tokens that are kept for each cell of the grid of layers and positions."""
READOUT_TOP = 64
"""The number of likeliest tokens that are kept for each layer at a query's own position."""
UNEMBED_ROWS = 256
"""A CPU unembeds this many residuals at once, which is enough for the matrix product to run at full speed."""
_CACHED_ROWS = 16
"""A CPU ranks this many rows of logits at once, so that the temporaries stay in its cache."""
_MOST_GPU_ROWS = 4096
_BYTES_PER_LOGIT = 24
"""A logit takes this many bytes on a GPU, with the temporaries that rank it."""
_PRODUCTS_PER_BATCH = 16
"""Residuals are transported for about this many unembedding products at a time, which bounds their memory."""

_LensLayer = tuple[Lens | None, int]
"""A layer and the lens that transports it, or None if it is read as it is."""


class Query(NamedTuple):
    """One prompt to read through a lens: its residuals, the position to read, and the tokens to rank there."""

    residuals: Residuals
    """The prompt's residual stream at each layer, as `capture` returns it."""
    position: int
    """The token position at which the lens is read. A negative one counts from the end."""
    candidates: Sequence[int] = ()
    """The ids of the tokens whose exact ranks are wanted at that position."""
    ids: tuple[int, ...] | None = None
    """The prompt's token ids, given only if the pass had no edit. A prefix that prompts share is then read only once.
    """


class Top(NamedTuple):
    """The ids and probabilities of the likeliest tokens, in descending order on the last axis.

    The probabilities are normalised over the whole vocabulary.
    """

    ids: np.ndarray
    probs: np.ndarray


@dataclass(frozen=True)
class Readout:
    """What a lens reads from one prompt at each layer: its top tokens, and the ranks of the candidate tokens."""

    layers: tuple[int, ...]
    """The layers that were read. One for which the lens has no matrix is read as by the logit lens."""
    top: Top
    """The likeliest tokens at the query's position, of shape [layers, 64]."""
    ranks: np.ndarray
    """Each candidate token's rank [layers, candidates]. It is 1 + the number of larger logits, so ties share a rank."""
    grid: Top | None
    """The likeliest tokens at every position, of shape [layers, positions, 8], or None if they were not asked for."""


def read(lm: LanguageModel, lens: Lens | None, queries: Sequence[Query], grid: bool = False) -> list[Readout]:
    """Read prompts' residuals through one lens, as `read_all` does. With `grid`, every position is read."""
    return read_all(lm, {"": lens}, queries, range(len(queries)) if grid else ())[""]


@torch.no_grad()
def read_all(
    lm: LanguageModel, lenses: Mapping[str, Lens | None], queries: Sequence[Query], grids: Container[int] = ()
) -> dict[str, list[Readout]]:
    """Read prompts' residuals, all captured at the same layers, through each lens. None is the logit lens.

    The queries whose indices are in `grids` are read at every position too. Products are batched over prompts, layers
    and lenses, so pass many at once. The host waits for the device only when all of the work is queued.
    """
    for lens in filter(None, lenses.values()):
        lens.check_fits(lm.source)
    if not queries:
        return {name: [] for name in lenses}
    _check(lm, queries)
    layers = tuple(sorted(queries[0].residuals))
    lens_layers = {
        name: [(lens if lens and layer in lens.stored else None, layer) for layer in layers]
        for name, lens in lenses.items()
    }
    distinct = list(dict.fromkeys(each for of_lens in lens_layers.values() for each in of_lens))
    tokens, cells_by_query = _cells(queries, grids)
    top, ranks, cells = _read_cells(lm, distinct, queries, tokens)

    def readout(at: list[int], n: int) -> Readout:
        grid = Top(*(part[np.ix_(at, cells_by_query[n])] for part in cells)) if n in grids else None
        own_ranks = ranks[at, n, : len(queries[n].candidates)]
        return Readout(layers, Top(top.ids[at, n], top.probs[at, n]), own_ranks, grid)

    indices = {name: list(map(distinct.index, of_lens)) for name, of_lens in lens_layers.items()}
    return {name: [readout(at, n) for n in range(len(queries))] for name, at in indices.items()}


def exact_ranks(logits: Tensor, candidates: Tensor) -> Tensor:
    """Rank candidate token ids [rows, n] in logits [rows, vocab]. A rank is 1 + the number of larger logits.

    The cost hardly grows with n. A CPU sorts the logits, which numpy does with vector instructions, and finds the
    candidates among them. A GPU finds each logit among the sorted candidates.
    """
    if logits.device.type == "cpu":
        rows = zip(np.sort(logits.numpy()), logits.gather(1, candidates).numpy(), strict=True)
        not_larger = np.stack([row.searchsorted(values, side="right") for row, values in rows])
        return torch.from_numpy(1 + logits.shape[1] - not_larger)
    return _ranks_by_counting(logits, candidates)


def _ranks_by_counting(logits: Tensor, candidates: Tensor) -> Tensor:
    sorted_logits, order = logits.gather(1, candidates).sort()
    beaten = torch.searchsorted(sorted_logits, logits)
    counts = beaten.new_zeros(len(sorted_logits), sorted_logits.shape[1] + 1)
    counts.scatter_add_(1, beaten, beaten.new_ones(1, 1).expand_as(beaten))
    larger = logits.shape[1] - counts.cumsum(1)[:, :-1]
    return torch.empty_like(order).scatter_(1, order, 1 + larger)


def _check(lm: LanguageModel, queries: Sequence[Query]) -> None:
    for query in queries:
        if not -_length(query) <= query.position < _length(query):
            raise TwinLensError(
                f"Position {query.position} is outside a prompt of {_length(query)} tokens. "
                f"Choose from 0 to {_length(query) - 1}."
            )
        if unknown_ids := [i for i in query.candidates if not 0 <= i < lm.vocab_size]:
            raise TwinLensError(
                f"Token id {unknown_ids[0]} cannot be ranked: {lm.source.name} has ids 0 to {lm.vocab_size - 1}."
            )


def _length(query: Query) -> int:
    return len(next(iter(query.residuals.values())))


def _cells(queries: Sequence[Query], grids: Container[int]) -> tuple[list[int], dict[int, list[int]]]:
    """Choose the tokens to unembed: each query's own position, then one token for every other context in a grid.

    Return their indices among all prompts' tokens laid end to end and, for each query that has a grid, which of the
    chosen tokens stands for each of its positions.
    """
    starts = np.cumsum([0, *map(_length, queries)]).tolist()
    positions = [query.position % _length(query) for query in queries]
    tokens = [start + position for start, position in zip(starts, positions, strict=False)]

    def context(n: int, position: int) -> object:
        return ids[: position + 1] if (ids := queries[n].ids) else (None, n, position)

    cell_of_context = {context(n, position): n for n, position in enumerate(positions)}
    cells_by_query: dict[int, list[int]] = {n: [] for n in range(len(queries)) if n in grids}
    for n, cells in cells_by_query.items():
        for position in range(_length(queries[n])):
            cells.append(cell_of_context.setdefault(context(n, position), len(tokens)))
            if cells[-1] == len(tokens):
                tokens.append(starts[n] + position)
        cells[positions[n]] = n  # another query's equal row may round a near tie the other way
    return tokens, cells_by_query


def _read_cells(
    lm: LanguageModel, lens_layers: Sequence[_LensLayer], queries: Sequence[Query], tokens: Sequence[int]
) -> tuple[Top, np.ndarray, Top]:
    """Read the tokens that `_cells` chose. Each array that is returned has `lens_layers` on its first axis.

    The results are the top 64 and the candidates' ranks for each query, and the top 8 for each of `tokens`.
    """
    n, width = len(queries), max(len(query.candidates) for query in queries)
    padded = [[*query.candidates, *[0] * (width - len(query.candidates))] for query in queries]
    candidates, chosen = (lm.send(torch.tensor(each, dtype=torch.long)) for each in (padded, tokens))
    scan, scored, others = _Scan(lm), list[list[Tensor]](), list[list[Tensor]]()
    for batch in chunks(lens_layers, max(1, _PRODUCTS_PER_BATCH * scan.rows // len(tokens))):
        transported = [
            _transport(
                lens, layer, torch.cat([query.residuals[layer] for query in queries]).to(lm.device)[chosen]
            )
            for lens, layer in batch
        ]
        own_rows = torch.cat([rows[:n] for rows in transported])
        scored += scan(own_rows, READOUT_TOP, candidates.repeat(len(batch), 1))
        others += scan(torch.cat([rows[n:] for rows in transported]), GRID_TOP)
    ids, probs, ranks = _on_host(scored, len(lens_layers))
    cells = [ids[..., :GRID_TOP], probs[..., :GRID_TOP]]
    if others:
        cells = [
            np.concatenate(pair, 1) for pair in zip(cells, _on_host(others, len(lens_layers)), strict=True)
        ]
    _require_finite(lm, lens_layers, cells[1])
    return Top(ids, probs), ranks, Top(*cells)


def _transport(lens: Lens | None, layer: int, rows: Tensor) -> Tensor:
    """Compute `Lens.transport` without its check that the matrix is finite, for which the host would wait."""
    if lens is None:
        return rows
    if lens.file:  # reading a mapped file that was cut short ends the process
        lens.file.check_mapping()
    matrix = lens.stored[layer].to(rows.device, non_blocking=True).float()
    return linear(rows.float(), matrix).div_(lens.divisor)


def _require_finite(lm: LanguageModel, lens_layers: Sequence[_LensLayer], probs: np.ndarray) -> None:
    """Raise an error if a lens's file changed while it was read, or if a logit was not finite.

    No logit is larger than nan, which would therefore read as rank 1.
    """
    for (lens, layer), layer_probs in zip(lens_layers, probs, strict=True):
        if lens and lens.file:
            lens.file.check_mapping()
        if not np.isfinite(layer_probs).all():
            if lens:
                lens.matrix(layer)  # it names the lens, if that is at fault
            raise TwinLensError(f"The lens's logits are not finite in {lm.dtype}. Run the model in float32.")


def _on_host(parts: Sequence[Sequence[Tensor]], n_layers: int) -> list[np.ndarray]:
    """Join each column of a scan's parts into an array [n_layers, cells, ...]."""
    columns = zip(*parts, strict=True)
    return [np.stack(np.split(torch.cat(column).cpu().numpy(), n_layers)) for column in columns]


class _Scan:
    """Unembeds residuals in products that suit the device, and keeps only the top tokens and some ranks."""

    def __init__(self, lm: LanguageModel) -> None:
        self._lm, self._head = lm, ReusingHead(lm)
        self.rows, self._ranked_rows = UNEMBED_ROWS, _CACHED_ROWS
        if lm.device.type != "cpu":
            fitting = free_bytes(lm.device) // 4 // (_BYTES_PER_LOGIT * lm.vocab_size)
            self.rows = self._ranked_rows = max(1, min(_MOST_GPU_ROWS, fitting))

    def __call__(self, rows: Tensor, k: int, candidates: Tensor | None = None) -> Iterator[list[Tensor]]:
        """Yield, for consecutive parts of `rows` [n, d_model], the top k ids, their probabilities and any ranks."""
        lm, done = self._lm, 0
        # Equal parts, since a last product of a few rows would still read the whole unembedding.
        for part in rows.tensor_split(-(-len(rows) // self.rows)) if len(rows) else ():
            for logits in self._head(lm.final_norm(part.to(lm.dtype))).split(self._ranked_rows):
                ids = logits.topk(min(k, lm.vocab_size)).indices
                ranks = (
                    [] if candidates is None else [exact_ranks(logits, candidates[done : done + len(ids)])]
                )
                done += len(ids)
                yield [ids, logits.softmax(-1).gather(1, ids), *ranks]
