"""What is said of FeatureLens's protocol, which edits each concept's selected feature at one token beside random
directions.
"""

from typing import Any

import polars as pl

from store.experiments.concepts.sentences import CAUSAL_SECTIONS, CONCEPT_SECTIONS
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import kind_of
from store.findings.claim_warnings import about
from store.findings.effect_sources import EffectSource
from store.findings.glossary import Terms
from store.findings.live import LOWEST_RANK
from store.findings.summary import Check, Topic, sentence_about
from store.findings.words import (
    NOISE,
    POLICY_WORDS,
    PRIMARY_POLICY,
    bracketed,
    counted,
    interval_text,
    listed,
    named_interval,
    p_text,
    with_shown_intervals,
)
from store.query.reader import Reader


def signs_say(rows: pl.DataFrame) -> str:
    """Say on how many tasks ablation lowers the target and on how many it raises it, from the first row of `SIGNS`."""
    row = rows.row(0, named=True)
    if not row["n_active"]:
        return "No edit changed anything, so there is no direction to report."
    interval = named_interval(interval_text(row["ci_low"], row["ci_high"]))
    return (
        f"Ablation at one token lowers the target in {row['n_lowered']} of {row['n_active']} active tasks and raises "
        f"it in {row['n_raised']}: a signed mean of {row['mean_effect']:+.3g} nats a token{bracketed(interval)}."
    )


def robustness_says(rows: pl.DataFrame) -> str:
    """Say how FeatureLens's ratio changes without the task that adds most to it, from the first row of `ROBUSTNESS`."""
    row = rows.row(0, named=True)
    if row["ratio"] is None:
        return "No edit changed anything, so there is no ratio to report."
    text = f"Edited {POLICY_WORDS[row['policy']]}, FeatureLens's ratio is {row['ratio']:.2f}"
    if row["ratio_without_largest"] is not None:
        text += f", or {row['ratio_without_largest']:.2f} without the task that adds most"
    if row["clustered_p"] is not None:
        text += f"; with the {counted(row['n_features'], 'feature')} as units, {p_text(row['clustered_p'])}"
    return f"{text}."


SIGNS = (
    f"FROM {with_shown_intervals('signed_summary')} WHERE experiment = 'causal' ORDER BY policy DESC, mode"
)

ROBUSTNESS = "FROM causal_robustness WHERE null_kind = 'isotropic' ORDER BY policy DESC"


_CAUSAL = "experiment = 'causal' AND own_target"


def unlikely_targets(reader: Reader) -> list[str]:
    """Warn of the tasks whose target the unedited model finds very unlikely."""
    sql = "SELECT task, place FROM target_ranks WHERE place > ? ORDER BY place DESC, task"
    rows = reader.query(sql, [LOWEST_RANK]).rows()
    text = (
        f"The model ranks the target's first token below {LOWEST_RANK} in "
        f"{listed(f'task {task} (rank {place:,})' for task, place in rows)}. An effect there is on something "
        "that the model would not say. Check the target's spelling and its leading space."
    )
    if not rows:
        return []
    concepts = reader.query(
        f"SELECT DISTINCT concept FROM tasks SEMI JOIN ({sql}) USING (task)", [LOWEST_RANK]
    )
    return [about(text, *concepts["concept"])]


def tasks_within_drift(reader: Reader) -> list[str]:
    """Return the tasks on which an edit of the selected feature has no more effect than numerical noise."""
    sql = f"SELECT DISTINCT task FROM edit_stats WHERE {_CAUSAL} AND active AND abs(effect) <= {NOISE} ORDER BY task"
    return reader.query(sql)["task"].to_list()


def effects_within_drift(reader: Reader) -> list[str]:
    """Warn of the tasks on which an edit's effect is no larger than numerical noise."""
    if not (tasks := tasks_within_drift(reader)):
        return []
    return [
        f"An edit's effect is within the numerical drift ({reader.query(f'SELECT {NOISE}').item():.1e} nats a token) "
        f"in {listed(f'task {task}' for task in tasks)}, so its sign and its ratio to the controls mean nothing there."
    ]


_RATIOS = f"""FROM {with_shown_intervals("causal_summary")}
              WHERE null_kind = 'isotropic' ORDER BY policy <> '{PRIMARY_POLICY}'"""


def featurelens_ratios(reader: Reader) -> list[str]:
    """Word the ratio of the edits' mean absolute effect to the random controls', once for each rule of choosing the
    edited token.
    """
    return [_ratio_says(row) for row in reader.records(_RATIOS)]


def _ratio_says(row: dict[str, Any]) -> str:
    lead = (
        f"By FeatureLens's protocol, each concept's feature is edited {POLICY_WORDS[row['policy']]} "
        f"(active in {row['n_active']} of {row['n_tasks']} tasks)."
    )
    if row["ratio"] is None:
        return f"{lead} There is no ratio to report."
    interval = named_interval(interval_text(row["ci_low"], row["ci_high"]))
    return (
        f"{lead} That moves the target {row['ratio']:.2f} times as much as random directions of the same length: a "
        f"difference of {row['advantage']:+.3g} nats a token{bracketed(interval, p_text(row['p_value']))}."
    )


TOPIC = Topic(
    "FeatureLens's protocol",
    70,
    (featurelens_ratios, sentence_about(SIGNS, signs_say), sentence_about(ROBUSTNESS, robustness_says)),
)
TARGET_CHECK = Check(unlikely_targets, 80, is_about=lambda claim: kind_of(claim).uses_study_tasks)
DRIFT_CHECK = Check(effects_within_drift, 81)
DISCOVERY_NEEDS = StudyNeeds(("discovery", "selection_stability"), CONCEPT_SECTIONS)
CUE_NEEDS = StudyNeeds(("cues",), CONCEPT_SECTIONS, also="concepts.cues and concepts.stems")
PROTOCOL_NEEDS = StudyNeeds(("causal", "causal_signs", "causal_tests", "top_set_tests"), CAUSAL_SECTIONS)
EDIT_NEEDS = StudyNeeds(
    ("edit", "dose", "preference", "additivity", "geometry", "active_set", "peak_set"), CAUSAL_SECTIONS
)
CANDIDATE_NEEDS = StudyNeeds(("task_discovery", "triage", "screen", "cross_target"), CAUSAL_SECTIONS)
EFFECTS = EffectSource(
    order=30,
    stages=("causal", "cross_target"),
    labels={
        "causal": "FeatureLens's protocol",
        "edit": "Edits",
        "dose": "Dose response",
        "preference": "Preference",
        "triage": "Triage",
        "controlled_screen": "Controlled triage",
        "cross_target": "Cross-target profile",
        "additivity": "Non-additivity",
        "active_set": "Most active set",
        "top_set": "Top-ranked set",
        "peak_set": "Top-ranked set, at its peak",
    },
)
TERMS = Terms(
    "Edits and their evidence",
    20,
    {
        "FeatureLens's protocol": "That study's edit of one token, beside a few random directions. It gives a ratio of "
        "effect sizes, and no grade.",
        "controlled triage": "A task's three best candidate features, each ablated beside a few controls.",
    },
)
