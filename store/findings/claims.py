"""Wording a claim, and what each grade means. Every page, command and report words its claims with these functions."""

from math import isclose

from store.findings.claim_kinds import Row, kind_of
from store.findings.metrics import after_number
from store.findings.words import bracketed, counted, interval_text, listed, named_interval, p_text
from store.grading.metrics import default_min_effect, is_function, scores_answers
from store.grading.rules import CUT, DAMAGING, contradicting_check
from store.query.reader import Reader

GRADES = {
    "robust": "It beats its controls, holds across tasks, and is not small.",
    "small": "It beats its controls and holds across tasks, but its mean is too small to matter.",
    "inconsistent": "It beats its controls, but the tasks disagree, or its peak token alone gives the other sign.",
    "anecdotal": "It beats its controls, on fewer than six tasks.",
    "damaging": "It beats its controls by breaking the model, so any task would have moved.",
    "chance": "Controls of the same size do as much. Its interval bounds the effect.",
    "untested": "The edit changes nothing, or something that a grade needs is missing.",
}
COLUMNS = {
    "title": "Claim",
    "subject": "Subject",
    "edit": "Edit",
    "effect": "Effect",
    "interval": "95% interval",
    "grade": "Grade",
    "tasks": "Active tasks",
}
"""The headings of a table of claims, by the keys that `cells` returns."""

BEST_FIRST = (
    f"ORDER BY list_position({list(GRADES)}, grade), metric <> 'logprob', metric, abs(mean_effect) DESC, "
    "name, subject, claim"
)
"""A SQL clause that sorts claims by grade and then by effect size. Effects in different metrics cannot be compared,
so within a grade each metric's claims stand together, with the default's first.
"""

_CARRIES = {
    "anecdotal": "but on too few tasks to speak for others, which takes six",
    "small": "and holds across tasks, but is under {min_effect:g}{unit}",
    "robust": "and holds across tasks",
}
_LARGE_DIRECT_EFFECT = 5
"""If an edit's direct effect is at least this many times the smallest effect that matters (so 0.5 nats), and at least
twice its total effect, the sentence says that later layers make up for it.
"""


def details(reader: Reader, *sources: str) -> list[Row]:
    """Return the run's claims as rows of `described_claims`, the best graded first. With `sources`, return only
    claims of those.
    """
    rows = reader.records(f"FROM described_claims {BEST_FIRST}")
    return [row for row in rows if row["source"] in sources or not sources]


def number(value: float) -> str:
    """Format an effect with its sign and three significant digits."""
    return f"{value:+#.3g}".rstrip(".")


def unit_of(row: Row) -> str:
    """Return the unit that follows a claim's effect in a sentence that names its score: " nats", or else ""."""
    return " nats" if row["metric"] in ("logprob", "kl") else ""


def effect_text(row: Row) -> str:
    if row["mean_effect"] is None:
        return "–"
    return number(row["mean_effect"]) + after_number(row["metric"])


def interval_of(row: Row) -> str | None:
    return interval_text(row["ci_low"], row["ci_high"])


def grade_text(row: Row) -> str:
    """Word a claim's grade, with its verdict if it has one, such as "robust, supports"."""
    return ", ".join(filter(None, (row["grade"], row["verdict"])))


def marked_if_live(kind: str, row: Row) -> str:
    """Add "(live)" or "(live, outdated)" to a label if the row came from a live job."""
    if not row["live"]:
        return kind
    return f"{kind} (live, outdated)" if row["stale"] else f"{kind} (live)"


def title(row: Row) -> str:
    """Return a claim's kind and name, such as "Test: agreement"."""
    return f"{marked_if_live(kind_of(row).label, row)}: {row['name']}"


def heading(row: Row) -> str:
    """Return a claim's title, with the subject and the edit that tell it apart from other claims of the same name."""
    kind = kind_of(row)
    names_subject = (row["features"] or not kind.is_whole_result) and row["subject"] not in row["name"]
    subject = (
        f", {row['subject'] if row['features'] else kind.subject_in_brief(row)}" if names_subject else ""
    )
    return f"{title(row)}{subject} ({kind.edit_in_brief(row)})"


def cells(row: Row) -> dict[str, str]:
    """Return the texts of a claim's line in a table, by the keys of `COLUMNS`."""
    return {
        "title": title(row),
        "subject": row["subject"],
        "edit": kind_of(row).edit_in_brief(row),
        "effect": effect_text(row),
        "interval": interval_of(row) or "–",
        "grade": grade_text(row),
        "tasks": f"{row['n_active']} of {row['n_tasks']}",
    }


def claim_says(row: Row) -> str:
    """Word all that is known of a claim, from its row of `described_claims`: its effect, its grade and any caveats."""
    parts = (
        _effect,
        counted_as_one,
        _before_and_after,
        _grade,
        kind_of(row).remarks,
        _direct,
        _damage,
        _rank,
        _left_out,
    )
    return " ".join(filter(None, (part(row) for part in parts)))


def in_brief(row: Row) -> str:
    """Word a claim's effect and its grade."""
    return f"{_effect(row)} {_grade(row)}"


def beside_facts(row: Row) -> str:
    """Word what a claim's edit does, for a page that shows `facts`, and why it falls short if it is not robust."""
    shortfall = None if row["grade"] == "robust" else _grade(row)
    return " ".join(filter(None, (_effect(row, with_counts=False), _before_and_after(row), shortfall)))


def remarks(row: Row) -> str:
    """Word what `claim_says` has beyond `beside_facts` and `facts`."""
    parts = _agreeing, counted_as_one, kind_of(row).remarks, _direct, _rank, _left_out
    texts = [_grade(row) if row["grade"] == "robust" else None, *(part(row) for part in parts)]
    return " ".join(filter(None, texts))


def facts(row: Row) -> dict[str, str]:
    """Return the main numbers of a row of `charted_claims` as texts, by their headings. One that was not measured is
    left out.
    """
    texts, direct, damage = cells(row), row["direct_effect"], row["damage"]
    drawn = "" if row["n_drawn"] in (None, row["n_controls"]) else f"{row['n_drawn']} of "
    low, high = row["control_low"], row["control_high"]
    known = {COLUMNS[key]: texts[key] for key in ("grade", "effect", "interval", "tasks")} | {
        "95% of controls": "–" if low is None else f"{low:+z.2g} to {high:+z.2g}",
        "Controls": f"{drawn}{row['n_controls'] or 0}",
        "Corrected p": "–" if row["q_value"] is None else f"{row['q_value']:.3f}",
        "Direct effect": "–" if direct is None else number(direct),
        "Damage": "–" if damage is None else f"{damage:.2g} nats a token",
    }
    return {heading: text for heading, text in known.items() if text != "–"}


def _effect(row: Row, with_counts: bool = True) -> str:
    kind = kind_of(row)
    noun = kind.task_noun
    if not row["n_active"]:
        return f"{kind.edit_in_words(row)} was tried on {counted(row['n_tasks'], noun)}."
    counts = bracketed(
        named_interval(interval_of(row)),
        f"active on {row['n_active']} of {counted(row['n_tasks'], noun)}, {row['n_agree']} of them with that sign",
    )
    text = (
        f"{kind.edit_in_words(row)} changes {kind.score_in_words(row)} by "
        f"{number(row['mean_effect'])}{unit_of(row)}{counts if with_counts else ''}."
    )
    if row["share"] is None:
        return text
    return f"{text} That is {row['share']:z.0%} of {kind.whole_in_words(row)}."


def _agreeing(row: Row) -> str | None:
    if (row["n_active"] or 0) < 2:
        return None
    return f"The effect has the mean's sign on {row['n_agree']} of {counted(row['n_active'], kind_of(row).task_noun)}."


def counted_as_one(row: Row) -> str | None:
    """Say why a claim has fewer tasks than rows, or return None if it has as many."""
    if (row["n_task_rows"] or 0) <= row["n_tasks"]:
        return None
    alike = "share a prompt or mirror each other" if row["mode"] in ("interchange", CUT) else "share a prompt"
    return (
        f"Its {counted(row['n_task_rows'], kind_of(row).task_noun)} count as {row['n_tasks']}, since those that "
        f"{alike} are averaged first."
    )


def _before_and_after(row: Row) -> str | None:
    """Word the mean score before and after the edit, since even a robust effect can leave the model's answers as they
    were.
    """
    if (before := row["score_before"]) is None:
        return None
    metric = row["metric"]
    is_chosen = metric in ("prob", "kl") or is_function(metric)
    noun = "score" if is_chosen or metric == "logprob" else metric
    # Two decimals would hide the change in a small probability, or in a score of unknown size.
    first, second = (
        format(each, "z.3g" if is_chosen else "z.2f") for each in (before, before + row["mean_effect"])
    )
    text = f"The mean {noun} " + (
        f"stays at {first}" if first == second else f"goes from {first} to {second}"
    )
    if row["foiled"] != 1 or not scores_answers(metric):
        return f"{text}."
    return (
        f"{text}, and {kind_of(row).win} on {row['n_ahead_before']} before and {row['n_ahead_after']} after."
    )


def _grade(row: Row) -> str:
    grade = row["grade"]
    if grade == "untested":
        return f"Grade: untested, since {row['untested_because']}."
    p = _p_values(row)
    if grade == "chance":
        stopped = row["n_drawn"] != row["n_controls"]
        settled = f", which was settled after {row['n_drawn']} of {row['n_controls']}" if stopped else ""
        return f"Grade: chance. It does not beat its controls {p}{settled}."
    if grade == "damaging":
        return (
            f"Grade: damaging. It beats its controls {p}, but {kind_of(row).damage}, so this says nothing of "
            "what the model uses."
        )
    if grade == "inconsistent":
        return f"Grade: inconsistent. It beats its controls {p}, but {_disagreement(row)}"
    carries = _CARRIES[grade].format(**row, unit=unit_of(row))
    if row["verdict"] is None:
        return (
            f"Grade: {grade}. It moves the predictions beyond its controls {p}, {carries}. A divergence has no "
            "direction, so there is no verdict."
        )
    hypothesis = "a high score" if is_function(row["metric"]) else kind_of(row).hypothesis
    return f"Grade: {grade}. It {row['verdict']} {hypothesis} beyond its controls {p}, {carries}."


def _p_values(row: Row) -> str:
    text = p_text(row["p_value"])
    if isclose(row["p_value"], 1 / (row["n_controls"] + 1)):
        text += f", the least that {row['n_controls']} controls allow"
    if row["q_value"] != row["p_value"]:
        text += f", {row['q_value']:.3f} once corrected"
    return f"({text})"


def _disagreement(row: Row) -> str:
    if not (check := contradicting_check(row)):
        return "the tasks disagree too much to speak for others."
    token = (
        "its peak token" if check == "peak_effect" else "the token that stands out from the prompt's median"
    )
    return (
        f"the same edit at {token} alone gives {number(row[check])}{unit_of(row)}, against "
        f"{number(row['mean_effect'])} at all of them. Zero may not be this direction's neutral value. "
        "Counterfactuals would settle it: give each task one."
    )


def _direct(row: Row) -> str | None:
    direct, whole = row["direct_effect"], row["mean_effect"]
    # Only its user can say what is large for a function, by giving `min_effect`.
    smallest = default_min_effect(row["metric"]) or row["min_effect"]
    if (
        not (direct and smallest)
        or abs(direct) < _LARGE_DIRECT_EFFECT * smallest
        or abs(whole / direct) > 0.5
    ):
        return None
    return (
        f"Its direct effect, with no later layer responding, is {number(direct)}{unit_of(row)}: later layers make up "
        "for it."
    )


def _damage(row: Row) -> str | None:
    return None if row["damage"] is None else f"Damage to ordinary text: {row['damage']:.2g} nats a token."


def _rank(row: Row) -> str | None:
    if row["active_rank"] is None or row["n_ranked"] <= 1:
        return None
    rivals = "active features" if row["features"] else "sets of heads"
    return (
        f"By size of effect its mean rank is {row['active_rank']:.1f} of {row['n_ranked']:.0f} {rivals} that were "
        "edited likewise."
    )


def _left_out(row: Row) -> str:
    texts = []
    if row["sinks"]:
        texts.append(f"Not edited, as attention sinks in mid-prompt: {listed(map(repr, row['sinks']))}.")
    if n := row["n_left_out"]:
        texts.append(f"Left out: {counted(n, 'pair')} whose two prompts are the same or do not line up.")
    return " ".join(texts)


def titled(row: Row) -> str:
    return f"{title(row)}. {claim_says(row)}"


def sentences(reader: Reader, *sources: str) -> list[str]:
    """Return a text for each claim of these sources, the best graded first. Each opens with its title, unless
    `reader` is of one live job.
    """
    return list(map(claim_says if reader.job else titled, details(reader, *sources)))


def warnings(reader: Reader) -> list[str]:
    """Warn of the claims whose edits break the model on ordinary text."""
    sql = "SELECT DISTINCT name FROM claims WHERE grade = 'damaging' AND damage IS NOT NULL ORDER BY name"
    if not (damaging := reader.query(sql)["name"].to_list()):
        return []
    return [
        f"An edit for {listed(damaging)} changes predictions on ordinary text by {DAMAGING} nats a token or "
        "more. Its effect on the tasks may come from breaking the model."
    ]
