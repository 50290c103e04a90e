"""What is needed to ask a claim again: the request that made it, and the text of a call in Python."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from dashboard.components import live
from dashboard.components.context import current_run, query
from store.errors import TwinLensError
from store.findings.claim_kinds import Row
from store.jobs.files import file_name
from store.jobs.request import validated
from store.jobs.task_request import TaskRequest
from store.jobs.user_function import UserFunction
from store.query.reader import Reader

R = TypeVar("R", bound=TaskRequest)


class Code(str):
    """A piece of Python, which is written into a call as it is."""

    def __repr__(self) -> str:
        return str(self)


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
    fields = type(request).model_fields
    given = {name: value for name, value in request if value != fields[name].default}
    given |= {name: file_name(file) for name, file in request.given_files().items()}
    given |= {name: Code(value.name) for name, value in given.items() if isinstance(value, UserFunction)}
    return {name: value for name, value in given.items() if name not in (request.files[0], "columns", "name")}


def stored_tasks(sql: str, reader: Reader | None = None, /, **parameters: Any) -> list[dict[str, Any]]:
    """Return the tasks that a query has, as a request takes them. A list of answers is stored as JSON, with no ids."""
    tasks = []
    for row in query(
        f"{sql} AND left_out IS NULL ORDER BY length(task), task", reader, **parameters
    ).to_dicts():
        task = {"id": row["task"], "prompt": row["prompt"], "counterfactual": row["counterfactual"]}
        for name in ("target", "foil"):
            is_list = (row[name] or "").startswith('["') and not row.get(f"{name}_ids")
            task[name] = json.loads(row[name]) if is_list else row[name]
        tasks.append({name: value for name, value in task.items() if value})
    return tasks


def python_call(
    kind: type[TaskRequest], records: Sequence[object], keywords: Mapping[str, Any], notes: Sequence[str] = ()
) -> str:
    """Write a program that asks a session on the chosen run for this kind of request, on these records."""
    variable, run = kind.files[0], current_run()
    own = [f"`{name}`" for name, value in keywords.items() if name in kind.files and type(value) is str]
    own += [f"`{name}`" for name in ("metric", "judge") if isinstance(keywords.get(name), Code)]
    if own:
        notes = [*notes, f"The store does not keep {' or '.join(own)}: give what the claim was given."]
    arguments = ", ".join([variable, *(f"{name}={value!r}" for name, value in keywords.items())])
    return "\n".join(
        [
            "import twinlens",
            "",
            f"{variable} = [",
            *(f"    {record!r}," for record in records),
            "]",
            "",
            f"store = {str(run.root)!r}",
            f"session = twinlens.load({run.name!r}, store)",
            *(f"# {note}" for note in notes),
            f"result = session.{kind.session_method}({arguments})",
            "print(result)",
        ]
    )
