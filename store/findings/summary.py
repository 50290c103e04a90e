"""All of a run's findings and warnings, gathered from the `Topic`s and `Check`s that the experiments declare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from store.findings import claims, conclusions, conflicts, inputs
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claim_warnings import may_concern
from store.findings.declared import declared_in_sentences
from store.query.reader import Reader

CLAIMS_TOPIC = "Claims"
"""The heading of the first topic, which sums up the claims of all experiments."""

Finding = Callable[[Reader], list[str] | str | None]
"""A function that words some of a run's rows as one sentence or several. Without such rows it returns None or []."""


@dataclass(frozen=True)
class Topic:
    """One heading of a run's findings in the report and in `twinlens runs`, with the sentences below it."""

    heading: str
    order: int
    """Topics are listed with the lowest order first."""
    parts: tuple[Finding | ClaimKind, ...]
    """The sources of its sentences, in order. A kind of claim stands for the text of each claim of that kind."""


@dataclass(frozen=True)
class Check:
    """A source of warnings about a run, which the Overview, the report and `twinlens runs` show."""

    warnings: Callable[[Reader], list[str]]
    order: int
    """Warnings are listed with the lowest order first."""
    of_one_prompt: bool = False
    """Whether it also checks a live edit of one prompt, from the Workbench or from `probe`."""
    is_about: Callable[[Row], bool] = lambda _: False
    """Tells whether its warnings can concern a claim. `claim_warnings.about` narrows that down for one warning."""
    of_whole_run: bool = False
    """Whether its warnings put all results in doubt, as a dictionary of another model does, and so stand above them."""


_SHARED_CHECKS = (
    Check(
        claims.warnings,
        0,
        is_about=lambda claim: claim["grade"] == "damaging" and claim["damage"] is not None,
    ),
    Check(inputs.of_live_tasks, 25, is_about=lambda claim: claim["live"]),
    Check(conflicts.of_dictionaries, 60, of_whole_run=True),
    Check(conflicts.of_lenses, 90, of_whole_run=True),
)


def sentence_about(sql: str, says: Callable[[pl.DataFrame], str]) -> Callable[[Reader], str | None]:
    """Make a finding that words the rows of a query with `says`, and says nothing if the query has no rows."""
    return lambda reader: says(rows) if len(rows := reader.query(sql)) else None


def findings_by_topic(reader: Reader) -> dict[str, list[str]]:
    """Return a run's findings so far by heading, without the headings that have none. Live claims are included."""
    every_claim = claims.details(reader)

    def sentences_of(part: Finding | ClaimKind) -> list[str]:
        if isinstance(part, ClaimKind):
            return [claims.titled(row) for row in every_claim if row["source"] == part.source]
        texts = part(reader) or []
        return [texts] if isinstance(texts, str) else texts

    topics = {CLAIMS_TOPIC: conclusions.conclusions(conclusions.with_context(reader, every_claim))}
    for topic in declared_in_sentences(Topic):
        topics[topic.heading] = [text for part in topic.parts for text in sentences_of(part)]
    return {heading: texts for heading, texts in topics.items() if texts}


def findings(reader: Reader) -> list[str]:
    """Return a run's findings as one list, without headings."""
    return [text for texts in findings_by_topic(reader).values() for text in texts]


def checks() -> list[Check]:
    """Return the checks that every run has and those that experiments declare, in order."""
    return sorted([*_SHARED_CHECKS, *declared_in_sentences(Check)], key=lambda check: check.order)


def warnings(reader: Reader) -> list[str]:
    """Return every warning that a reader should see before concluding anything from a run."""
    return [text for check in checks() for text in check.warnings(reader)]


def warnings_by_claim(rows: Sequence[Row], run_check: Callable[[Check], list[str]]) -> dict[str, list[str]]:
    """Return the warnings about each of these claims that has any, by its id.

    `run_check` gives a check's warnings. It is called only for the checks that can concern one of the claims.
    """
    by_claim: dict[str, list[str]] = {}
    for check in checks():
        concerned = list(filter(check.is_about, rows))
        for text in run_check(check) if concerned else ():
            for row in concerned:
                if may_concern(text, row):
                    by_claim.setdefault(row["claim"], []).append(text)
    return by_claim
