"""What a dictionary reads, from the name that its files give the place."""

import re

Site = int | str | None
"""A layer; or the name of a place outside the residual stream between blocks; None if unsaid."""

_BLOCK = r"(?:\w+\.)*(?:layers|h|blocks)\.(\d+)"
_OUTPUT, _INPUT = "output|hook_resid_post|hook_out", "input|hook_resid_pre|hook_in"


def site_of(name: object) -> Site:
    """Of a TransformerLens hook or a Hugging Face module. The input of block L is layer L - 1."""
    if match := re.fullmatch(rf"{_BLOCK}(?:\.(?:{_OUTPUT}|({_INPUT})))?", str(name)):
        return int(match[1]) - bool(match[2])
    return None if name is None else str(name)
