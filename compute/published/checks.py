"""Rows of `source_checks`: what a source states, beside what we find."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from store.errors import TwinLensError

Topic = Literal["inventory", "flags", "hosted_and_local", "results"]

_ROUNDING = 1e-6


class Check(NamedTuple):
    topic: Topic
    subject: str
    measure: str
    stated: str
    found: str
    agrees: bool
    note: str | None = None


def compare(
    topic: Topic,
    subject: str,
    measure: str,
    stated: object,
    found: object,
    tolerance: float = 0.0,
    note: str | None = None,
) -> Check:
    """Fractions agree up to rounding or `tolerance`, all else when equal. `note` is kept if they differ."""
    agrees = stated == found
    if isinstance(stated, float) and isinstance(found, int | float):
        agrees = math.isclose(stated, found, rel_tol=_ROUNDING, abs_tol=max(tolerance, 1e-12))
    return Check(topic, subject, measure, _text(stated), _text(found), agrees, None if agrees else note)


def inventory(listed: Mapping[str, str | None], present: Mapping[str, str]) -> Iterator[Check]:
    """Each listed file against what is there. Both map a path to its SHA-256."""
    for path, sha256 in listed.items():
        yield compare("inventory", path, "SHA-256", sha256, present.get(path, "missing"))


def if_readable(path: Path, checks: Iterator[Check]) -> list[Check]:
    """Checks against a file of the source that no result rests on: its absence or damage stops no import."""
    try:
        return list(checks) if path.is_file() else []
    except TwinLensError as error:
        return [Check("inventory", path.name, "readable", "yes", "no", False, str(error))]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "undefined" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
