"""Listing the spellings that count as a concept when a lens outputs them, such as `7`, `seven` and `七`."""

import re
from typing import Literal, NamedTuple

Kind = Literal["digits", "english", "chinese", "symbol", "literal"]

SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
TENS = {
    20: "twenty",
    30: "thirty",
    40: "forty",
    50: "fifty",
    60: "sixty",
    70: "seventy",
    80: "eighty",
    90: "ninety",
}
_CHINESE_DIGITS = "零一二三四五六七八九"

# The lists of the qwen36-arithmetic-readouts study, so that counts compare with its own.
_OPERATIONS: dict[str, dict[Kind, str]] = {
    "addition": {"symbol": "+", "english": "addition add adding plus sum", "chinese": "加 加法 加上"},
    "subtraction": {
        "symbol": "- − –",
        "english": "subtraction subtract subtracting minus difference",
        "chinese": "减 减法 减去",
    },
    "multiplication": {
        "symbol": "* × x",
        "english": "multiplication multiply multiplying times product",
        "chinese": "乘 乘法 乘以",
    },
    "division": {
        "symbol": "/ ÷",
        "english": "division divide dividing divided quotient",
        "chinese": "除 除法 除以",
    },
}


class Spelling(NamedTuple):
    """One way to write a concept, with the kind of spelling that it is, such as digits or English."""

    text: str
    """The spelling, stripped of outer white space and in lower case."""
    kind: Kind


def normalised(token: str) -> str:
    """Strip a token's text and put it in lower case, which is the form in which tokens are compared with spellings."""
    return token.strip().lower()


def spellings(concept: str) -> tuple[Spelling, ...]:
    """List a concept's accepted spellings.

    The numbers 0 to 99 are spelled in digits, English and Chinese, and the four arithmetic operations by their
    symbols and synonyms. Any other concept has only its own text.
    """
    key = normalised(concept)
    if key in _OPERATIONS:
        return tuple(
            Spelling(text, kind) for kind, texts in _OPERATIONS[key].items() for text in texts.split()
        )
    if re.fullmatch("[1-9]?[0-9]", key):
        english = (Spelling(text, "english") for text in _english(int(key)))
        return (Spelling(key, "digits"), *english, Spelling(_chinese(int(key)), "chinese"))
    return (Spelling(key, "digits" if re.fullmatch("[0-9]+", key) else "literal"),)


def _english(number: int) -> list[str]:
    if number < len(SMALL):
        return [SMALL[number]]
    unit = number % 10
    tens = TENS[number - unit]
    return [f"{tens}-{SMALL[unit]}", f"{tens}{SMALL[unit]}"] if unit else [tens]


def _chinese(number: int) -> str:
    tens, unit = divmod(number, 10)
    if not tens:
        return _CHINESE_DIGITS[unit]
    return (_CHINESE_DIGITS[tens] if tens > 1 else "") + "十" + (_CHINESE_DIGITS[unit] if unit else "")
