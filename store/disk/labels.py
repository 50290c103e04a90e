"""Labels and notes on disk: one file for each dictionary, outside every run, so that no recomputation touches it.

Each change reads the file and replaces it under a lock, so writers never lose each other's rows.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock
import pyarrow as pa
import pyarrow.parquet as pq

from store.disk.atomic import replacing
from store.disk.runs import Run
from store.errors import TwinLensError
from store.tables.labels import FEATURE_LABELS

MAX_CHARACTERS = {"label": 1_000, "note": 10_000}
NEURONPEDIA = "https://www.neuronpedia.org"

Label = dict[str, Any]
"""A row of `feature_labels`, without `run`."""


def dictionaries_of(run: Run) -> dict[int, Mapping[str, Any]]:
    """The manifest's entry for each of the run's dictionaries, by layer.

    One without a valid id is left out: the id names a file, and an imported manifest must not name a path elsewhere.
    """
    entries = run.manifest().provenance.get("dictionaries", [])
    return {entry["layer"]: entry for entry in entries if re.fullmatch(r"[\w-]{1,64}", entry.get("id") or "")}


def label_files(run: Run) -> list[Path]:
    """The files of labels that exist for the run's dictionaries."""
    files = (_file(run.root, entry["id"]) for entry in dictionaries_of(run).values())
    return [file for file in dict.fromkeys(files) if file.is_file()]


def neuronpedia_page(hosted_as: str, feature: int) -> str:
    """The address of a feature's page on Neuronpedia. `hosted_as` is its model and source, as `gpt2-small/6-res-jb`."""
    return f"{NEURONPEDIA}/{quote(hosted_as)}/{feature}"


def new_row(run: Run, layer: int, feature: int, kind: str, text: str) -> Label:
    """A checked row for a label or a note on a feature of one of the run's dictionaries."""
    return checked_row(dictionaries_of(run), layer, feature, kind, text)


def checked_row(
    dictionaries: Mapping[int, Mapping[str, Any]], layer: int, feature: int, kind: str, text: str
) -> Label:
    """A row for a label or a note, dated now. Refuses a feature that the dictionaries lack, and a text that is too
    long."""
    if not isinstance(layer, Integral) or layer not in dictionaries:
        remedy = (
            f"Choose from {list(dictionaries)}." if dictionaries else "Choose a run that has dictionaries."
        )
        raise TwinLensError(f"The run has no dictionary for layer {layer!r:.40}. {remedy}")
    width = dictionaries[layer].get("width") or 2**31
    if not isinstance(feature, Integral) or not 0 <= feature < width:
        raise TwinLensError(
            f"There is no feature {feature!r:.40} at layer {layer}. Choose from 0 to {width - 1}."
        )
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS[kind] or re.search(r"[\0\ud800-\udfff]", text):
        raise TwinLensError(
            f"A {kind} is a text of up to {MAX_CHARACTERS[kind]:,} characters, and got {text!r:.60}."
        )
    place = {"layer": int(layer), "dictionary": dictionaries[layer]["id"], "feature": int(feature)}
    content = {"kind": kind, "text": text.strip(), "source": None, "link": None}
    return place | content | {"written": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"}


def set_label(run: Run, layer: int, feature: int, text: str, seen: str | None = None) -> None:
    """Set the user's label of a feature. An empty text removes it.

    `seen` is the label that was shown when the user began to type. If someone has changed it since, this refuses.
    """
    new = new_row(run, layer, feature, "label", text)

    def change(rows: list[Label]) -> list[Label]:
        current = next((row["text"] for row in rows if _slot(row) == _slot(new)), "")
        if seen is not None and current not in (seen, new["text"]):
            raise TwinLensError(
                f"The label has meanwhile been changed to {current!r}. Save again to replace that."
            )
        others = [row for row in rows if _slot(row) != _slot(new)]
        return [*others, new] if new["text"] else others

    _rewrite(run.root, new["dictionary"], change)


def add_note(run: Run, layer: int, feature: int, text: str) -> None:
    """Add a note on a feature. A note that is already there is not added twice, so a notebook's cell can be rerun."""
    if not (new := new_row(run, layer, feature, "note", text))["text"]:
        raise TwinLensError("The note is empty. Write what you found.")
    _rewrite(
        run.root,
        new["dictionary"],
        lambda rows: rows if _statement(new) in map(_statement, rows) else [*rows, new],
    )


def remove_note(run: Run, layer: int, feature: int, text: str) -> None:
    note = new_row(run, layer, feature, "note", text)
    _rewrite(
        run.root,
        note["dictionary"],
        lambda rows: [row for row in rows if _statement(row) != _statement(note)],
    )


def add_from_source(root: Path, new: Iterable[Label]) -> None:
    """Store imported labels. They replace the same source's earlier labels of those features, and no one else's."""
    distinct = list({(*_slot(row), row["text"]): row for row in new}.values())
    for dictionary in dict.fromkeys(row["dictionary"] for row in distinct):
        labels = [row for row in distinct if row["dictionary"] == dictionary]

        def change(rows: list[Label], labels: list[Label] = labels) -> list[Label]:
            slots = set(map(_slot, labels))
            return [row for row in rows if _slot(row) not in slots] + labels

        _rewrite(root, dictionary, change)


def read_labels(file: Path) -> list[Label]:
    """The rows in a file of labels. Refuses a file that is damaged, or that has rows of another dictionary."""
    try:
        table = pq.read_table(file)
        if table.schema.equals(FEATURE_LABELS.file_schema) and _are_sound(
            rows := table.to_pylist(), file.stem
        ):
            return rows
    except (pa.ArrowException, OSError):
        pass
    raise TwinLensError(f"{file.parent.name}/{file.name} is not a file of labels. Restore it from a copy.")


def merge_labels(source: Run, run: Run) -> None:
    """Add the labels and notes of a bundle's run, `source`, to the store of `run`.

    Where a feature already has a label there, both are kept, and the new one names the bundle as its source.
    """
    for file in label_files(source):

        def change(rows: list[Label], file: Path = file) -> list[Label]:
            statements, labelled_slots = (
                set(map(_statement, rows)),
                {_slot(row) for row in rows if row["kind"] == "label"},
            )
            new = [row for row in read_labels(file) if _statement(row) not in statements]
            return rows + [
                row | {"source": row["source"] or f"the bundle {run.name}"}
                if _slot(row) in labelled_slots
                else row
                for row in new
            ]

        _rewrite(run.root, file.stem, change)


def _are_sound(rows: list[Label], dictionary: str) -> bool:
    return all(
        row["dictionary"] == dictionary
        and row["kind"] in MAX_CHARACTERS
        and None not in _statement(row)
        and (row["link"] is None or row["link"].startswith(f"{NEURONPEDIA}/"))
        for row in rows
    )


def _slot(row: Label) -> tuple[object, ...]:
    """The feature, kind and source of a row. A new label replaces an old one that has the same."""
    return row["layer"], row["feature"], row["kind"], row["source"]


def _statement(row: Label) -> tuple[object, ...]:
    """The feature, kind and text of a row. Two rows that have the same say the same thing."""
    return row["layer"], row["feature"], row["kind"], row["text"]


def _file(root: Path, dictionary: str) -> Path:
    return root / "labels" / f"{dictionary}.parquet"


def _rewrite(root: Path, dictionary: str, change: Callable[..., list[Label]]) -> None:
    """Replace the rows in a dictionary's file of labels with what `change` makes of them, under a lock."""
    with filelock.FileLock(root / "cache" / "labels" / f"{dictionary}.lock"):
        file = _file(root, dictionary)
        table = FEATURE_LABELS.conform(change(read_labels(file) if file.exists() else []))
        with replacing(file) as scratch:
            pq.write_table(table, scratch, compression="zstd")
