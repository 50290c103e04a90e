"""`make references` writes the references from the code, and the notebooks from the tutorials.

A test fails while any is out of date.
"""

import inspect
import json
import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

import twinlens
from compute.running.declared import STEPS
from compute.running.steps import in_order
from compute.study.file import Study
from store.findings.glossary import terms_by_heading
from store.query.catalog import live_views, relations, summary
from store.query.reader import Reader, columns_of
from store.tables.schema import tables
from store.views.view import views
from tools.notebooks import notebooks
from twinlens.cli import app
from twinlens.results import Results
from twinlens.session import Session, answer_classes

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_NOTICE = "<!-- Written from the code by `make references`. -->"
_TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "table",
}
# Members of a result that only TwinLens itself uses.
_FOR_THE_MACHINERY = ("request", "fitted")
_MOST_NEEDED = {
    "claims": "What did each test, concept, pair set, steering and swap find, and what is its grade?",
    "feature_effects": "What has every experiment measured of one feature?",
    "test_effects": "What did a test's edit, and each control, do on each task?",
    "patch_curve": "How much of a behaviour do the top k features carry?",
    "patch_attributions": "Which features are those?",
    "steering_texts": "What did the steered model write?",
    "swap_rates": "How often does the answer follow a swap?",
    "selected_features": "Which feature predicts each concept best?",
    "dictionary_effects": "Do the features that predict a concept also move its targets?",
    "effects": "What did each edit of one token, and each control, do?",
    "lens_ranks": "How high does each lens rank each intermediate?",
}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])


def study_sections() -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the heading of each section of a study file, such as `[[test]]`, with the section's JSON schema."""
    schema = Study.model_json_schema()

    def visit(heading: str, section: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        yield heading, section
        for name, field in section["properties"].items():
            node = field.get("items") or field.get("anyOf", [field])[0]
            if "$ref" in node:
                path = f"{heading.strip('[]')}.{name}".lstrip(".")
                inner = schema["$defs"][node["$ref"].rpartition("/")[2]]
                yield from visit(f"[[{path}]]" if "items" in field else f"[{path}]", inner)

    return visit("", schema)


def _words_for(kind: dict[str, Any]) -> list[str]:
    """Name the values that one form of a field allows, from its JSON schema."""
    if "anyOf" in kind:
        return [word for each in kind["anyOf"] for word in _words_for(each)]
    return [f"`{value}`" for value in kind.get("enum", ())] or [_TYPES[kind.get("type", "object")]]


def study_file() -> Iterator[str]:
    yield "# The study file"
    yield "A TOML file. Paths are relative to it, and a section that is left out switches its stages off."
    for heading, section in study_sections():
        rows = []
        for name, field in section["properties"].items():
            if "description" in field:
                forms = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
                values = " or ".join(dict.fromkeys(word for kind in forms for word in _words_for(kind)))
                unset = "required" if name in section.get("required", ()) else ""
                default = unset if field.get("default") is None else f"`{json.dumps(field['default'])}`"
                rows.append((f"`{name}`", values, default, field["description"]))
        yield f"## `{heading}`" if heading else "## At the top"
        yield _table(("Field", "Value", "Default", "Meaning"), rows)
    yield "## Stages"
    yield "`twinlens run STUDY --only STAGE` runs one of these and what it needs. `check` lists those of your study."
    yield _table(("Stage", "Does"), ((f"`{step.name}`", step.summary) for step in in_order(STEPS)))


def all_commands(group: Any = None, prefix: str = "twinlens") -> Iterator[tuple[str, Any]]:
    group = group or typer.main.get_command(app)
    for name, command in sorted(group.commands.items()):
        if hasattr(command, "commands"):
            yield from all_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command takes `--store DIR`, by default `$TWINLENS_STORE`, else `./twinlens-store`. Results go to "
        "stdout and progress to stderr. Bad input gives exit status 2 and one message."
    )
    for name, command in all_commands():
        context = command.context_class(command, info_name=name)
        records = (
            parameter.get_help_record(context) for parameter in command.params if parameter.name != "store"
        )
        rows = [
            (f"`{re.sub(' <.*>', '', record[0])}`", record[1])
            for record in records
            if record and record[1] != "[required]"
        ]
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        usage = re.sub(r"[{}]|(?<=\.\.\.\})\.\.\.", "", usage)
        yield from (f"## `{usage}`", command.help)
        if rows:
            yield _table(("Argument", "Meaning"), rows)


def all_columns() -> dict[str, list[Any]]:
    with tempfile.TemporaryDirectory() as empty, Reader(Path(empty)).connect() as connection:
        return {name: columns_of(connection, name) for name in relations()}


def tables_and_views() -> Iterator[str]:
    yield "# Tables and views"
    yield (
        "Each has the column `run`, and each table has `unit`, the unit of work that wrote the row. A column is "
        "described where it first appears; a view's other columns mean what they do in its sources. The SQL page "
        "shows every column's type and description."
    )
    yield "## Start with these"
    columns_by_name = all_columns()
    first = [name for name in _MOST_NEEDED if name in columns_by_name]
    yield _table(("View", "Answers"), ((f"[`{name}`](#{name})", _MOST_NEEDED[name]) for name in first))
    for name in dict.fromkeys([*first, *columns_by_name]):
        columns = columns_by_name[name]
        yield from (f"## `{name}`", summary(name))
        if name in live_views():
            yield "It adds `job`, and `stale`: whether its weights, method or inputs have changed since."
            continue
        shown = [column for column in columns if column.name not in ("run", "unit")]
        described = [column for column in shown if name in tables() or column.name in views()[name].notes]
        if described:
            yield _table(
                ("Column", "Type", "Meaning"), ((f"`{c.name}`", c.type, c.description) for c in described)
            )
        if name in tables():
            yield f"A table, with the key {_listed(tables()[name].key)}."
        else:
            yield f"From {_listed(views()[name].sources)}: {_listed(c.name for c in shown if c not in described)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def python_api() -> Iterator[str]:
    yield "# The Python API"
    yield "[Test a hypothesis](../hypotheses.md) introduces it. Bad input raises `twinlens.TwinLensError`."
    for name in ("load", "run", "open", "probe"):
        yield from _described(f"## `twinlens.{name}`", name, getattr(twinlens, name))
    classes: list[type] = [Session, *answer_classes(), Results]
    for kind in classes:
        yield from (f"## {kind.__name__}", str(inspect.getdoc(kind)))
        for name in dict.fromkeys([*vars(kind), *dir(kind)]):
            if not name.startswith("_") and name not in _FOR_THE_MACHINERY:
                yield from _described(f"### `{kind.__name__}.{name}`", name, getattr(kind, name))


def _described(heading: str, name: str, member: Any) -> Iterator[str]:
    yield heading
    if callable(member):
        parameters = inspect.signature(member).parameters.values()
        plain = inspect.Signature(
            [
                parameter.replace(annotation=parameter.empty)
                for parameter in parameters
                if parameter.name != "self"
            ]
        )
        yield "```text\n" + textwrap.fill(f"{name}{plain}", 100, subsequent_indent="    ") + "\n```"
    if not (text := inspect.getdoc(member)):
        raise ValueError(f"{heading} has no docstring")
    yield text


def glossary() -> Iterator[str]:
    yield "# Glossary"
    yield "On a page, the question mark beside a figure's title explains the terms that it uses."
    for topic, terms in terms_by_heading().items():
        yield from (f"## {topic}", _table(("Term", "Means"), terms.items()))


def pages() -> dict[Path, str]:
    """Return the text of every generated page and notebook, by the path that it belongs at."""
    writers = {
        FOLDER / "study-file.md": study_file,
        FOLDER / "commands.md": commands,
        FOLDER / "views.md": tables_and_views,
        FOLDER / "python.md": python_api,
        FOLDER / "glossary.md": glossary,
    }
    return {file: "\n\n".join([_NOTICE, *write()]) + "\n" for file, write in writers.items()} | notebooks()


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
