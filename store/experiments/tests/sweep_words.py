"""Wording a sweep as a whole: what was measured, what was graded on which tasks, and what was found."""

import polars as pl

from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claims import GRADES, grade_text, number
from store.findings.conclusions import tally
from store.findings.metrics import after_number
from store.findings.words import bracketed, counted, interval_text, joined, layers_text
from store.grading.rules import LEVEL
from store.query.reader import Reader

ONE_SWEEP = """FROM sweep_results WHERE test = $test
ORDER BY if(swept IN ('layer', 'coefficient'), 0, abs(mean_effect)) DESC NULLS LAST, member"""
NAMES = "SELECT DISTINCT test FROM sweep_results ORDER BY test"
NOUNS = {
    "layer": "layer",
    "heads": "head",
    "features": "feature",
    "neurons": "neuron",
    "coefficient": "coefficient",
}
"""The word for one member, by the list that is swept."""
_MOST_WITH_NUMBERS = 2
"""Of more members with one grade, the sentence gives only the strongest's effect."""
_PLAIN = ClaimKind(source="sweep", label="Sweep", plural="Sweeps")


def member_name(row: Row) -> str:
    """Return the few words that tell a member from the others of its sweep, such as "layer 4" or "head 9.1"."""
    if row["swept"] == "coefficient":
        return f"coefficient {row['coefficient']:g}"
    return f"layer {row['layer']}" if row["swept"] == "layer" else row["subject"]


def sweep_says(rows: pl.DataFrame) -> str:
    """Word one sweep from its rows of `sweep_results`."""
    members = rows.to_dicts()
    graded = [row | {"name": member_name(row)} for row in members if row["grade"]]
    parts = (_measured(members), _graded(members, graded), _findings(graded), _read_and_used(members))
    return " ".join(filter(None, parts))


def sweep_findings(reader: Reader) -> list[str]:
    """Word each of a run's sweeps, the live ones too."""
    rows = reader.query(
        "FROM (FROM sweep_results UNION ALL BY NAME FROM live_sweep_results) ORDER BY job NULLS FIRST, test, member"
    )
    texts = []
    for sweep in rows.partition_by("job", "test"):
        mark = "" if sweep["job"][0] is None else " (live, outdated)" if sweep["stale"][0] else " (live)"
        texts.append(f"Sweep{mark}: {sweep['test'][0]}. {sweep_says(sweep)}")
    return texts


def search_in_words(members: list[Row]) -> str:
    """For a methods section, say among how many members a graded one was found, and on which tasks."""
    first, n_graded = members[0], sum(bool(row["grade"]) for row in members)
    layers = sorted({row["layer"] for row in members if row["layer"] is not None})
    where = bracketed(layers_text(layers[0], layers[-1]) if layers else None)
    text = (
        f"It is one of a sweep of {counted(len(members), NOUNS[first['swept']])}{where}, each edited alone on "
        f"{counted(first['n_tasks'], 'task')}."
    )
    if not first["n_choosing"]:
        return text
    return (
        f"{text} The {n_graded} strongest on {first['n_choosing']} of those tasks were graded on the others."
    )


def _measured(members: list[Row]) -> str:
    first = members[0]
    edit = _PLAIN.edit_in_brief(first | {"coefficient": None} if first["swept"] == "coefficient" else first)
    of = f" of {first['subject']}" if first["swept"] == "coefficient" else ""
    text = (
        f"{counted(len(members), NOUNS[first['swept']])}{of} were each measured alone on "
        f"{counted(first['n_tasks'], 'task')} ({edit})."
    )
    if n := first["n_left_out"]:
        text += f" Left out: {counted(n, 'pair')} whose two prompts are the same or do not line up."
    return text


def _graded(members: list[Row], graded: list[Row]) -> str:
    n_choosing, n_tasks = members[0]["n_choosing"], members[0]["n_tasks"]
    if not graded:
        return (
            "None has an effect on the tasks that choose, so none is graded."
            if n_choosing
            else "None is graded."
        )
    if not n_choosing:
        return f"All are graded, as one family: {tally(graded)}."
    return (
        f"The best {len(graded)} on {n_choosing} of the tasks are graded on the other {n_tasks - n_choosing}, as one "
        f"family: {tally(graded)}. The other {len(members) - len(graded)} had no controls and have no grade."
    )


def _findings(graded: list[Row]) -> str:
    """List the members that beat their controls, with their effects on the tasks that graded them."""
    texts = []
    for grade in (grade for grade in GRADES if grade not in ("chance", "untested")):
        with_grade = sorted(
            (row for row in graded if row["grade"] == grade), key=lambda row: -abs(row["graded_effect"])
        )
        for words in dict.fromkeys(map(grade_text, with_grade)):
            alike = [row for row in with_grade if grade_text(row) == words]
            texts.append(f"{words.capitalize()}: {_effects(alike)}.")
    for reason in dict.fromkeys(row["untested_because"] for row in graded if row["untested_because"]):
        names = ", ".join(row["name"] for row in graded if row["untested_because"] == reason)
        texts.append(f"Untested, since {reason}: {names}.")
    # Without these, a member that only just fails would look unlike one that only just passes.
    if missed := [row for row in graded if row["grade"] == "chance" and row["p_value"] <= float(LEVEL)]:
        missed.sort(key=lambda row: -abs(row["graded_effect"]))
        texts.append(f"Chance only once corrected: {_effects(missed)}.")
    elif graded and all(row["grade"] == "chance" for row in graded):
        texts.append("None of the graded ones beats its controls.")
    return " ".join(texts)


def _effects(strongest_first: list[Row]) -> str:
    if len(strongest_first) > _MOST_WITH_NUMBERS:
        return f"{_effect(strongest_first[0])}, and then {joined(row['name'] for row in strongest_first[1:])}"
    return "; ".join(map(_effect, strongest_first))


def _effect(row: Row) -> str:
    interval = interval_text(row["graded_low"], row["graded_high"])
    text = f"{row['name']}, {number(row['graded_effect'])}{after_number(row['metric'])}"
    n_active, n_grading = row["graded_active"], row["n_tasks"] - row["n_choosing"]
    return text + bracketed(
        interval and f"95% interval {interval}",
        f"active on {n_active} of {n_grading}" if n_active < n_grading else None,
    )


def _read_and_used(members: list[Row]) -> str | None:
    """For a sweep over the layers of a fit, give the range of its accuracy and its largest share."""
    if members[0]["swept"] != "layer" or members[0]["accuracy"] is None:
        return None
    low, high = (f"{pick(row['accuracy'] for row in members):.2f}" for pick in (min, max))
    name = "interchange accuracy" if members[0]["method"] == "das" else "accuracy"
    text = f"The fit's held-out {name} is " + (
        f"{low} at every layer." if low == high else f"{low} to {high}."
    )
    if not (shares := [row for row in members if row["share"] is not None]):
        return text
    top = max(shares, key=lambda row: row["share"])
    overshoots = (
        " That is more than the counterfactual prompt itself does." if (top["share_low"] or 0) > 1 else ""
    )
    return (
        f"{text} Over all tasks, its share of the effect of replacing the whole prompt is largest at "
        f"{member_name(top)}: {top['share']:z.0%}.{overshoots}"
    )
