"""The description of a causal claim that is to be measured, and the rows that record its settings and tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from compute.claims.edges import Edges
from compute.claims.positions import PositionRule
from compute.claims.subjects import Features, Subject
from compute.model.places import Place
from compute.model.source import ModelSource
from compute.study.cases import Case
from compute.study.user_tasks import Reference
from store.grading.metrics import DEFAULT_METRIC, default_min_effect
from store.grading.rules import claim_id

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Claim:
    """The hypothesis that the model uses some features, a direction, heads or edges (the subject) on some tasks.

    The defaults are those of a `[[test]]` section in a study file.
    """

    source: str
    """The kind of experiment that makes the claim, such as `test`, `screen` or `pairs`."""
    family: str
    """The name of the group of claims whose p-values are corrected together for multiple comparisons."""
    name: str
    subject: Subject | Edges
    subject_in_words: str
    cases: Sequence[Case]
    reference: Reference
    """The ordinary text on which the edit's damage to the model's predictions is measured."""
    controls: int
    """The planned number of random control directions from each null distribution."""
    stop_early: bool = True
    positions: PositionRule = "all"
    min_effect: float | None = None
    """The smallest mean effect that is graded `robust`. None stands for the default of the tasks' metric."""
    label: str | None = None
    restores: bool = False
    """Whether the edit patches the behaviour into a prompt that lacks it, so that a rising score supports the claim."""
    shared_places: Sequence[Place] = ()
    """Further places that are captured in the unedited passes. Claims that list the same ones share those passes, and
    leave the same attention sinks unedited."""
    variant: tuple[float, ...] = ()
    """What tells the claim from others of the same family, name and subject, such as its coefficient."""

    @property
    def id(self) -> str:
        """The claim's id in the store, which is a hash of its family, its name, its subject and its variant."""
        return claim_id(self.family, self.name, self.subject_in_words, *self.variant)

    def settings_row(self) -> Row:
        """Return the claim's row of the table `claim_settings`, without the column `damage`."""
        subject = self.subject
        layer_features = subject.layer_features if isinstance(subject, Features) else ()
        layers = [layer for layer, _ in layer_features or subject.places]
        has_one_dictionary = bool(layer_features) and len(set(layers)) == 1
        copied_fields = ("name", "source", "family", "label", "stop_early")
        metric = self.cases[0].metric_name if self.cases else DEFAULT_METRIC
        return {name: getattr(self, name) for name in copied_fields} | {
            "claim": self.id,
            "subject": self.subject_in_words,
            "layers": layers,
            "features": [feature for _, feature in layer_features],
            "dictionary": subject.context.dictionary_id(layers[0]) if has_one_dictionary else None,
            "mode": subject.mode,
            "coefficient": subject.coefficient,
            "position_rule": _rule_in_words(self.positions),
            "metric": metric,
            "min_effect": default_min_effect(metric) if self.min_effect is None else self.min_effect,
            "takes_away": subject.takes_away and not self.restores,
            "nulls": subject.nulls,
            "planned_controls": self.controls,
            "reference": self.reference.name,
        }


def task_row(source: ModelSource, case: Case) -> Row:
    """Return a task's columns of the table `claim_tasks` that are known before the model is run."""
    return {
        "task": case.task,
        "prompt": case.prompt,
        **case.target_columns,
        "foil": case.foil and case.foil.text,
        "counterfactual": case.counterfactual and case.counterfactual.text,
        "counts_as": case.counts_as,
        "token_ids": case.ids,
        "tokens": source.tokens(case.ids),
        "foil_ids": case.foil and case.foil.ids,
    }


def _rule_in_words(rule: PositionRule) -> str:
    """Return the stored name of a position rule. A rule that gives each task its own token is stored as `read`."""
    if isinstance(rule, str):
        return rule
    return str(list(rule)) if isinstance(rule, tuple) else "read"
