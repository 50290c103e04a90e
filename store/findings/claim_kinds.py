"""The kinds of claim that experiments grade, with the words and the page of each kind."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from store.findings.declared import declared_in_sentences
from store.findings.metrics import score_name
from store.grading.rules import CUT, KEPT_EDGES
from store.jobs.task_request import KEPT_ALONE
from store.query.reader import Reader

Row = dict[str, Any]
"""One claim, as a row of the view `described_claims` or `claim_details`."""

_EDITS = {
    "ablate": "Ablating {subject}",
    "mean": "Setting {subject} to the mean",
    "scale": "Multiplying {subject} by {coefficient:g}",
    "inject": "Adding {coefficient:g} times {subject}",
    "interchange": "Setting {subject} to the counterfactual's value",
    CUT: "Cutting {subject}",
}

_VERBS = {
    "ablate": ("ablating", "ablated"),
    "mean": ("mean-ablating", "set to the mean"),
    "scale": ("scaling", "scaled"),
    "inject": ("adding", "added"),
    "interchange": ("patching", "patched"),
    CUT: ("cutting", "cut"),
}
_OF_A_FIT = re.compile(r"the \w+ of the fit (.*) \(\w+\)")
_LONG_SUBJECT = 30

_WHERE = {
    "all": "at every token",
    "content": "at every token that the user wrote",
    "peak": "where it is strongest",
    "last": "at the last token",
    "read": "at the token where the lens reads it",
}

_BRIEFLY_WHERE = {
    "all": "all tokens",
    "content": "user's tokens",
    "peak": "peak token",
    "last": "last token",
    "read": "token read",
}


@dataclass(frozen=True, kw_only=True)
class ClaimKind:
    """How the claims of one `source` are named, worded and linked. An experiment declares one in its `sentences.py`.

    The defaults suit an edit of features, a direction or heads that is scored on tasks. A kind whose edit is worded
    otherwise subclasses this, as steering does.
    """

    source: str
    """The value that these claims have in the column `source`."""
    order: int = 1000
    """Kinds are listed with the lowest order first."""
    label: str
    """The word that stands before a claim's name in its title, as in "Swap: capitals"."""
    plural: str
    """The words that head these claims in a chart, and open their count by grade."""
    names_in_count: bool = False
    """Whether that count also lists the names of the claims that have each grade."""
    subject_in_general: str | None = None
    """What a summary calls the subject of any such claim, such as "the difference of means". None names each."""
    own_opening: str | None = None
    """If a summary is not to say that the model uses such subjects, the words before the kind's `own_summary`."""
    how_chosen: str | None = None
    """For a methods section, a sentence on how the subject or the tasks were chosen."""

    page: str | None = None
    """The name of the dashboard page that shows the experiment behind these claims."""
    page_view: str | None = None
    """The tab of that page, if it is not the first."""
    page_key: str | None = None
    """The URL parameter that takes a claim's name on that page, if it has one."""
    is_whole_result: bool = False
    """Whether a request gives just one claim. The report then charts it task by task."""

    uses_study_tasks: bool = False
    """Whether the claims are tested on the rows of the table `tasks`, and not on tasks that a request brings."""
    other_controls: Mapping[str, str] = field(default_factory=dict)
    """A chart's legend for each `null_kind` of these claims, apart from the two kinds of random direction."""

    task_noun: str = "task"
    """What the sentences call one of the prompts over which the effect is averaged."""
    edit_template: str | None = None
    """The words for the edit, with `{subject}` for what is edited. By default they follow from the edit's mode."""
    score: str | None = None
    """The words for the metric. By default they follow from the claim's column `metric`."""
    win: str = "the target beats its foil"
    """The words for a task whose score is above zero."""
    hypothesis: str = "the targets"
    """What the verdict says that the claim supports or opposes."""
    damage: str = "it breaks the model"
    """The reason that is given for the grade `damaging`."""

    def subject_in_summary(self, claim: Row) -> str:
        """Return what a sentence on many claims calls this one's subject. Features are always named."""
        general = None if claim["features"] else self.subject_in_general
        return general or _OF_A_FIT.sub(r"the probe “\1”", claim["subject"].removesuffix(KEPT_ALONE))

    def subjects_together(self, claims: Sequence[Row]) -> tuple[str, str | None]:
        """Return what a summary calls the subjects of one behaviour's robust claims, the strongest first, and what it
        adds in brackets.
        """
        strongest, *others = dict.fromkeys(map(self.subject_in_summary, claims))
        asides = (
            f"the strongest of {len(others) + 1:,} robust subjects" if others else None,
            None
            if claims[0]["share"] is None
            else f"{claims[0]['share']:z.0%} of {self.whole_in_words(claims[0])}",
        )
        return strongest, "; ".join(filter(None, asides)) or None

    def choice_in_words(self, reader: Reader, claim: Row) -> str | None:
        """Return `how_chosen`, or more exact sentences if the claim's stored rows allow them."""
        return self.how_chosen

    def context(self, reader: Reader, claim: Row) -> Row:
        """Return further columns of a robust claim, which a summary's sentence on it uses if they are there."""
        return {}

    def own_summary(self, claims: Sequence[Row]) -> str:
        """Word the robust claims that support their hypotheses, for a kind that has an `own_opening`."""
        raise NotImplementedError

    def in_order(self, claims: Sequence[Row]) -> list[Row]:
        """Return claims of this kind, given with the best graded first, in the order in which a chart lists them."""
        return list(claims)

    def subject_in_brief(self, claim: Row) -> str:
        """Return a subject in a few words, for a line that already has the claim's kind and name."""
        subject: str = claim["subject"].removesuffix(KEPT_ALONE)
        if subject != claim["subject"] and claim["share"] is not None and len(subject) <= _LONG_SUBJECT:
            return f"{subject.removeprefix('the ')}: {claim['share']:z.0%} recovered"
        what, at, place = subject.rpartition(" at ")
        if not at or len(subject) <= _LONG_SUBJECT:
            return subject
        if " under the lens " in what:
            return f"{what.rpartition(' under the lens ')[2]} lens, {place}"
        noun = "probe" if _OF_A_FIT.match(what) else what.partition(" of ")[0].removeprefix("the ")
        return f"{'direction' if noun == 'difference' else noun} at {place}"

    def edit_as_done(self, claim: Row) -> str | None:
        """Return what was done to a claim's subject, such as "ablated", or None if the kind's name says it."""
        return _verbs(claim)[1]

    def edit_as_verb(self, claim: Row) -> str | None:
        """Return the word for a claim's edit that stands before its subject, such as "ablating", if there is one."""
        return _verbs(claim)[0]

    def edit_in_brief(self, claim: Row) -> str:
        """Return a claim's edit in a few words for a table's cell, such as "ablate, all tokens"."""
        mode, amount, rule = claim["mode"], claim["coefficient"], claim["position_rule"]
        if mode in ("scale", "inject") and amount is not None:
            mode = f"{mode} {amount:g}"
        if KEPT_EDGES in claim.get("nulls", ()):  # the members of a sweep have none
            mode = "other edges: cut"
        return f"{mode}, {_BRIEFLY_WHERE.get(rule, f'tokens {rule}')}"

    def edit_in_words(self, claim: Row) -> str:
        """Return a claim's edit as the subject of a sentence, such as "Ablating head 3.1 at the last token"."""
        rule = claim["position_rule"]
        where = _WHERE.get(rule, f"at the positions {rule}")
        if claim["mode"] == "interchange" and rule == "peak":
            where = "where the two differ most in it"
        elif rule == "all" and claim["spares_tokens"] and claim["mode"] != CUT:
            where += " but attention sinks"
        if KEPT_EDGES in claim["nulls"]:
            kept = claim["subject"].removesuffix(KEPT_ALONE)
            return f"Compared with keeping no edge, keeping {kept} while cutting all others {where}"
        return f"{(self.edit_template or _EDITS[claim['mode']]).format(**claim)} {where}"

    def score_in_words(self, claim: Row) -> str:
        """Return the words for the metric whose change is a claim's effect."""
        return self.score or score_name(claim["metric"], claim["foiled"], bool(claim.get("has_lists")))

    def whole_in_words(self, claim: Row) -> str:
        """Return the words for the effect of which a claim's `share` is a part."""
        if KEPT_EDGES in claim["nulls"]:
            return "what keeping every edge recovers"
        return "the effect of replacing the whole prompt"

    def remarks(self, claim: Row) -> str | None:
        """Return any sentence of this kind's own that follows a claim's grade."""
        if KEPT_EDGES in claim["nulls"]:
            return (
                "Its controls keep random circuits with as many edges from each layer. What a circuit recovers depends "
                "on the counterfactuals, and on how edges are cut."
            )
        return None

    def page_and_values(self, reader: Reader, claim: Row) -> tuple[str | None, dict[str, str]]:
        """Return the page that shows a claim's experiment, and the URL parameters that choose its result there."""
        if claim["live"]:
            return self.page, {"job": claim["job"]}
        values = {"view": self.page_view} if self.page_view else {}
        return self.page, values | ({self.page_key: claim["name"]} if self.page_key else {})


def _verbs(claim: Row) -> tuple[str | None, str | None]:
    if claim["subject"].endswith(KEPT_ALONE):
        return "keeping only", "kept alone"
    return _VERBS.get(claim["mode"], (None, None))


def claim_kinds() -> list[ClaimKind]:
    """Return every kind of claim that an experiment declares, in the order in which they are listed."""
    return declared_in_sentences(ClaimKind)


def kind_of(claim: Row) -> ClaimKind:
    """Return a claim's kind. If no experiment declares its source, the claim gets general words and no page."""
    source = claim["source"]
    for kind in claim_kinds():
        if kind.source == source:
            return kind
    name = source.capitalize()
    return ClaimKind(source=source, label=name, plural=name, edit_template="Editing {subject}")


def by_kind(claims: Iterable[Row]) -> list[tuple[ClaimKind, list[Row]]]:
    """Group claims by their kind, with the kinds in the order in which they are listed."""
    by_source = defaultdict(list)
    for claim in claims:
        by_source[claim["source"]].append(claim)
    groups = [(kind_of(group[0]), group) for group in by_source.values()]
    return sorted(groups, key=lambda group: group[0].order)
