"""Reading a page under Streamlit's AppTest, with the tables and texts that it draws as HTML."""

import ast
import importlib
import inspect
import json
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from streamlit.testing.v1 import AppTest
from streamlit.testing.v1.local_script_runner import require_widgets_deltas

from dashboard import slots
from dashboard.navigation import all_pages
from dashboard.slots import Addition, Slot
from store.declared import declared_by_experiments


def wait_for_script(runner, timeout):
    """AppTest's own wait wakes every millisecond, and takes the interpreter from the page each time."""
    runner._script_thread.join(timeout)
    require_widgets_deltas(runner, 1)


def by_address_key(elements, key):
    """A control that has taken another's place has a number after its key."""
    [found] = [each for each in elements if (each.key or "").partition("#")[0] == key]
    return found


def page_source(name):
    """A page's script, with the functions that experiments add to it and the imports that those use."""
    script = all_pages()[name].script
    files = [script, script.parents[1] / "feature_page.py"] if name == "features" else [script]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    package = ".".join(script.parents[1].relative_to(Path(slots.__file__).parents[1]).parts)
    if not find_spec(f"{package}.slots"):
        return text
    owner = importlib.import_module(f"{package}.slots")
    called = [slot for key, slot in vars(owner).items() if isinstance(slot, Slot) and f"slots.{key}(" in text]
    for addition in declared_by_experiments("dashboard", "additions", Addition):
        if addition.slot in called:
            text += "".join(map(_with_its_imports, _and_what_it_names(addition.function)))
    return text


def _and_what_it_names(function):
    """A function, and those of experiments that it names, as one that makes a tab names the one that draws it."""
    source = inspect.getsource(function)
    named = (each for key, each in function.__globals__.items() if key in source and inspect.isfunction(each))
    return [function, *(each for each in named if each.__module__.startswith("dashboard.experiments"))]


def _with_its_imports(function):
    source, module = inspect.getsource(function), ast.parse(inspect.getsource(inspect.getmodule(function)))
    imports = (node for node in module.body if isinstance(node, ast.ImportFrom))
    lines = [
        f"from {node.module} import {a.name}" for node in imports for a in node.names if a.name in source
    ]
    return "".join(f"{line}\n" for line in (*lines, *(f"# {line}" for line in source.splitlines())))


class Page(AppTest):
    @property
    def markup(self):
        given = (json.loads(each.proto.json) for each in self.get("bidi_component"))
        return [each["html"] for each in given if "html" in each]

    @property
    def tables(self):
        """As frames, by the columns' own names. A number has all its digits, and a linked cell is its address."""
        return [_Reading(html).frame for html in self.markup if "data-column" in html]

    @property
    def text(self):
        """All that the page says, without Markdown's escapes."""
        kinds = (self.header, self.markdown, self.info, self.warning, self.error, self.success)
        said = [each.value.replace("\\", "").replace("\u2060", "") for kind in kinds for each in kind]
        return "\n".join([*said, *(_Reading(html).text for html in self.markup)])

    def click(self, label):
        next(
            button for button in self.button if button.label.replace("\\", "").startswith(label)
        ).click().run()
        assert not self.exception, self.exception[0].stack_trace
        return self


class _Reading(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.columns, self.rows, self.cell = "", [], [], None
        self.feed(html)

    @property
    def frame(self):
        rows = [row[-len(self.columns) :] for row in self.rows if row]
        return pd.DataFrame([list(map(_value, row)) for row in rows], columns=self.columns)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if "data-column" in given:
            self.columns.append(given["data-column"])
        elif tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self.rows[-1].append(cell := given | {"text": ""})
            self.cell = cell
        elif tag == "a" and self.cell:
            self.cell["href"] = given["href"]

    def handle_endtag(self, tag):
        self.cell = None if tag == "td" else self.cell

    def handle_data(self, data):
        self.text += data
        if self.cell:
            self.cell["text"] += data


def _value(cell):
    kinds = cell["class"].split()
    if "faint" in kinds:
        return float("nan") if "real" in kinds else None
    readers = {"real": lambda _: float(cell["title"]), "whole": int, "truth": "yes".__eq__, "text": str}
    return cell.get("href") or readers[kinds[0]](cell["text"])
