"""Prompts labelled with concepts, and their split into training and held-out pairs."""

import difflib
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compute.inputs.files import shown
from compute.inputs.table import read_table
from store.errors import TwinLensError

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.25
MIN_TRAINING_PROMPTS = 3
"""A feature is a candidate only if it is active in this many training prompts."""


@dataclass(frozen=True)
class Prompt:
    id: str
    """The zero-based record number."""
    text: str
    concept: str
    pair_id: str
    """Shared by the wordings of one meaning. Unique only within a concept."""
    wording: int
    """Zero-based, within the pair, in file order."""
    where: str


def read_prompts(path: Path) -> list[Prompt]:
    """Columns: text, concept and optionally pair_id. A prompt without a pair id is its own pair."""
    rows = read_table(path, ("text", "concept"))
    given = {row.label("pair_id") for row in rows}
    if not any(given) and (alike := [name for name in rows[0].cells if "pair" in name and name != "pair_id"]):
        log.warning(
            "%s has no pair_id, and its column %s is ignored, so two wordings of one meaning can fall on both "
            "sides of the split. If that column pairs them, rename it to pair_id.",
            path.name,
            shown(alike[0]),
        )
    wordings: Counter[tuple[str, str]] = Counter()
    prompts = []
    for number, row in enumerate(rows):
        text, concept = row.required_words("text"), row.required_label("concept")
        pair_id = row.label("pair_id") or _own_pair_id(number, given)
        prompts.append(Prompt(str(number), text, concept, pair_id, wordings[concept, pair_id], row.where))
        wordings[concept, pair_id] += 1
    _check_spelling(prompts)
    _check_repeats(prompts)
    _check_sizes(path, prompts)
    return prompts


def held_out(prompts: Sequence[Prompt], seed: int) -> set[str]:
    """Ids of the held-out prompts. A pair never straddles the split.

    One generator shuffles each concept's sorted pair ids, concepts in sorted order, and the first
    max(1, round(n / 4)) pairs of each are held out.
    """
    generator = random.Random(seed)
    chosen = set()
    for concept, sizes in sorted(_pair_sizes(prompts).items()):
        pair_ids = sorted(sizes)
        generator.shuffle(pair_ids)
        chosen |= {(concept, pair_id) for pair_id in pair_ids[: _n_held_out(len(pair_ids))]}
    return {prompt.id for prompt in prompts if (prompt.concept, prompt.pair_id) in chosen}


def _n_held_out(n_pairs: int) -> int:
    return max(1, round(HELD_OUT_SHARE * n_pairs))


def _pair_sizes(prompts: Sequence[Prompt]) -> dict[str, Counter[str]]:
    """Concept -> pair id -> number of wordings."""
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for prompt in prompts:
        sizes[prompt.concept][prompt.pair_id] += 1
    return sizes


def _own_pair_id(number: int, given: set[str]) -> str:
    pair_id = f"#{number}"
    while pair_id in given:
        pair_id = f"#{pair_id}"
    return pair_id


def _check_spelling(prompts: Sequence[Prompt]) -> None:
    """Spreadsheets capitalise unasked, which would make two concepts of one."""
    first: dict[str, Prompt] = {}
    for prompt in prompts:
        other = first.setdefault(prompt.concept.casefold(), prompt)
        if other.concept != prompt.concept:
            raise TwinLensError(
                f"{prompt.where}: concept {shown(prompt.concept)} differs only in letter case from "
                f"{shown(other.concept)} ({other.where}). Spell them alike, or give them different names."
            )


def _check_repeats(prompts: Sequence[Prompt]) -> None:
    first: dict[str, Prompt] = {}
    for prompt in prompts:
        other = first.setdefault(prompt.text, prompt)
        if (other.concept, other.pair_id) != (prompt.concept, prompt.pair_id):
            raise TwinLensError(
                f"{prompt.where}: the text {shown(prompt.text)} is also in another pair ({other.where}), "
                "so it could be both trained on and held out. Delete one of the two."
            )


def _check_sizes(path: Path, prompts: Sequence[Prompt]) -> None:
    concepts = _pair_sizes(prompts)
    if len(concepts) < 2:
        raise TwinLensError(
            f"{path.name} has only the concept {shown(prompts[0].concept)}. Each concept is told apart from "
            "the others, so add prompts of a second one."
        )
    for concept, sizes in concepts.items():
        n_held_out = _n_held_out(len(sizes))
        fewest = sum(sorted(sizes.values())[:-n_held_out])
        if fewest < MIN_TRAINING_PROMPTS:
            where = next(prompt.where for prompt in prompts if prompt.concept == concept)
            close = difflib.get_close_matches(concept, concepts.keys() - {concept}, n=1, cutoff=0.8)
            raise TwinLensError(
                f"{where}: concept {shown(concept)} is too small to split. Holding out {n_held_out} of its "
                f"{len(sizes)} pair(s) can leave {fewest} prompt(s) to train on, and {MIN_TRAINING_PROMPTS} "
                "are needed. Give it at least 3 pairs of two wordings, or 4 single prompts."
                + "".join(f" Or did you mean {shown(name)}?" for name in close)
            )
