"""A run's results in plain sentences, the same in the terminal and on the pages."""

from typing import Any

from store.reader import Reader

PRIMARY_POLICY = "max_feature_activation"
POLICY_WORDS = {PRIMARY_POLICY: "where it fires most", "final_token": "at the final token"}

_ANSWERS = {
    "supported": "Yes, in size: editing the features that best predict each concept moves the targets more than "
    "random directions do.",
    "suggestive": "Not shown: the edits move the targets more than random directions on average, but the "
    "evidence over tasks is too weak to rely on.",
    "modest": "No clear sign of it: editing the features that best predict each concept does not move the "
    "targets much more than random directions do.",
    "untested": "Untested: the features that best predict each concept never fire on the tasks, so no edit "
    "changed anything.",
}
_BELOW_RANDOM = "No: editing the features that best predict each concept moves the targets less than random directions do."


def answer(reader: Reader) -> str | None:
    """Do the features that predict a concept also drive behaviour here? None before the causal test."""
    for row in _headlines(reader):
        if row["policy"] == PRIMARY_POLICY:
            below = row["ci_high"] is not None and row["ci_high"] < 0 and row["p_value"] < 0.05
            return _BELOW_RANDOM if below else _ANSWERS[row["strength"]]
    return None


def prediction(reader: Reader) -> str | None:
    [row] = reader.records(
        """SELECT count(*) AS n, avg(test_auroc) AS mean, min(test_auroc) AS lowest, avg(probe) AS probe
           FROM selected_features
           LEFT JOIN (SELECT layer, concept, test_auroc AS probe FROM probe_scores) USING (layer, concept)"""
    )
    if not row["n"]:
        return None
    probe = "" if row["probe"] is None else f"; a dense probe at the same layers reaches {row['probe']:.2f}"
    return (
        f"The best feature for each of {row['n']} concepts predicts it with a mean held-out AUROC of "
        f"{row['mean']:.2f} (lowest {row['lowest']:.2f}){probe}."
    )


def causal_effects(reader: Reader) -> list[str]:
    return [_policy_sentence(row) for row in _headlines(reader)]


def findings(reader: Reader) -> list[str]:
    """All that can be said of one run so far."""
    return [text for text in (answer(reader), prediction(reader), *causal_effects(reader)) if text]


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def _headlines(reader: Reader) -> list[dict[str, Any]]:
    return reader.records(
        "FROM causal_summary WHERE null_kind = 'isotropic' ORDER BY policy <> ?", [PRIMARY_POLICY]
    )


def _policy_sentence(row: dict[str, Any]) -> str:
    where, coverage = POLICY_WORDS[row["policy"]], f"active in {row['n_active']} of {row['n_tasks']} tasks"
    if row["ratio"] is None:
        return f"Edited {where}, the feature is {coverage}, and there is no ratio to report."
    interval = (
        "" if row["ci_low"] is None else f", 95% interval {row['ci_low']:+.3g} to {row['ci_high']:+.3g}"
    )
    return (
        f"Edited {where} ({coverage}), the feature moves the target {row['ratio']:.2f} times as much as random "
        f"directions of the same length: a difference of {row['advantage']:+.3g} nats a token{interval}, "
        f"{p_text(row['p_value'])}."
    )
