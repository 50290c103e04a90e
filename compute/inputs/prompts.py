"""Prompts labelled with concepts, and their split into training and held-out pairs."""

import difflib
import itertools
import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compute.inputs.columns import PROMPT_FIELDS, TableSettings
from compute.inputs.files import shown
from compute.inputs.records import read_fields
from compute.inputs.repeats import counted_once, plain
from compute.inputs.twins import read_pair_ids
from store.errors import TwinLensError

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.25
MIN_TRAINING_PROMPTS = 3
"""A feature is a candidate only if it is active in this many training prompts."""

_TWINS = (
    "pair_id is read as joining twins across concepts ({reason}), so all prompts with one id fall on one side "
    "of the split. If the ids only number each concept's prompts, begin each with its concept."
)
_WORDINGS = (
    "pair_id is read as joining paraphrases within a concept ({reason}), so each concept is split by itself."
)


@dataclass(frozen=True)
class Prompt:
    id: str
    """The zero-based record number, not counting repeats."""
    text: str
    concept: str
    pair_id: str
    """Shared by the wordings of one meaning. Unique only within a concept."""
    wording: int
    """Zero-based, within the pair, in file order."""
    where: str
    group: int
    """Shared by all that must fall on one side of the split: a pair, its twins and its texts' near-copies."""


class _Record(NamedTuple):
    text: str
    concept: str
    pair_id: str
    where: str


def read_prompts(
    path: Path, settings: TableSettings | None = None, keep_repeats: bool = False
) -> list[Prompt]:
    """Columns: text, concept and optionally pair_id. A prompt without a pair id is its own pair."""
    settings = settings or TableSettings()
    rows = read_fields(path, PROMPT_FIELDS, settings)
    records = [
        _Record(row.required_words("text"), row.required_label("concept"), row.label("pair_id"), row.where)
        for row in rows
    ]
    given = {record.pair_id for record in records}
    if not any(given) and (alike := [name for name in rows[0].unused if "pair" in name or "twin" in name]):
        log.warning(
            "%s has no pair_id, and its column %s is ignored, so two wordings of one meaning can fall on both "
            'sides of the split. If that column pairs them, rename it, or add pair_id = "%s" to the study\'s columns.',
            path.name,
            shown(alike[0]),
            alike[0],
        )
    _check_spelling(records)
    _check_labels(records)
    kept = records if keep_repeats else [first for first, *_ in counted_once(records, lambda r: r.text)]
    twins, reason = read_pair_ids((r.pair_id, r.concept, r.text) for r in kept if r.pair_id)
    if any(given):
        settings.notes.append(f"{path.name}: {(_TWINS if twins else _WORDINGS).format(reason=reason)}")
    if copies := len(kept) - len({plain(record.text) for record in kept}):
        settings.notes.append(
            f"{path.name}: {copies} prompt(s) differ from another only in spaces, letter case or Unicode form. "
            "Each stays on the other's side of the split."
        )
    groups = _groups(records, twins)
    wordings: Counter[tuple[str, str]] = Counter()
    prompts = []
    for number, (text, concept, pair_id, where) in enumerate(kept):
        pair = concept, pair_id or _own_pair_id(number, given)
        prompts.append(Prompt(str(number), text, *pair, wordings[pair], where, groups[text]))
        wordings[pair] += 1
    _check_sizes(path, prompts)
    return prompts


def held_out(prompts: Sequence[Prompt], seed: int) -> set[str]:
    """Ids of the held-out prompts. A group never straddles the split.

    One generator shuffles each concept's sorted pair ids, concepts in sorted order, and the first
    max(1, round(n / 4)) pairs of each are held out. A pair takes its whole group along, which counts
    towards the share of each concept that has pairs in it.
    """
    sizes = _pair_sizes(prompts)
    group_of = {(prompt.concept, prompt.pair_id): prompt.group for prompt in prompts}
    members: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (concept, pair_id), group in group_of.items():
        members[group][concept].append(sizes[concept][pair_id])
    wanted = {concept: _n_held_out(len(pairs)) for concept, pairs in sizes.items()}
    spare = {concept: pairs.total() - MIN_TRAINING_PROMPTS for concept, pairs in sizes.items()}
    generator, chosen = random.Random(seed), set()
    for concept in sorted(sizes):
        pair_ids = sorted(sizes[concept])
        generator.shuffle(pair_ids)
        order = list(dict.fromkeys(group_of[concept, pair_id] for pair_id in pair_ids))
        # A group that takes a concept past its share is taken only if no other is left.
        for may_exceed, group in itertools.product((False, True), order):
            if wanted[concept] <= 0:
                break
            parts = members[group].items()
            if group not in chosen and all(
                sum(pairs) <= spare[c] and (may_exceed or len(pairs) <= wanted[c]) for c, pairs in parts
            ):
                chosen.add(group)
                for c, pairs in parts:
                    wanted[c], spare[c] = wanted[c] - len(pairs), spare[c] - sum(pairs)
        if chosen.isdisjoint(order):
            raise TwinLensError(
                f"{next(p.where for p in prompts if p.concept == concept)}: concept {shown(concept)} cannot be "
                f"split. Its prompts are twins or near-copies in {len(order)} group(s), and holding any out leaves a "
                f"concept fewer than {MIN_TRAINING_PROMPTS} to train on. Add prompts that are unlike these."
            )
    return {prompt.id for prompt in prompts if prompt.group in chosen}


def _groups(records: Sequence[_Record], twins: bool) -> dict[str, int]:
    """Text -> its group. A repeat that is left out still ties its pair to that of the row that is kept."""
    parent = list(range(len(records)))

    def root(number: int) -> int:
        while parent[number] != number:
            parent[number] = parent[parent[number]]
            number = parent[number]
        return number

    first: dict[Hashable, int] = {}
    for number, record in enumerate(records):
        pair = [(None if twins else record.concept, record.pair_id)] if record.pair_id else []
        for tie in (plain(record.text), *pair):
            parent[root(number)] = root(first.setdefault(tie, number))
    return {record.text: root(number) for number, record in enumerate(records)}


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


def _check_spelling(records: Sequence[_Record]) -> None:
    """Spreadsheets capitalise unasked, and pandas writes 1 as 1.0, which would make two concepts of one."""
    first: dict[str, _Record] = {}
    for record in records:
        other = first.setdefault(re.sub(r"^(-?[0-9]+)\.0$", r"\1", record.concept.casefold()), record)
        if other.concept != record.concept:
            how = "letter case" if other.concept.casefold() == record.concept.casefold() else "its .0"
            raise TwinLensError(
                f"{record.where}: concept {shown(record.concept)} differs only in {how} from "
                f"{shown(other.concept)} ({other.where}). Spell them alike, or give them different names."
            )


def _check_labels(records: Sequence[_Record]) -> None:
    first: dict[str, _Record] = {}
    clashes = [r for r in records if first.setdefault(r.text, r).concept != r.concept]
    if clashes:
        record, other = clashes[0], first[clashes[0].text]
        places = "; ".join(each.where.rpartition(", ")[2] for each in clashes[1:11])
        raise TwinLensError(
            f"{record.where}: the text {shown(record.text)} has the concept {shown(record.concept)}, and is also "
            f"in another pair, of {shown(other.concept)} ({other.where}). A text has one concept, so delete one of "
            "the two."
            + (f" {len(clashes) - 1} more row(s) are like it, beginning with {places}." if places else "")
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
