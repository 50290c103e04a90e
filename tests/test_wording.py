"""Faults of wording that the source of any message could have."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FAULTS = {
    "a plural in brackets, where `counted` would choose": r"[a-z]\(e?s\)",
    "another meaning of screen": r"\bon (the )?screen\b|controlled screen",
}


@pytest.fixture(scope="module")
def texts():
    """Every string in the product's Python, docstrings too, with its place."""
    files = (
        file for name in ("compute", "store", "dashboard", "twinlens") for file in (ROOT / name).rglob("*.py")
    )
    return [
        (f"{file.relative_to(ROOT)}:{node.lineno}", node.value)
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]


@pytest.mark.parametrize("fault", FAULTS)
def test_no_text_has(texts, fault):
    assert len(texts) > 1000
    assert [place for place, text in texts if re.search(FAULTS[fault], text, re.IGNORECASE)] == []
