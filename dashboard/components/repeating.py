"""Asking a claim again: finding the `Repeat` that does so, and making a program or a form's request of it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from duckdb import ConstantExpression

from dashboard import slots
from dashboard.components import forms, live
from dashboard.components.context import current_run, query
from dashboard.components.task_input import as_pasted
from dashboard.slots import Repeat
from store.errors import TwinLensError
from store.findings.claim_kinds import Row
from store.jobs import limits
from store.jobs.files import Attached, file_name
from store.jobs.request import validated
from store.jobs.task_request import TaskRequest
from store.jobs.user_function import UserFunction
from store.query.reader import Reader

R = TypeVar("R", bound=TaskRequest)

DIRECTION_OF_CLAIM = "claim:"
"""With a claim's id after it, this is the key under which a form's URL names that claim's stored direction."""
_GIVEN_DIRECTIONS = "(FROM claim_directions UNION ALL BY NAME FROM live_claim_directions)"


@dataclass(frozen=True)
class StoredDirection:
    """A direction or a subspace that the store holds. Its `repr` is the Python that reads it from there."""

    name: str
    """What the file is called when a form gives the direction."""
    sql: str
    """A query for one row for each layer, in rising order. Its one column lists the vectors at that layer."""

    def __repr__(self) -> str:
        return f"twinlens.open(store).sql({self.sql!r}).to_series().to_list()"

    @property
    def bases(self) -> list[list[list[float]]]:
        """The numbers, as [layers, rank, d_model]. It is empty if the store does not hold them after all."""
        return query(self.sql).to_series().to_list()

    def attached(self) -> Attached:
        return forms.attached_vector(self.name, self.bases)


def direction_in(
    claim: Row, source: str = _GIVEN_DIRECTIONS, where: str | None = None
) -> StoredDirection | None:
    """Return a claim's direction, or None if the store lacks it. By default it is the one that the user gave.

    `source` is SQL for rows with `layer`, `component` and `vector`, and `where` picks the claim's among the run's.
    """
    where = where or f"claim = {ConstantExpression(claim['claim'])}"
    sql = (
        f"SELECT list(vector ORDER BY component) FROM {source} WHERE run = {ConstantExpression(current_run().name)} "
        f"AND {where} AND layer IN ({forms.listed(claim['layers'])}) GROUP BY layer ORDER BY layer"
    )
    direction = StoredDirection(claim["name"], sql)
    return direction if direction.bases else None


def repeat_of(claim: Row) -> Repeat:
    """Return the request that asks a claim again, or raise an error that says why there is none."""
    if repeat := next(filter(None, slots.WAYS_TO_REPEAT(claim)), None):
        return repeat
    raise TwinLensError("This run has no record of a request that would make it.")


def stored_direction(key: str) -> Attached | None:
    """Return the direction of the claim that a key names, if the store holds it."""
    sql = "FROM claim_details WHERE $prefix || claim = $key"
    for claim in query(sql, prefix=DIRECTION_OF_CLAIM, key=key).to_dicts():
        with suppress(TwinLensError):
            if isinstance(direction := repeat_of(claim).keywords.get("direction"), StoredDirection):
                return direction.attached()
    return None


def request_of(claim: Row, kind: type[R]) -> R | None:
    """Return the request of this kind that made a claim: its job's, or the study's section of its name."""
    if claim["live"]:
        job = live.queue().get(current_run(), claim["job"])
        return job.request if job and isinstance(job.request, kind) else None
    for section in current_run().manifest().study.get(kind.kind) or ():
        try:
            request = validated(kind, **section)
        except TwinLensError:  # an earlier TwinLens wrote it
            continue
        if request.label == claim["name"]:
            return request
    return None


def own_keywords(request: TaskRequest) -> dict[str, Any]:
    """Return the fields in which a request differs from the defaults, apart from its main file and its name."""
    fields, left_out = type(request).model_fields, (request.files[0], "columns", "name")
    return {name: value for name, value in request if value != fields[name].default and name not in left_out}


def stored_tasks(sql: str, reader: Reader | None = None, /, **parameters: Any) -> list[dict[str, Any]]:
    """Return the tasks that a query has, as a request takes them. A list of answers is stored as JSON, with no ids."""
    tasks, is_chat = [], bool(current_run().manifest().study.get("model", {}).get("chat"))
    for row in query(
        f"{sql} AND left_out IS NULL ORDER BY length(task), task", reader, **parameters
    ).to_dicts():
        task = {"id": row["task"], "prompt": row["prompt"], "counterfactual": row["counterfactual"]}
        for name in ("target", "foil"):
            is_list = (row[name] or "").startswith('["') and not row.get(f"{name}_ids")
            task[name] = json.loads(row[name]) if is_list else row[name]
        if task["target"] and row["tokens"]:
            target = task["target"] if isinstance(task["target"], str) else task["target"][0]
            task["prompt"] = _as_read(row["prompt"], row["tokens"][-1], target, is_chat)
        tasks.append({name: value for name, value in task.items() if value})
    return tasks


def _as_read(prompt: str, last_token: str, target: str, is_chat: bool) -> str:
    """Cut off any end of a stored prompt that was scored as the start of its target, as a trailing space often is.

    Asked again as they are stored, the two would have it twice.
    """
    if is_chat:
        with suppress(
            ValueError, TypeError, KeyError
        ):  # only JSON can end in the start of the assistant's turn
            *earlier, last = json.loads(prompt)
            if last["role"] == "assistant":
                last["content"] = _without_start_of(target, last["content"], last_token)
                return json.dumps([*earlier, last], ensure_ascii=False)
        return prompt
    return _without_start_of(target, prompt, last_token)


def _without_start_of(target: str, text: str, last_token: str) -> str:
    """Return a text up to its last token, if what follows that is the start of the target."""
    # A token that is a part of a character has no text to look for, and can only be told from a space.
    ends = (target[:n] for n in range(len(target) + 1) if text.endswith(last_token + target[:n]))
    return text.removesuffix(next(ends, " " if target[0] == " " and not last_token[-1:].isspace() else ""))


def python_of(repeat: Repeat) -> str:
    """Write a program that asks a session on the chosen run for the request."""
    kind, run, notes, arguments = repeat.kind, current_run(), list(repeat.notes), [repeat.kind.files[0]]
    for name, value in repeat.keywords.items():
        if isinstance(value, UserFunction):
            notes.append(f"Define the function {value.name}, which the claim was given as {name}.")
        elif name in kind.files and not isinstance(value, StoredDirection):
            notes.append(f"Give {name} what the claim was given: the path of its file, or its data.")
            value = file_name(value)
        arguments.append(f"{name}={value.name if isinstance(value, UserFunction) else repr(value)}")
    return "\n".join(
        [
            "import twinlens",
            "",
            f"{arguments[0]} = [",
            *(f"    {record!r}," for record in repeat.records),
            "]",
            "",
            f"store = {str(run.root)!r}",
            f"session = twinlens.load({run.name!r}, store)",
            *(f"# {note}" for note in notes),
            f"result = session.{kind.session_method}({', '.join(arguments)})",
            "print(result)",
        ]
    )


def form_request(repeat: Repeat) -> tuple[TaskRequest, list[str]]:
    """Return the request as a form would make it, and sentences on how it differs from the claim's.

    If no form can make it, raise an error that says why.
    """
    fields: dict[str, Any] = {repeat.kind.files[0]: as_pasted(repeat.records), **repeat.keywords}
    notes = list(repeat.notes)
    for name, value in repeat.keywords.items():
        if isinstance(value, UserFunction):
            raise TwinLensError(f"Its {name} is the Python function {value.name}, and a page runs no code.")
        if isinstance(value, StoredDirection):
            fields[name] = value.attached()
        elif name in repeat.kind.files and isinstance(value, str):
            notes.append(f"The store does not keep the claim's {name}. Upload it again.")
    if (controls := fields.get("controls", 0)) > limits.MAX_CONTROLS:
        notes.append(f"The claim has {controls:,} controls, and a page takes {limits.MAX_CONTROLS}.")
        fields["controls"] = limits.MAX_CONTROLS
    request = validated(repeat.kind, **fields)
    to_upload = [name for name, file in request.given_files().items() if isinstance(file, str)]
    request.model_copy(update=dict.fromkeys(to_upload)).check()
    return request, notes
