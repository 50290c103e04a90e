"""Summing up a run's claims in a few sentences: what drives behaviour, what does not, and the count of each grade."""

from collections import defaultdict
from collections.abc import Sequence

from store.findings.claim_kinds import Row, by_kind, kind_of
from store.findings.claims import GRADES
from store.findings.words import bracketed, counted, joined, listed

_MOST_CLAUSES = 6
_MOST_NULLS_NAMED = 3


def conclusions(rows: Sequence[Row]) -> list[str]:
    """Return sentences that count all claims by grade, say what they show, and count each kind. Return [] if there
    are no claims.
    """
    return [overall(rows), *headline(rows), *counts_by_kind(rows)] if rows else []


def tally(rows: Sequence[Row], with_names: bool = False) -> str:
    """Count claims by grade, the best grade first, such as "2 robust, 5 chance". With `with_names`, also list their
    names.
    """
    parts = []
    for grade in GRADES:
        if names := [row["name"] for row in rows if row["grade"] == grade]:
            parts.append(f"{len(names)} {grade}" + (f" ({listed(sorted(set(names)))})" if with_names else ""))
    return ", ".join(parts)


def overall(rows: Sequence[Row]) -> str:
    n_live, n_outdated = (sum(row[mark] for row in rows) for mark in ("live", "stale"))
    marks = bracketed(
        f"{n_live} asked live" if n_live else None, f"{n_outdated} now outdated" if n_outdated else None
    )
    return f"{counted(len(rows), 'claim')}{marks}: {tally(rows)}."


def headline(rows: Sequence[Row]) -> list[str]:
    """Say which subjects drive which behaviours, and for which that was not shown. `rows` has the best graded first.

    Only robust claims count as showing anything. Outdated claims are left out.
    """
    current = [row for row in rows if not row["stale"]]
    robust = defaultdict(list)
    for row in current:
        if row["grade"] == "robust":
            robust[_wording(row)].append(row)
    texts = [
        f"{opening} {_subjects_and_behaviours(robust[opening, link], link)}."
        for opening, link in (_USED, _MOVES, _PUSHES, _OPPOSES)
        if robust[opening, link]
    ]
    return [*(texts or ["No claim is robust."]), *_not_shown(current)]


_USED, _MOVES = ("The model uses", "for"), ("Its predictions move with", "on")
_PUSHES, _OPPOSES = ("It can be steered with", "towards"), ("The opposite of the hypothesis holds for", "on")


def _wording(row: Row) -> tuple[str, str]:
    """Return how a sentence on a robust claim opens, and the word between its subject and its behaviour.

    Adding something shows what it can do, and not that the model uses it.
    """
    if row["verdict"] != "supports":
        return _OPPOSES if row["verdict"] else _MOVES
    adds = row["mode"] == "inject" or (row["mode"] == "scale" and not row["takes_away"])
    return _PUSHES if adds else _USED


def _behaviour(row: Row) -> str:
    return "its own tasks" if row["subject"] in row["name"] else f"“{row['name']}”"


def _subjects_and_behaviours(rows: Sequence[Row], link: str) -> str:
    """Name each behaviour's strongest subject, and count its others. A subject is named once for all its behaviours."""
    subjects_of: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        general = None if row["features"] else kind_of(row).subject_in_general
        subjects_of[row["name"], _behaviour(row)][general or row["subject"]] = None
    behaviours_of = defaultdict(list)
    for (_, behaviour), (strongest, *others) in subjects_of.items():
        behaviours_of[strongest].append(behaviour + bracketed(f"with {len(others)} more" if others else None))
    clauses = [f"{subject} {link} {joined(behaviours)}" for subject, behaviours in behaviours_of.items()]
    return _clauses(clauses)


def _not_shown(rows: Sequence[Row]) -> list[str]:
    """Name the tested behaviours for which a kind of experiment has no robust claim."""
    clauses = []
    for kind, claims in by_kind(row for row in rows if row["grade"] != "untested"):
        shown = {row["name"] for row in claims if row["grade"] == "robust"}
        unshown = {row["name"]: row for row in claims if row["name"] not in shown}
        if len(unshown) > _MOST_NULLS_NAMED:
            share = f"{len(unshown)} of {counted(len(unshown) + len(shown), kind.name_noun)}"
            clauses.append(f"{kind.subject_in_general or 'the subject'} in {share}")
        elif unshown and kind.subject_in_general:
            clauses.append(
                f"{kind.subject_in_general} on {joined(sorted(map(_behaviour, unshown.values())))}"
            )
        else:
            clauses += [f"{row['subject']} on {_behaviour(row)}" for row in unshown.values()]
    return [f"No robust effect was shown for {_clauses(clauses)}."] if clauses else []


def _clauses(clauses: Sequence[str]) -> str:
    more = [f"and {len(clauses) - _MOST_CLAUSES} more"] if len(clauses) > _MOST_CLAUSES else []
    return "; ".join([*clauses[:_MOST_CLAUSES], *more])


def counts_by_kind(rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each kind of claim, which counts its claims by grade."""
    return [f"{kind.plural}: {tally(claims, kind.names_in_count)}." for kind, claims in by_kind(rows)]
