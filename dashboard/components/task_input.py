"""A form's field for tasks, which are pasted or uploaded. The URL holds the pasted text, or a hash of the file."""

import csv
import json
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from io import StringIO
from pathlib import PurePath
from typing import Any

import streamlit as st

from dashboard import slots
from dashboard.components import address, controls, live
from dashboard.components.context import current_run
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.jobs.files import TYPED, Attached, File
from store.jobs.task_request import TaskRequest

_ENDINGS = ["csv", "tsv", "txt", "json", "jsonl", "xlsx"]
_DIRECTION_ENDINGS = ["npy", "npz", "pt", "pth", "safetensors", "gguf"]
_PASTED_TABLE, _PASTED_JSON = "pasted.csv", "pasted.json"


def choose_tasks(label: str, example: str) -> Callable[[], Attached]:
    """Draw the text box and the uploader. Return a function that gives the tasks as a file, and raises unless just
    one is filled.
    """
    text = controls.text(label, "tasks", area=True, placeholder=example)
    file = choose_file("Or a file of them", "file", _ENDINGS)

    def tasks() -> Attached:
        if bool(text.strip()) == bool(file):
            raise TwinLensError("Paste tasks or upload a file of them, and not both.")
        return file or pasted(text)

    return tasks


def pasted(text: str) -> Attached:
    """Pack tasks that were pasted into a form as a file: a table, or JSON."""
    return Attached.of(_PASTED_JSON if text.lstrip().startswith(("[", "{")) else _PASTED_TABLE, text.encode())


def as_pasted(records: Sequence[Mapping[str, Any]]) -> Attached:
    """Write rows as a user would paste them: as a table, or as JSON if a cell is a list or has a line break."""
    cells = (cell for record in records for cell in record.values())
    if any(not isinstance(cell, str) or "\n" in cell or "\r" in cell for cell in cells):
        return pasted(
            "[\n" + ",\n".join(json.dumps(record, ensure_ascii=False) for record in records) + "\n]"
        )
    columns = list(dict.fromkeys(name for record in records for name in record))
    writer = csv.DictWriter(text := StringIO(), columns, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return pasted(text.getvalue())


def choose_file(label: str, key: str, endings: list[str]) -> Attached | None:
    """Draw an uploader. Return its file, or else the earlier job's file whose hash the URL has under `key`."""
    upload = controls.upload(label, key, file_mark, type=endings, max_upload_size=1)
    with st.container(horizontal=True, vertical_alignment="center"):
        if not upload:
            return _earlier_file(key)
    name = PurePath(upload.name.replace("\\", "/"))
    return Attached.of(name.stem[:100] + name.suffix, upload.getvalue())


def choose_direction() -> live.FormFields:
    """Draw the uploader of a direction's file, unless the URL names a direction that the store holds."""
    key = address.get("stored")
    if file := next(filter(None, slots.STORED_DIRECTIONS(key)), None) if key else None:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(escaped(f"The direction is {file.name}, from the store."), width="content")
            drop = address.callback(lambda: address.change({"stored": None}))
            st.button("Upload another", on_click=drop, type="tertiary")
    else:
        if key:
            st.warning("The address names a direction that this run does not hold. Upload one.")
            address.forget("stored")
        file = choose_file("The direction: one vector, or one for each layer", "vectors", _DIRECTION_ENDINGS)

    def fields() -> dict[str, Any]:
        if file is None:
            raise TwinLensError("There is no direction. Upload a file with its vector.")
        return {"direction": file}

    return fields


def choose_reference() -> Callable[[], Attached]:
    """Draw the uploader of a test's own ordinary text. Return a function that gives it, and raises without it."""
    file = choose_file("Ordinary texts, one a line or in a column text", "reference", _ENDINGS)

    def reference() -> Attached:
        if file is None:
            raise TwinLensError("There is no reference text. Upload it, or switch “Own reference text” off.")
        return file

    return reference


def values_of_file(key: str, file: File | None) -> dict[str, str]:
    """Return the URL parameter with which the uploader under `key` would give this file, if a page has given it."""
    return {key: file_mark(file.data)} if isinstance(file, Attached) else {}


def values_of_tasks(file: File) -> dict[str, str]:
    """Return the URL parameters with which the form would give this file of tasks."""
    assert isinstance(file, Attached)
    if file.name in (_PASTED_TABLE, _PASTED_JSON, TYPED):
        return {"tasks": file.data.decode(errors="replace")}
    return {"file": file_mark(file.data)}


def file_mark(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def _earlier_file(key: str) -> Attached | None:
    """Return the uploaded file whose hash is in the URL, from an earlier job that was given it."""
    if (mark := address.get(key)) is None:
        return None
    requests = (job.request for job in live.queue().jobs_of(current_run()))
    files = (
        file for each in requests if isinstance(each, TaskRequest) for file in each.given_files().values()
    )
    file = next(
        (
            attached
            for attached in files
            if isinstance(attached, Attached) and file_mark(attached.data) == mark
        ),
        None,
    )
    if file is None:
        st.warning("The address names a file that no job of this run was given. Upload it again.")
        address.forget(key)
        return None
    st.markdown(escaped(f"The file is {file.name}, as an earlier job was given it."), width="content")
    st.button("Remove it", on_click=address.callback(lambda: address.change({key: None})), type="tertiary")
    return file
