"""What is said of a screen, which ablates every active feature of a dictionary by itself."""

from typing import Any

import polars as pl

from store.experiments.concepts.sentences import CAUSAL_SECTIONS
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.effect_sources import EffectSource
from store.findings.glossary import Terms
from store.findings.metrics import after_number, with_metric
from store.findings.summary import Topic, sentence_about
from store.findings.words import (
    bracketed,
    counted,
    named_interval,
    share_interval_text,
)
from store.query.reader import Reader

_SLIGHT_CORRELATION, _WEAK_CORRELATION = 0.15, 0.3


def association_says(rows: pl.DataFrame) -> str:
    """Say whether features with a higher AUROC have larger effects, from the row of `ASSOCIATION` that pools all
    concepts.
    """
    row = rows.row(0, named=True)
    lead = (
        f"Over the whole dictionary, {counted(row['n_features'], 'effect')} were measured: one for each concept and "
        "each feature that fires on its tasks."
    )
    if row["spearman_size"] is None:
        return f"{lead} They are too few, or too alike, to correlate with held-out AUROC."
    signed = _correlation(row, "signed")
    return (
        f"{lead} {_association_in_words(row)}: the rank correlation of held-out AUROC with the size of the effect is "
        f"{_correlation(row, 'size')}. With the signed effect it is {signed}, where below zero means that predictors "
        "support their targets."
    )


def association_in_brief(row: dict[str, Any]) -> str:
    """Say in one sentence what `association_says` does, from the row that pools all concepts."""
    if row["spearman_size"] is None:
        return "The features are too few, or too alike, to correlate their AUROC with their effects."
    size = counted(row["n_features"], "effect")
    return f"{_association_in_words(row)}: ρ is {_correlation(row, 'size')}, over {size}."


def _association_in_words(row: dict[str, Any]) -> str:
    if row["size_low"] is None or row["size_low"] <= 0 <= row["size_high"]:
        return "Features that predict a concept better are not shown to have larger effects"
    size = "larger" if row["spearman_size"] > 0 else "smaller"
    if (strength := abs(row["spearman_size"])) >= _WEAK_CORRELATION:
        return f"Features that predict a concept better tend to have {size} effects"
    little = "almost nothing" if strength < _SLIGHT_CORRELATION else "little"
    return f"How well a feature predicts a concept says {little} about its effect"


def _correlation(row: dict[str, Any], kind: str) -> str:
    interval = named_interval(share_interval_text(row[f"{kind}_low"], row[f"{kind}_high"]))
    return f"{row[f'spearman_{kind}']:z.2f}{bracketed(interval)}"


ASSOCIATION = "FROM dictionary_correlations ORDER BY concept NULLS FIRST"

FEATURES = with_metric("screen_features", "test")
SCREENED = f"""
SELECT *, coalesce(test, concept) AS tasks FROM {FEATURES} WHERE rank = 1
ORDER BY metric <> 'logprob', metric, abs(coalesce(mean_effect, mean_estimate)) * n_active / n_tasks DESC, tasks"""


def screen_says(rows: pl.DataFrame) -> str:
    """Word the feature whose ablation has the largest effect, from rows of `FEATURES` with the
    strongest first.
    """
    row = rows.row(0, named=True)
    measured = row["mean_effect"] is not None
    effect = f"{row['mean_effect']:+.3g}" if measured else f"an estimated {row['mean_estimate']:+.3g}"
    return (
        f"Of the whole dictionary, feature {row['feature']} of layer {row['layer']} matters most, on the tasks of "
        f"{row['tasks']}: ablating it changes the score by {effect}{after_number(row['metric'])} on the "
        f"{row['n_active']} of {row['n_tasks']} where it is active. That is at one token, without controls, "
        "on the tasks that picked it."
    )


def association(reader: Reader) -> str | None:
    """Say whether the features that predict a concept better also have larger effects. Return None if no concept was
    screened.
    """
    rows = reader.query(ASSOCIATION)
    return association_says(rows) if len(rows) else None


class ScreenClaimKind(ClaimKind):
    """A screen's claims are shown with what was screened: a test on Tests, or a concept on Concepts."""

    def page_and_values(self, reader: Reader, claim: Row) -> tuple[str | None, dict[str, str]]:
        if claim["live"]:
            return "tests", {"job": claim["job"]}
        if reader.records("FROM test_settings WHERE test = ?", [claim["name"]]):
            return "tests", {"test": claim["name"]}
        return super().page_and_values(reader, claim)


CLAIMS = ScreenClaimKind(
    source="screen",
    order=70,
    label="Screen",
    plural="Top features of screens",
    subject_in_general="a screen's winner",
    how_chosen="The feature was among the ten strongest on one half of the tasks, and these are the other half.",
    page="concepts",
    page_view="Strongest features",
    page_key="concept",
)
TOPIC = Topic("The whole dictionary", 60, (association, sentence_about(SCREENED, screen_says), CLAIMS))
CONCEPT_NEEDS = StudyNeeds(("whole_screen", "association", "screen_grades"), CAUSAL_SECTIONS)
TEST_NEEDS = StudyNeeds(("test_screens",), ("[[test]]",), also="a test with screen = true")
EFFECTS = EffectSource(order=10, stages=("whole_screen",), labels={"whole_screen": "Screen"}, by_name=True)
TERMS = Terms(
    "Edits and their evidence",
    10,
    {
        "screen": "Every active feature ablated alone, without controls. Its best ten on half of the "
        "tasks are graded on the other half.",
        "winner": "One of the ten features that a screen grades.",
    },
)
