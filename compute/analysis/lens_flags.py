"""Judging continuations from their stored texts."""

import re
from typing import Any

from compute.inputs.numbers import flags
from compute.inputs.spellings import normalised
from compute.pipeline.stages import Analysis
from store.query.reader import Reader
from store.tables.schema import Rows

_TEXTS = """
SELECT item_set, item, variant, kind, seed, text, target, intermediates[1] AS intermediate, arithmetic
FROM lens_continuations JOIN lens_items USING (item_set, item)
WHERE target IS NOT NULL
"""


def judged(reader: Reader, _seed: int) -> Rows:
    rows = reader.records(_TEXTS)
    for row in rows:
        row |= _judge(*map(row.pop, ("text", "target", "intermediate", "arithmetic")))
    return {"lens_flags": rows}


def _judge(text: str, target: str, intermediate: str, arithmetic: bool) -> dict[str, Any]:
    if arithmetic:
        return flags(text, target, intermediate)._asdict()
    # A Latin word or a number must end where the target does; Chinese has no such boundary.
    return {"correct": bool(re.match(rf"{re.escape(normalised(target))}(?![a-z0-9])", normalised(text)))}


LENS_FLAGS = Analysis(
    name="lens_flags",
    summary="Judge the continuations",
    version=1,
    needs=("lens_items", "lens_continuations"),
    compute=judged,
)
