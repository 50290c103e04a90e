"""Summing up a run's claims in a few sentences: what drives behaviour, what does not, and the count of each grade."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from store.findings.claim_kinds import ClaimKind, Row, by_kind, claim_kinds, kind_of
from store.findings.claims import GRADES
from store.findings.words import bracketed, counted, joined, listed
from store.grading.rules import FEWEST_TASKS
from store.query.reader import Reader

_MOST_CLAUSES = 6
_MOST_NULLS_NAMED = 3
_MOST_AT_ONCE = 3
_THIS_FEATURE = "this feature"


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
            parts.append(
                f"{len(names):,} {grade}" + (f" ({listed(sorted(set(names)))})" if with_names else "")
            )
    return ", ".join(parts)


def overall(rows: Sequence[Row]) -> str:
    n_live, n_outdated = (sum(row[mark] for row in rows) for mark in ("live", "stale"))
    marks = bracketed(
        f"{n_live} asked live" if n_live else None, f"{n_outdated} now outdated" if n_outdated else None
    )
    return f"{counted(len(rows), 'claim')}{marks}: {tally(rows)}."


def answer(rows: Sequence[Row]) -> str:
    """Say what the robust ones of some claims show, or that none is robust, and count all by grade."""
    shown = [text for text in headline(rows) if not text.startswith((_NOT_SHOWN, _NOR))]
    return " ".join([*shown, f"{counted(len(rows), 'claim')}: {tally(rows)}."])


def of_one_feature(rows: Sequence[Row]) -> list[Row]:
    """Return claims about one feature, with "this feature" as their subject wherever it was edited alone."""
    return [
        row
        if row["feature"] is None
        else row | {"subject": _THIS_FEATURE, "name": row["name"].replace(row["subject"], _THIS_FEATURE)}
        for row in rows
    ]


def with_context(reader: Reader, rows: Sequence[Row]) -> list[Row]:
    """Add to the strongest robust claims what `headline` says of them beyond their rows, such as a sweep's size."""
    strongest: dict[tuple[str, str], Row] = {}
    for row in rows:
        if row["grade"] == "robust" and not row["stale"]:
            strongest.setdefault((row["source"], row["name"]), row)
    context = {
        row["claim"]: kind.context(replace(reader, job=row["job"]), row)
        for kind, claims in by_kind(strongest.values())
        for row in claims[:_MOST_CLAUSES]
    }
    return [row | context.get(row["claim"], {}) for row in rows]


def headline(rows: Sequence[Row]) -> list[str]:
    """Say which subjects drive which behaviours, and for which that was not shown. `rows` has the best graded first.

    Only robust claims count as showing anything. Outdated claims are left out.
    """
    current = [row for row in rows if not row["stale"]]
    robust, worded_by_kind = defaultdict(list), []
    for row in (row for row in current if row["grade"] == "robust"):
        if kind_of(row).own_opening and row["verdict"] == "supports":
            worded_by_kind.append(row)
        else:
            robust[_wording(row)].append(row)
    texts = [
        _shown(robust[wording], *wording, current)
        for wording in (_USED, _MOVES, _PUSHES, _OPPOSES)
        if robust[wording]
    ]
    texts += [f"{kind.own_opening} {kind.own_summary(claims)}" for kind, claims in by_kind(worded_by_kind)]
    return [*(texts or [_NONE_ROBUST]), *_not_shown(current)]


def main_and_further(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a long `headline` into what a page shows at once and what it shows on request.

    What the model uses, what steers it, what opposes its hypothesis and the features' null results always show.
    """
    openings = (_NOR, *(kind.own_opening for kind in claim_kinds() if kind.own_opening))
    further = [text for text in texts[1:] if text.startswith(openings)] if len(texts) > _MOST_AT_ONCE else []
    return [text for text in texts if text not in further], further


def split_opening(text: str) -> tuple[str, str]:
    """Split a text of `headline` into its opening words, which a page sets in bold, and the rest."""
    openings = [_USED[0], _MOVES[0], _PUSHES[0], _OPPOSES[0], _NONE_ROBUST, _NOT_SHOWN, _NOR]
    openings += [kind.own_opening for kind in claim_kinds() if kind.own_opening]
    opening = next(each for each in openings if text.startswith(each))
    return opening, text.removeprefix(opening)


_USED, _MOVES = ("The model uses", "for"), ("Its predictions move with", "on")
_PUSHES, _OPPOSES = ("It can be steered with", "towards"), ("The opposite of the hypothesis holds for", "on")
_NONE_ROBUST, _NOT_SHOWN, _NOR = "No claim is robust.", "No robust effect was shown", "Nor was one shown"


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


def _shown(rows: Sequence[Row], opening: str, link: str, all_rows: Sequence[Row]) -> str:
    """Word some robust claims. Those about features come first, in a sentence of their own."""
    of_features = [row for row in rows if row["features"]]
    others = [row for row in rows if not row["features"]]
    text = f"{opening} {_subjects_and_behaviours(of_features or others, link)}."
    if of_features and others:
        also = "It also uses" if (opening, link) == _USED else "The same holds for"
        text += f" {also} {_subjects_and_behaviours(others, link)}."
    if (opening, link) != _PUSHES:
        return text
    # Steering with a feature is easily taken to show that the model uses it.
    removals = [row for row in all_rows if row["mode"] == "ablate" and row["grade"] != "untested"]
    unused = {row["subject"] for row in removals} - {
        row["subject"] for row in removals if row["grade"] == "robust"
    }
    steering = dict.fromkeys(row["subject"] for row in of_features)
    if not (named := [subject for subject in steering if subject in unused - {_THIS_FEATURE}]):
        return text
    return f"{text} Ablating {'the feature' if len(steering) == 1 else joined(named)} has shown no robust effect."


def _subjects_and_behaviours(rows: Sequence[Row], link: str) -> str:
    """Name the subjects of each kind for each behaviour. A subject is named once for all its behaviours."""
    claims_of = defaultdict(list)
    for row in rows:
        claims_of[row["name"], _behaviour(row), None if row["features"] else row["source"]].append(row)
    behaviours_of = defaultdict(list)
    for (_, behaviour, _), claims in claims_of.items():
        subject, aside = kind_of(claims[0]).subjects_together(claims)
        behaviours_of[subject].append(behaviour + bracketed(aside))
    for behaviours in behaviours_of.values():  # brackets at the end would seem to speak for all
        behaviours.sort(key=lambda words: not words.endswith(")"))
    text = _clauses(
        [f"{subject} {link} {joined(behaviours)}" for subject, behaviours in behaviours_of.items()]
    )
    return f"SAE {text}" if link == _USED[1] and text.startswith("feature") else text


def _not_shown(rows: Sequence[Row]) -> list[str]:
    """Name the tested behaviours for which a kind of experiment has no robust claim. Features come first, in a
    sentence of their own.
    """
    of_features: list[str] = []
    others: list[str] = []
    for kind, claims in by_kind(row for row in rows if row["grade"] != "untested"):
        shown = {row["name"] for row in claims if row["grade"] == "robust"}
        if unshown := [row for row in claims if row["name"] not in shown]:
            clauses = of_features if all(row["features"] for row in unshown) else others
            verb, *other_verbs = {kind.edit_as_verb(row) for row in unshown}
            clauses += [
                clause if other_verbs or not verb else f"{verb} {clause}"
                for clause in _null_clauses(kind, unshown, len(claims))
            ]
    parts = filter(None, (of_features, others))
    return [
        f"{opening} for {_clauses(part)}." for opening, part in zip((_NOT_SHOWN, _NOR), parts, strict=False)
    ]


def _null_clauses(kind: ClaimKind, rows: Sequence[Row], n_of_kind: int) -> list[str]:
    """Name a few claims of one kind by subject and behaviour, or count many."""
    if len(rows) > _MOST_NULLS_NAMED:
        share = "any of the" if len(rows) == n_of_kind else f"{len(rows):,} of the"
        noun = f"{kind.label} claims" if kind.plural == kind.label else kind.plural
        n_tasks = max(row["n_active"] for row in rows)
        too_few = f"each on {'at most ' if n_tasks > 1 else ''}{counted(n_tasks, kind.task_noun)}, too few to be robust"
        return [
            f"{share} {n_of_kind:,} {noun[0].lower()}{noun[1:]}{bracketed(too_few if n_tasks < FEWEST_TASKS else None)}"
        ]
    rows = sorted(rows, key=_behaviour)
    each = dict.fromkeys(f"{kind.subject_in_summary(row)} on {_behaviour(row)}" for row in rows)
    if kind.subject_in_general is None:
        return list(each)
    if all(row["features"] for row in rows):
        return [f"{joined(each)} ({'each ' if len(each) > 1 else ''}{kind.subject_in_general})"]
    return [f"{kind.subject_in_general} on {joined(dict.fromkeys(map(_behaviour, rows)))}"]


def _clauses(clauses: Sequence[str]) -> str:
    more = [f"and {len(clauses) - _MOST_CLAUSES:,} more"] if len(clauses) > _MOST_CLAUSES else []
    return "; ".join([*clauses[:_MOST_CLAUSES], *more])


def counts_by_kind(rows: Sequence[Row]) -> list[str]:
    """Return a sentence for each kind of claim, which counts its claims by grade."""
    return [f"{kind.plural}: {tally(claims, kind.names_in_count)}." for kind, claims in by_kind(rows)]
