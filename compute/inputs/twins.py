"""What a pair id means when several concepts use it: twins, or a number that each concept counts by itself."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from compute.inputs.repeats import plain

_SHARED_WORDS = 0.4
"""Close twins have at least this share of their words in common, at the median."""
_BEYOND_CHANCE = 0.001
"""Twins that share less, such as only their subject, are known by a sign test over the ids at this level."""
_OTHERS, _WORDINGS, _CONCEPTS = 5, 4, 6
"""An id is compared with this many others, on at most so many wordings of so many concepts."""
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")

_Texts = list[tuple[str, set[str]]]
"""The concept and the words of each of an id's prompts."""


class Verdict(NamedTuple):
    twins: bool
    reason: str


def read_pair_ids(rows: Iterable[tuple[str, str, str]]) -> Verdict:
    """Judge the (pair id, concept, text) of the prompts that have an id."""
    by_id: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for pair_id, concept, text in rows:
        by_id[pair_id][concept].append(text)
    shared = {pair_id: texts for pair_id, texts in sorted(by_id.items()) if len(texts) > 1}
    if not shared:
        return Verdict(False, "no id is in two concepts")
    single = sum(all(len(own) == 1 for own in texts.values()) for texts in shared.values())
    if 2 * single > len(shared):
        return Verdict(True, "most ids that concepts share stand once in each")
    if _alike([_words(pair_id, texts) for pair_id, texts in shared.items()]):
        return Verdict(True, "the texts under one id are alike across concepts")
    return Verdict(False, "concepts share ids, but their texts under one id are not alike")


def _words(pair_id: str, texts: dict[str, list[str]]) -> _Texts:
    """A text that quotes its own id, or the number in it, says nothing by that."""
    own = {*_WORD.findall(plain(pair_id)), *(str(int(n)) for n in re.findall("[0-9]{1,9}", pair_id))}
    return [
        (concept, set(_WORD.findall(plain(text))) - own)
        for concept in sorted(texts)[:_CONCEPTS]
        for text in sorted(texts[concept])[:_WORDINGS]
    ]


def _alike(ids: Sequence[_Texts]) -> bool:
    """Whether an id's texts share more words across concepts than a common template explains."""
    from scipy.stats import binomtest  # slow to import, and most files share no id

    own = [_likeness(texts, texts) for texts in ids]
    steps = range(1, len(ids), max(1, len(ids) // _OTHERS))[:_OTHERS]
    leads = [[own[i] - _likeness(texts, ids[i - step]) for step in steps] for i, texts in enumerate(ids)]
    every = list(chain.from_iterable(leads))
    ahead, behind = _signs(every)
    if median(own) >= _SHARED_WORDS and ahead >= 3 * behind and 4 * ahead >= len(every):
        return True
    ahead, behind = _signs([median(each) for each in leads if each])
    return ahead > 0 and bool(binomtest(ahead, ahead + behind, alternative="greater").pvalue < _BEYOND_CHANCE)


def _signs(leads: Sequence[float]) -> tuple[int, int]:
    return sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)


def _likeness(left: _Texts, right: _Texts) -> float:
    """The best Dice coefficient of two texts of different concepts."""
    return max(
        2 * len(a & b) / (len(a) + len(b) or 1) for one, a in left for other, b in right if one != other
    )
