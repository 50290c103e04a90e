"""Parsing the numbers in a model's continuation, to judge whether it gives the answer or writes
out the intermediate.
"""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from compute.lens.items.spellings import SMALL, TENS

_WORDS = {word: value for value, word in [*enumerate(SMALL), *TENS.items()]}
_NUMBER = re.compile(
    r"(?<![0-9.])(?P<numeral>[-−]?[0-9]+(?:\.[0-9]+)?)"
    rf"|\b(?:(?P<tens>{'|'.join(TENS.values())})(?:[- ](?P<unit>{'|'.join(SMALL[1:10])}))?"
    rf"|(?P<small>{'|'.join(SMALL)}))\b"
)


class Flags(NamedTuple):
    """The verdict on the model's continuation of an arithmetic item."""

    first_number: float | None
    correct: bool
    """Whether the first number in the continuation equals the target."""
    leaks: bool
    """Whether the continuation writes the intermediate before the target, or anywhere if it never writes the target."""


def numbers_in(text: str) -> list[Decimal]:
    """List the numbers in a text, in order: signed integers, decimals, and English words up to ninety-nine.

    No numeral or sign starts just after a digit or a dot: `5-3` is 5 and 3, and `.5` is nothing.
    Chinese numerals, "hundred" and thousands separators are not read.
    """
    return [_value(match) for match in _NUMBER.finditer(text.lower())]


def number_value(text: str) -> Decimal | None:
    """Parse a text that is one number, in digits or English words, and nothing else. Any other text gives None."""
    match = _NUMBER.fullmatch(text.strip().lower())
    return _value(match) if match else None


def flags(text: str, target: str, intermediate: str) -> Flags:
    """Judge whether a continuation gives the target and leaks the intermediate.

    Both are numbers, in digits or words.
    """
    answer, hidden = number_value(target), number_value(intermediate)
    if answer is None or hidden is None:
        raise ValueError(f"target {target!r} and intermediate {intermediate!r} must be numbers")
    numbers = numbers_in(text)
    before_answer = numbers[: numbers.index(answer)] if answer in numbers else numbers
    first = float(numbers[0]) if numbers and math.isfinite(numbers[0]) else None
    return Flags(first, correct=numbers[:1] == [answer], leaks=hidden in before_answer)


def _value(match: re.Match[str]) -> Decimal:
    if numeral := match["numeral"]:
        return Decimal(numeral.replace("−", "-"))
    return Decimal(sum(_WORDS[word] for word in match.group("tens", "unit", "small") if word))
