import ast
import importlib
import re
from pathlib import Path
from types import ModuleType

import pytest

from dashboard.figures.display import displays
from dashboard.figures.figure import Figure
from dashboard.navigation import all_pages
from store.query.catalog import names_in, with_sources
from store.views.view import views, without_private_views
from tests.pages import page_source
from tools.references import pages

ROOT = Path(__file__).parents[1]
MEASURE_ROWS = [
    row
    for table in re.findall(
        r"(?m)^\| Measure \|.*\n.*\n((?:\|.*\n)+)", (ROOT / "docs/reference/measures.md").read_text("utf-8")
    )
    for row in table.splitlines()
]
MEASURES = re.findall(r"(?m)^\| ([^|]+) \| .+ \| (`.+`) \| ([^|]+) \|$", "\n".join(MEASURE_ROWS))
PAGE_FILES = {page.title: name for name, page in all_pages().items()}


def read_by(title):
    """The tables and views behind a page's own queries and the figures that it imports."""
    text = page_source(PAGE_FILES[title])
    imported = [
        getattr(importlib.import_module(node.module), each.name)
        for node in ast.parse(text).body
        if isinstance(node, ast.ImportFrom) and ".figures" in node.module
        for each in node.names
    ]
    imported += [value for each in imported if isinstance(each, ModuleType) for value in vars(each).values()]
    if any(each is displays for each in imported):
        tabs = [display for display in displays() if display.tab]
        imported += [
            f for d in tabs for f in (*d.figures, *d.if_asked.values(), d.tab.overall, d.tab.preferred)
        ]
    queries = [each.sql for each in imported if isinstance(each, Figure)]
    queries += [each for each in imported if isinstance(each, str) and "FROM " in each]
    queries = [without_private_views(sql) for sql in queries]
    written_in = [name for name, view in views().items() if any(view.sql in sql for sql in queries)]
    named = [name for sql in [*queries, *re.findall(r"FROM \w+", text)] for name in names_in(sql)]
    return with_sources([*named, *written_in])


def test_the_references_are_those_of_the_code():
    for file, text in pages().items():
        assert file.read_text(encoding="utf-8") == text, "run `make references`"


def test_every_row_of_measures_is_checked():
    assert len(MEASURES) == len(MEASURE_ROWS) > 30


@pytest.mark.parametrize(("measure", "named", "page"), MEASURES, ids=[row[0] for row in MEASURES])
def test_a_measures_page_reads_its_views(measure, named, page):
    assert set(re.findall(r"`(\w+)`", named)) <= set(read_by(page))
