"""Faults of wording that the source of any message could have."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXEMPT = ("store/findings/words.py", "store/disk/migrations")
"""The helpers themselves, and code that must go on writing what an older format's rows say."""
FAULTS = {
    "a plural in brackets, where `counted` would choose": r"[a-z]\(e?s\)",
    "a range of one layer, where `layers_text` would choose": r"\blayers \{\} to \{\}",
    "another meaning of screen": r"\bon (the )?screen\b|controlled screen",
}


def text_of(node):
    """A string's text, with {} for each value in an f-string. None for any other node."""
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


@pytest.fixture(scope="module")
def texts():
    """Every string in the product's Python, docstrings too, with its place."""
    files = (
        file for name in ("compute", "store", "dashboard", "twinlens") for file in (ROOT / name).rglob("*.py")
    )
    return [
        (f"{file.relative_to(ROOT)}:{node.lineno}", text)
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if (text := text_of(node))
    ]


@pytest.mark.parametrize("fault", FAULTS)
def test_no_text_has(texts, fault):
    assert len(texts) > 1000
    assert [
        place
        for place, text in texts
        if re.search(FAULTS[fault], text, re.IGNORECASE) and not place.startswith(EXEMPT)
    ] == []
