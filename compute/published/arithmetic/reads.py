"""Converting a folder of saved lens reads, all made through one lens, into rows of our lens tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import polars as pl

from compute.experiments.lens.rows import Read, Row, exact_rows, grid_rows, top_rows
from compute.lens.items.spellings import normalised
from compute.progress import Progress
from compute.published.arithmetic.formats import Capture, Continuation, LocalCapture, Subject, Submitted
from compute.published.records import place, read_document
from store.errors import TwinLensError
from store.model_names import same_model
from store.tables.schema import tables

_ENDINGS = ("_space.json", "_nospace.json", "_as_given.json")


@dataclass(frozen=True)
class Reading:
    """One saved lens read after parsing.

    Its rows are held as data frames, since a study's would take gigabytes as dicts.
    """

    where: str
    read: Read
    subject: Submitted
    ids: list[int]
    tokens: list[str | None]
    position: int
    lens: Row
    """The row of the table `lenses` that describes the lens of this read."""
    model: str | None
    rows: dict[str, pl.DataFrame]
    continuation: Continuation | None


def record_files(folder: Path) -> list[Path]:
    """List a folder's JSON files whose names end in an item's variant, as those of captures and continuations do."""
    return sorted(path for path in folder.glob("[!.]*.json") if path.name.endswith(_ENDINGS))


def read_folder(folder: Path, lens: str, source: str, progress: Progress) -> tuple[list[Reading], list[str]]:
    """Parse a folder's captures.

    Return them, and the names of the files skipped as made in a chat or while sampling.
    """
    readings, auxiliary, paths = [], [], record_files(folder)
    if paths:
        progress.start(f"Reading {lens} ({source})", len(paths))
    for path in paths:
        capture = read_document(path, LocalCapture if source == "local" else Capture)
        if source != "local" and capture.rank_exact is not None:
            raise TwinLensError(
                f"{place(path)} is a local read, where hosted ones are expected. Import the folder that holds "
                "v2_box, with its layout as published."
            )
        if capture.is_auxiliary:
            auxiliary.append(path.name)
        else:
            readings.append(_reading(place(path), capture, Read(lens, source, *capture.subject.key)))
        progress.advance()
    require_distinct((reading.where, reading.subject) for reading in readings)
    first = (readings[0].model or "") if readings else ""
    require_alike(
        readings, "model or lens", lambda reading: (same_model(reading.model or "", first), reading.lens)
    )
    require_alike(readings, "BOS", lambda reading: reading.subject.bos)
    return readings, auxiliary


def require_distinct(files: Iterable[tuple[str, Subject]]) -> None:
    """Raise an error if two files are about the same variant of the same item."""
    first: dict[tuple[str, str, str], str] = {}
    for where, subject in files:
        if (other := first.setdefault(subject.key, where)) != where:
            raise TwinLensError(f"{other} and {where} are about the same prompt. Move one out of the folder.")


def require_alike(readings: Sequence[Reading], what: str, value: Callable[[Reading], object]) -> None:
    """Raise an error unless `value` is the same for all these reads. `what` names that value in the message."""
    for reading in readings:
        if value(reading) != value(readings[0]):
            raise TwinLensError(
                f"{readings[0].where} and {reading.where} differ in their {what}, so they cannot be scored "
                "together. Import them from separate folders."
            )


def _reading(where: str, capture: Capture, read: Read) -> Reading:
    tokens = capture.prompt_tokens
    lists = {position: token.by_layer() for position, token in tokens.items()}
    rows = {
        "lens_reads": top_rows(read, lists.get(capture.position, [])),
        "lens_grid": [row for position, tops in lists.items() for row in grid_rows(read, position, tops)],
    }
    lens: dict[str, Any] = {"lens": read.lens, "source": read.source, "n_layers": capture.n_layers}
    if len(capture.layers) < capture.n_layers:
        lens["source_layers"] = capture.layers[:-1]
        for row in (*rows["lens_reads"], *rows["lens_grid"]):  # numbered by their place in the lists so far
            row["layer"] = capture.layers[row["layer"]]
    local = capture if isinstance(capture, LocalCapture) else None
    if local:
        rows["lens_exact"] = _exact(local, read)
        lens |= {"source_layers": local.meta.layers_with_jacobian, "sha256": local.meta.lens_sha256}
    return Reading(
        where=where,
        read=read,
        subject=capture.subject,
        ids=capture.ids,
        tokens=[tokens[p].token if p in tokens else None for p in range(len(capture.ids))],
        position=capture.position,
        lens=lens,
        model=None if local else capture.meta.model,  # a local capture names a folder of its machine
        rows={name: cast(pl.DataFrame, pl.from_arrow(tables()[name].conform(r))) for name, r in rows.items()},
        continuation=local.continuations if local else None,
    )


def _exact(capture: LocalCapture, read: Read) -> list[Row]:
    """Build the rows of `lens_exact` from a local capture.

    A concept is skipped if the file has only one best rank for tokens of several spellings, or no ranks at all.
    """
    sought: list[str] = []
    ranked: list[tuple[str, Sequence[int]]] = []
    for concept in capture.rank_exact.concepts():
        token_ranks = [(candidate.text, candidate.ranks) for candidate in concept.ids if candidate.ranks]
        if len(token_ranks) < len(concept.ids):
            if len({normalised(each.text) for each in concept.ids}) > 1 or not concept.min_rank_by_layer:
                continue
            token_ranks = [(concept.ids[0].text, concept.min_rank_by_layer)]
        sought += concept.synonyms
        ranked += token_ranks
    return exact_rows(read, sought, ranked)
