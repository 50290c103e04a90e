"""Judging whether the model answers the prompts that a lens is read on.

Each stored continuation of such a prompt gets a row of `lens_flags`. It says whether the text gives the right answer
and, for arithmetic, whether it also spells out the intermediate step.
"""

import re
from typing import Any

from compute.inputs.repeats import composed
from compute.lens.items.numbers import flags
from compute.running.steps import Analysis
from store.query.reader import Reader
from store.tables.schema import Rows

WORDS_VERSION = 2
"""The version of the rule in `gives`. It is hashed with a study's lens items, so raising it has them judged again."""

_MARKS = r"""["'“”‘’*_]*"""
# Only words that cannot change what is meant: `the capital of France` is not France.
_KINDS = "city|town|village|country|nation|state|province|kingdom|republic|island|isle|continent|month"
_NAMED = r"(?:called|named|known as) "
_LEAD_IN = rf"(?:{_NAMED})?(?:the (?:{_KINDS}) of (?:the )?|the |an? |(?<= ))"
# A Latin word or a number must end where the target does; Chinese has no such boundary.
_WORD_ENDS = r"(?![a-z0-9ß-öø-ɏ]|(?<=[0-9])(?:\.[0-9]*[1-9]|,[0-9]{3}))"
# After a lead-in the target may only qualify the answer, as in `a lamb chop` or `the Nile's source`.
_PHRASE_ENDS = r"(?: *(?:$|[\n.;:!)]|,(?! *(?:or|but|not)\b))| +(?:\(|(?:in|on|at|which|where|because)\b))"

_TEXTS = """
SELECT item_set, item, variant, kind, seed, text, target, intermediates[1] AS intermediate, arithmetic
FROM lens_continuations JOIN lens_items USING (item_set, item)
WHERE target IS NOT NULL
"""


def judged(reader: Reader, _seed: int) -> Rows:
    """Judge every stored continuation of an item that has a target, and return the rows of `lens_flags`."""
    rows = reader.records(_TEXTS)
    for row in rows:
        row |= _judge(*map(row.pop, ("text", "target", "intermediate", "arithmetic")))
    return {"lens_flags": rows}


def _judge(text: str, target: str, intermediate: str, arithmetic: bool) -> dict[str, Any]:
    if arithmetic:
        return flags(text, target, intermediate)._asdict()
    return {"correct": gives(text, target)}


def gives(text: str, target: str) -> bool:
    """Whether a continuation answers with the target: `Paris` and `the city of Paris.` do, and `not Paris` does not."""
    written, answer = composed(text).strip(), re.escape(composed(target).strip().lower())
    if re.match(rf"{_MARKS}{answer}{_WORD_ENDS}", written.lower()):
        return True
    # A capital A is as likely to be an option's letter as an article.
    led_in = rf"{_MARKS}{_LEAD_IN}{_MARKS}{answer}{_WORD_ENDS}{_MARKS}{_PHRASE_ENDS}"
    return not re.match(r"A\s+\S\b", written) and bool(re.match(led_in, written.lower()))


LENS_FLAGS = Analysis(
    name="lens_flags",
    summary="Judge the continuations",
    version=1,
    needs=("lens_items", "lens_continuations"),
    compute=judged,
)
