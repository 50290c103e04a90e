"""Checking a source's verdicts on the model's continuations against ours, and its hosted lens
reads against its local ones.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from compute.experiments.lens.rows import LISTED
from compute.published.arithmetic.formats import Continuation, Greedy, Sample
from compute.published.checks import Check, compare
from store.findings.words import counted
from store.query.reader import Reader

TextKey = tuple[str, str, str, str, int | None]
"""A continuation is identified by its item set, item, variant, kind (greedy or sample) and seed."""

PARITY = 3
"""The published study reports its second lens only if hosted and local counts of rank 1 differ by at most this."""

_PARSERS = "The recorded parser reads unsigned runs of digits; ours also reads signs and decimals."
_BOTH_READS = """
SELECT lens, item_set, item, variant, hosted.rank, own.rank, own.rank_kind
FROM (FROM lens_ranks WHERE source = 'api' AND role = 'intermediate') hosted
JOIN (FROM lens_ranks WHERE source = 'local') own USING (lens, item_set, item, variant, role, concept)
QUALIFY row_number() OVER (PARTITION BY lens, item_set, item, variant ORDER BY own.rank_kind <> 'top8') = 1
"""


def label(item_set: str, item: str, variant: str) -> str:
    """Name one variant of an item for the table of checks, as in `paper/item01 (space)`."""
    return f"{item_set}/{item} ({variant})"


def texts(continuations: Sequence[Continuation]) -> dict[TextKey, Greedy | Sample]:
    """Collect the greedy and sampled texts by key. If several records have the same text's key, the first is used."""
    by_key: dict[TextKey, Greedy | Sample] = {}
    for each in continuations:
        by_key.setdefault((*each.key, "greedy", None), each.greedy)
        for sample in each.samples:
            by_key.setdefault((*each.key, "sample", sample.seed), sample)
    return by_key


def flags(continuations: Sequence[Continuation], reader: Reader) -> Iterator[Check]:
    """Compare the source's verdicts on each continuation (correct, leaks, passes the gate) with
    those that we compute.
    """
    recorded = texts(continuations)
    ours = "SELECT item_set, item, variant, kind, seed, first_number, correct, leaks FROM lens_flags"
    for item_set, item, variant, kind, seed, first_number, correct, leaks in reader.query(ours).rows():
        text = recorded[item_set, item, variant, kind, seed]
        subject = f"{label(item_set, item, variant)}, {kind if seed is None else f'sample {seed}'}"
        note = f"The text is {text.text!r}. {_PARSERS if text.first_number != first_number else ''}".strip()
        yield compare("flags", subject, "first number", text.first_number, first_number, note=note)
        yield compare("flags", subject, "correct", text.correct, correct, note=note)
        yield compare("flags", subject, "leaks", text.leaks, leaks, note=note)

    gates = {(row["item_set"], row["item"]): row for row in reader.records("FROM lens_gate")}
    for each in continuations:
        # Without samples, the recorded gate reads "failed" where it means "not run".
        if each.samples and each.variant == "space":
            subject, gate = label(*each.key), gates[each.item]
            yield compare("flags", subject, "share of samples correct", each.assert_rate, gate["assert_rate"])
            yield compare("flags", subject, "any text leaks", each.leak_any, gate["leaks"])
            yield compare("flags", subject, "passes the gate", each.admissible, gate["gated"])
            first = recorded[*each.key, "greedy", None].text
            note = "Two passes wrote different greedy texts. The first pass's is stored and judged."
            yield compare("flags", subject, "greedy text", repr(each.greedy.text), repr(first), note=note)


def hosted_and_local(reader: Reader) -> Iterator[Check]:
    """Compare each intermediate's rank in the hosted API's top eight with its rank in the local
    read of the same prompt.

    If the local capture has no lists of top tokens, its exact rank is used instead.
    """
    firsts = defaultdict(list)
    for lens, item_set, item, variant, hosted, local, kind in reader.query(_BOTH_READS).rows():
        subject = label(item_set, item, variant)
        note = "The local capture has no lists, so this is its exact rank." if kind == "exact" else None
        for measure, hosted_value, local_value in (
            ("intermediate at rank 1", hosted == 1, local == 1),
            ("rank of the intermediate", _rank_within_list(hosted), _rank_within_list(local)),
        ):
            yield compare(
                "hosted_and_local", subject, f"{measure} ({variant})", hosted_value, local_value, note=note
            )
        if variant == "space":
            firsts[lens].append((hosted == 1, local == 1))
    for lens, pairs in firsts.items():
        hosted, local = (float(sum(side)) for side in zip(*pairs, strict=True))
        note = "By the study's own rule, its second lens would go unreported."
        measure = f"items at rank 1, equal within {PARITY}"
        yield compare(
            "hosted_and_local", f"{lens}, {counted(len(pairs), 'item')}", measure, hosted, local, PARITY, note
        )


def _rank_within_list(rank: int | None) -> int | str:
    return rank if rank is not None and rank <= LISTED else f"beyond {LISTED}"
