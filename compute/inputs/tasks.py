"""Causal tasks: a prompt, and the continuation whose probability an edit may move."""

from dataclasses import dataclass
from pathlib import Path

from compute.inputs.files import shown
from compute.inputs.row import Row
from compute.inputs.table import check_unique, read_table
from store.errors import TwinLensError

MAX_ALTERNATIVES = 4


@dataclass(frozen=True)
class Task:
    id: str
    """As given, or the zero-based record number."""
    prompt: str
    target: str
    concept: str
    alternatives: tuple[str, ...]
    """Other continuations, to be compared with the target."""
    where: str


def read_tasks(path: Path) -> list[Task]:
    """Columns: prompt, target, concept and optionally id and alternative_1 to alternative_4."""
    rows = read_table(path, ("prompt", "target", "concept"))
    tasks = [_task(number, row) for number, row in enumerate(rows)]
    check_unique(rows, "id", [task.id for task in tasks])
    return tasks


def _task(number: int, row: Row) -> Task:
    prompt, target = row.required_words("prompt"), row.required_text("target")
    alternatives = row.several("alternative")
    if len(alternatives) > MAX_ALTERNATIVES:
        raise TwinLensError(
            f"{row.where} has {len(alternatives)} alternatives; the limit is {MAX_ALTERNATIVES}. Delete some."
        )
    if twice := [text for text in alternatives if (target, *alternatives).count(text) > 1]:
        raise TwinLensError(
            f"{row.where}: {shown(twice[0])} stands twice among the target and its alternatives. Delete one."
        )
    return Task(
        row.label("id") or str(number), prompt, target, row.required_label("concept"), alternatives, row.where
    )
