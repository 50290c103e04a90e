"""Reading prompts that are labelled with concepts, and splitting them into a training set and a held-out set."""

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
from compute.inputs.repeats import group_duplicates, plain
from compute.inputs.twins import detect_twins
from store.errors import TwinLensError
from store.findings.words import counted

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.25
MIN_TRAINING_PROMPTS = 3
"""A feature can be selected for a concept only if it is active in at least this many training prompts."""

_TWINS_NOTE = (
    "pair_id is read as joining twins across concepts ({reason}), so all prompts with one id fall on one side "
    "of the split. If the ids only number each concept's prompts, begin each with its concept."
)
_PARAPHRASES_NOTE = (
    "pair_id is read as joining paraphrases within a concept ({reason}), so each concept is split by itself."
)


@dataclass(frozen=True)
class Prompt:
    """A prompt that is labelled with a concept.

    Paraphrases of one another form a pair, and each is one of its wordings.
    """

    id: str
    """The prompt's number in the file, counted from 0 after duplicate rows have been dropped."""
    text: str
    concept: str
    pair_id: str
    """Paraphrases of one another share this id. It is unique only within a concept."""
    wording: int
    """The prompt's number among the paraphrases with its pair id, counted from 0 in file order."""
    where: str
    group: int
    """Prompts with the same group number fall on the same side of the train/test split.

    A group joins paraphrases, matched prompts of other concepts (twins), and texts that differ only in spacing, case
    or Unicode form.
    """


class _Record(NamedTuple):
    text: str
    concept: str
    pair_id: str
    where: str


def read_prompts(
    path: Path, settings: TableSettings | None = None, keep_repeats: bool = False
) -> list[Prompt]:
    """Read labelled prompts from a table with the columns text, concept and, optionally, pair_id.

    A prompt without a pair id is given one of its own.
    """
    settings = settings or TableSettings()
    rows = read_fields(path, PROMPT_FIELDS, settings)
    records = [
        _Record(row.required_words("text"), row.required_label("concept"), row.label("pair_id"), row.where)
        for row in rows
    ]
    pair_ids = {record.pair_id for record in records}
    if not any(pair_ids) and (alike := [name for name in rows[0].unused if "pair" in name or "twin" in name]):
        log.warning(
            "%s has no pair_id, and its column %s is ignored, so two wordings of one meaning can fall on both "
            'sides of the split. If that column pairs them, rename it, or add pair_id = "%s" to the study\'s columns.',
            path.name,
            shown(alike[0]),
            alike[0],
        )
    _check_spelling(records)
    _check_labels(records)
    kept = records if keep_repeats else [first for first, *_ in group_duplicates(records, lambda r: r.text)]
    twins, reason = detect_twins((r.pair_id, r.concept, r.text) for r in kept if r.pair_id)
    if any(pair_ids):
        settings.notes.append(
            f"{path.name}: {(_TWINS_NOTE if twins else _PARAPHRASES_NOTE).format(reason=reason)}"
        )
    if copies := len(kept) - len({plain(record.text) for record in kept}):
        settings.notes.append(
            f"{path.name}: {counted(copies, 'prompt')} {'differ' if copies > 1 else 'differs'} from another only in "
            "spaces, letter case or Unicode form. Each stays on the other's side of the split."
        )
    groups = _groups(records, twins)
    wordings: Counter[tuple[str, str]] = Counter()
    prompts = []
    for number, (text, concept, pair_id, where) in enumerate(kept):
        pair = concept, pair_id or _unused_pair_id(number, pair_ids)
        prompts.append(Prompt(str(number), text, *pair, wordings[pair], where, groups[text]))
        wordings[pair] += 1
    _check_sizes(path, prompts)
    return prompts


def held_out(prompts: Sequence[Prompt], seed: int) -> set[str]:
    """Choose about a quarter of each concept's prompts as the held-out test set, and return their ids.

    One seeded generator shuffles each concept's sorted pair ids, taking the concepts in sorted order, and the first
    max(1, round(n / 4)) pairs of each are held out. A pair takes its whole group (`Prompt.group`) with it, which
    counts towards the share of every concept that has pairs in that group.
    """
    sizes = _pair_sizes(prompts)
    group_of = {(prompt.concept, prompt.pair_id): prompt.group for prompt in prompts}
    members: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (concept, pair_id), group in group_of.items():
        members[group][concept].append(sizes[concept][pair_id])
    pairs_to_hold_out = {concept: _n_held_out(len(pairs)) for concept, pairs in sizes.items()}
    spare_prompts = {concept: pairs.total() - MIN_TRAINING_PROMPTS for concept, pairs in sizes.items()}
    generator, held_out_groups = random.Random(seed), set()
    for concept in sorted(sizes):
        pair_ids = sorted(sizes[concept])
        generator.shuffle(pair_ids)
        order = list(dict.fromkeys(group_of[concept, pair_id] for pair_id in pair_ids))
        # A group that takes a concept past its share is taken only if no other is left.
        for may_exceed, group in itertools.product((False, True), order):
            if pairs_to_hold_out[concept] <= 0:
                break
            parts = members[group].items()
            if group not in held_out_groups and all(
                sum(pairs) <= spare_prompts[c] and (may_exceed or len(pairs) <= pairs_to_hold_out[c])
                for c, pairs in parts
            ):
                held_out_groups.add(group)
                for c, pairs in parts:
                    pairs_to_hold_out[c] -= len(pairs)
                    spare_prompts[c] -= sum(pairs)
        if held_out_groups.isdisjoint(order):
            raise TwinLensError(
                f"{next(p.where for p in prompts if p.concept == concept)}: concept {shown(concept)} cannot be "
                f"split. Its prompts are twins or near-copies in {counted(len(order), 'group')}, and holding any "
                "out leaves a "
                f"concept fewer than {MIN_TRAINING_PROMPTS} to train on. Add prompts that are unlike these."
            )
    return {prompt.id for prompt in prompts if prompt.group in held_out_groups}


def _groups(records: Sequence[_Record], twins: bool) -> dict[str, int]:
    """Map each text to the number of its group: the prompts that must fall on one side of the train/test split.

    Texts are joined if they share a pair id or are near-copies. A duplicate row that is dropped still joins its pair
    to the pair of the row that is kept.
    """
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
    """Count the prompts that have each pair id, separately for each concept."""
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for prompt in prompts:
        sizes[prompt.concept][prompt.pair_id] += 1
    return sizes


def _unused_pair_id(number: int, given: set[str]) -> str:
    pair_id = f"#{number}"
    while pair_id in given:
        pair_id = f"#{pair_id}"
    return pair_id


def _check_spelling(records: Sequence[_Record]) -> None:
    """Raise an error if two concept names differ only in letter case or in a trailing `.0`.

    Spreadsheets capitalise on their own, and pandas writes 1 as 1.0. Either would split one concept into two.
    """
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
    """Raise an error if the same text is labelled with two different concepts."""
    first: dict[str, _Record] = {}
    clashes = [r for r in records if first.setdefault(r.text, r).concept != r.concept]
    if clashes:
        record, other = clashes[0], first[clashes[0].text]
        places = "; ".join(each.where.rpartition(", ")[2] for each in clashes[1:11])
        raise TwinLensError(
            f"{record.where}: the text {shown(record.text)} has the concept {shown(record.concept)}, and is also "
            f"in another pair, of {shown(other.concept)} ({other.where}). A text has one concept, so delete one of "
            "the two."
            + (
                f" The same holds for {counted(len(clashes) - 1, 'more row')}, beginning with {places}."
                if places
                else ""
            )
        )


def _check_sizes(path: Path, prompts: Sequence[Prompt]) -> None:
    """Raise an error unless there are at least two concepts, each with enough prompts for a train/test split."""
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
                f"{counted(len(sizes), 'pair')} can leave {counted(fewest, 'prompt')} to train on, and "
                f"{MIN_TRAINING_PROMPTS} are needed. Give it at least 3 pairs of two wordings, or 4 single prompts."
                + "".join(f" Or did you mean {shown(name)}?" for name in close)
            )
