"""Measures of a steered text: its success by words or a function, and its repetition."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor

from compute.model.source import Ids
from store.errors import TwinLensError
from store.findings.words import counted
from store.jobs.user_function import UserFunction


def repetition(ids: Ids) -> float:
    """Return the share of a text's token bigrams that repeat an earlier one, or 0 if it has no bigram."""
    bigrams = list(pairwise(ids))
    return 1 - len(set(bigrams)) / len(bigrams) if bigrams else 0.0


def word_matcher(words: Sequence[str]) -> Callable[[str], bool]:
    """Return a function that says whether a text contains any of these words, as a whole word in any letter case.

    Chinese and Japanese are written without spaces, so their words match anywhere.
    """

    def edge(letter: str, lookaround: str) -> str:
        return "" if unicodedata.east_asian_width(letter) == "W" else lookaround

    folded = (_folded(word.strip()) for word in words)
    pattern = re.compile(
        "|".join(edge(w[0], r"(?<!\w)") + re.escape(w) + edge(w[-1], r"(?!\w)") for w in folded)
    )
    return lambda text: bool(pattern.search(_folded(text)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def function_scores(judge: UserFunction, texts: Sequence[str], noun: str = "text") -> list[float]:
    """Call a user's judge on some texts, and check that it gives one finite number for each.

    True and False count as 1 and 0. `noun` is what an error calls the texts.
    """
    returned = judge.function(list(texts))
    try:
        scores = np.asarray(_without_tensors(returned))
    except (TypeError, ValueError):
        scores = np.asarray(None)
    if scores.shape != (len(texts),) or scores.dtype.kind not in "bfiu":
        size = f", of shape {list(scores.shape)}," if scores.ndim else ""
        raise TwinLensError(
            f"The judge {judge.name} returned {returned!r:.60}{size} for a list of {counted(len(texts), noun)}. It "
            "must return a list with one number for each."
        )
    for text, score in zip(texts, scores, strict=True):
        if not np.isfinite(score):
            raise TwinLensError(
                f"The judge {judge.name} gave {score} for the {noun} {text!r:.60}. It must give a finite number for "
                "any text, an empty one too."
            )
    return scores.astype(float).tolist()


def _without_tensors(value: object) -> object:
    """Convert a tensor, or the tensors in a list, to plain numbers. NumPy cannot read one that has a gradient."""
    if isinstance(value, list | tuple):
        return [_without_tensors(each) for each in value]
    return value.tolist() if isinstance(value, Tensor) else value
