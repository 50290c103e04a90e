"""Running the SAEs over a corpus, and storing each feature's activation histogram and top-activating tokens.

Each unit of work covers one part of the corpus. The histogram's bins are fixed in advance, and each part keeps as
many top activations as are shown for the whole, so the store's views can merge the parts exactly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import polars as pl

from compute.model.pieces import pieces
from compute.running.stages import PlannedUnit, Stage
from compute.study.context import UnitContext
from compute.study.passages import Passage
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows

TOKENS_PER_UNIT = 32_768
# The views `corpus_histogram` and `corpus_contexts` rely on these.
BINS_PER_DOUBLING = 4
PEAKS = 8
TOKENS_BEFORE, TOKENS_AFTER = 12, 6


def summarise(codes: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Reduce one layer's (feature, passage, position, activation) rows to a histogram and top activations by feature.

    The top activations are the `PEAKS` highest, with at most one from each passage.
    """
    bin_index = (pl.col("activation").cast(pl.Float64).log(2) * BINS_PER_DOUBLING).floor().cast(pl.Int32)
    bins = codes.group_by("feature", bin=bin_index).agg(n_tokens=pl.len())
    strongest_first = codes.sort("activation", "passage", "position", descending=[True, False, False])
    by_passage = strongest_first.unique(["feature", "passage"], keep="first", maintain_order=True)
    return bins, by_passage.filter(pl.int_range(pl.len()).over("feature") < PEAKS)


def around_peaks(codes: pl.DataFrame, peaks: pl.DataFrame) -> pl.DataFrame:
    """Keep the activations of one layer that lie in the context of a peak of their feature, but not the peak."""
    offset = pl.col("position") - pl.col("peak")
    return (
        codes.join(peaks.select("feature", "passage", peak="position"), on=["feature", "passage"])
        .filter(offset.is_between(-TOKENS_BEFORE, TOKENS_AFTER), offset != 0)
        .drop("peak")
    )


def _run(context: UnitContext, passages: Sequence[Passage]) -> Rows:
    codes = defaultdict(list)
    n_masked = dict.fromkeys(context.dictionaries, 0)
    for passage, readings in zip(passages, context.readings([p.token_ids for p in passages]), strict=True):
        for layer, reading in readings.items():
            position, feature, value = (part.numpy() for part in reading.unmasked)
            frame = pl.DataFrame({"feature": feature, "position": position, "activation": value})
            codes[layer].append(frame.with_columns(passage=passage.passage))
            n_masked[layer] += int(reading.masked.sum())

    first, n_tokens = passages[0].passage, sum(len(passage.token_ids) for passage in passages)
    totals, bins, peaks, neighbours = [], [], [], []
    for layer, masked in n_masked.items():
        names = {"layer": layer, "dictionary": context.dictionary_id(layer)}
        constants = {name: pl.lit(value) for name, value in names.items()}
        counts, places = summarise(of_layer := pl.concat(codes.pop(layer)))
        neighbours.append(around_peaks(of_layer, places).with_columns(**constants))
        totals.append(names | {"first_passage": first, "n_read": n_tokens - masked, "n_masked": masked})
        bins.append(counts.with_columns(**constants, first_passage=first))
        peaks.append(places.with_columns(**constants))
    return {
        "corpus_passages": [
            p._asdict() | {"tokens": pieces(context.prepared.source, p.token_ids)} for p in passages
        ],
        "corpus_totals": totals,
        "corpus_bins": pl.concat(bins),
        "corpus_peaks": pl.concat(peaks),
        "corpus_neighbours": pl.concat(neighbours),
    }


def _parts(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    part: list[Passage] = []
    size = 0
    for passage in passages:
        if part and size + len(passage.token_ids) > TOKENS_PER_UNIT:
            yield part
            part, size = [], 0
        part.append(passage)
        size += len(passage.token_ids)
    if part:
        yield part


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    return [
        PlannedUnit(
            (part, prepared.sae_key),
            partial(_run, passages=part),
            len(part),
        )
        for part in _parts(prepared.corpus if prepared.study.sae else [])
    ]


def _show(prepared: PreparedStudy) -> Iterator[str]:
    passages = prepared.corpus
    yield (
        f"Corpus: {len({p.document for p in passages}):,} documents, read as {len(passages):,} passages of at most "
        f"{prepared.source.max_tokens:,} tokens; {sum(len(p.token_ids) for p in passages):,} tokens in all."
    )


CORPUS = Stage(
    name="corpus",
    summary="Find each feature's strongest contexts in the corpus",
    version=2,
    plan=_plan,
    preview=_show,
    priority=60,
)
