"""Converting FeatureLens's raw results, which have one row for each edit and each control, to
rows of our table `effects`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, FiniteFloat, model_validator

from compute.published.records import (
    REMEDY,
    Index,
    MaybeFlag,
    MaybeReal,
    MaybeShare,
    MaybeWhole,
    Name,
    Whole,
    read_records,
)
from store.errors import TwinLensError
from store.findings.words import counted
from store.hashing import stable_hash

Record = dict[str, Any]
DictionaryOf = Callable[[int], str]

_CONTROL = "random_norm_matched"
_MODES = {"ablate": ("ablate", 0.0), "amplify_2x": ("scale", 2.0)}


class _Row(BaseModel):
    task_id: Name
    concept: Name
    prompt: Name
    target_text: Name
    layer: Index
    condition: Literal["sae_feature", "sae_feature_set", "random_norm_matched"]
    control_id: Whole
    random_control_count: Index
    target_mean_logprob_delta: FiniteFloat
    js_divergence: FiniteFloat
    target_token_count: MaybeWhole = None
    perturbation_l2: MaybeReal = None
    modified_target_mean_logprob: MaybeReal = None
    execution_context_mean_logprob_drift: MaybeReal = None
    execution_context_js_drift: MaybeReal = None

    def edit(self) -> Record:
        """Return the columns of `effects` that are derived differently for single features and for sets of features."""
        raise NotImplementedError


class FeatureRow(_Row):
    """A row of FeatureLens's results for ablating or doubling one feature, or for one of that edit's controls."""

    feature_id: Index
    position_policy: Literal["final_token", "max_feature_activation"]
    intervention: Literal["ablate", "amplify_2x"]
    feature_activation: FiniteFloat
    feature_active_at_intervention: bool
    intervention_token_index: MaybeWhole = None
    intervention_token_text: str = ""
    modified_target_prob: MaybeShare = None
    modified_target_rank: MaybeWhole = None
    target_logprob_delta: MaybeReal = None
    top1_changed: MaybeFlag = None

    def edit(self) -> Record:
        mode, coefficient = _MODES[self.intervention]
        return {
            "experiment": "causal",
            "policy": self.position_policy,
            "features": [self.feature_id],
            "mode": mode,
            "coefficient": coefficient,
            "activations": [self.feature_activation],
            "active": self.feature_active_at_intervention,
            "position": None if self.intervention_token_index == -1 else self.intervention_token_index,
            "token": self.intervention_token_text or None,
            "first_logprob": math.log(self.modified_target_prob) if self.modified_target_prob else None,
            "first_effect": self.target_logprob_delta,
            "first_rank": self.modified_target_rank,
            "top1_changed": self.top1_changed,
        }


class SetRow(_Row):
    """A row of FeatureLens's results for ablating a set of features, or for one of that edit's controls."""

    set_size: Index
    feature_ids: Annotated[list[Index], BeforeValidator(lambda text: text.split(","))]
    active_selected_features: Index

    @model_validator(mode="after")
    def _whole_set(self) -> Self:
        if len(set(self.feature_ids)) != self.set_size:
            raise ValueError(f"feature_ids is {self.feature_ids}, where set_size is {self.set_size}")
        return self

    def edit(self) -> Record:
        return {
            "experiment": "top_set",
            "policy": "final_token",
            "features": self.feature_ids,
            "mode": "ablate",
            "coefficient": 0.0,
            "active": self.active_selected_features > 0,
        }


def read_effects(path: Path, kind: type[_Row], dictionary_of: DictionaryOf) -> list[Record]:
    """Read one of FeatureLens's result files as rows of `effects`.

    An edit that lacks its own row or one of its controls is an error, because its effect ratio would be wrong.
    """
    rows = read_records(path, kind)
    effects = [_effect(row, dictionary_of(row.layer)) for row in rows]
    edits: dict[str, list[_Row]] = defaultdict(list)
    for row, effect in zip(rows, effects, strict=True):
        edits[effect["edit_id"]].append(row)
    for group in edits.values():
        _require_whole(path, group)
    return effects


def _effect(row: _Row, dictionary: str) -> Record:
    edit, is_control = row.edit(), row.condition == _CONTROL
    site = [row.task_id, row.concept, row.prompt, row.target_text, row.layer]
    site += [edit[name] for name in ("experiment", "policy", "features", "mode")]
    return edit | {
        "edit_id": stable_hash(site)[:16],
        "task": row.task_id,
        "concept": row.concept,
        "prompt": row.prompt,
        "target": row.target_text,
        "own_target": True,
        "n_target_tokens": row.target_token_count,
        "layer": row.layer,
        "dictionary": dictionary,
        "direction": "feature" if len(edit["features"]) == 1 else "set",
        "condition": "control" if is_control else "edit",
        "null_kind": "isotropic" if is_control else None,
        "control_index": row.control_id if is_control else None,
        "norm": row.perturbation_l2,
        "effect": row.target_mean_logprob_delta,
        "js": row.js_divergence,
        "logprob": row.modified_target_mean_logprob,
        "drift": row.execution_context_mean_logprob_drift,
        "drift_js": row.execution_context_js_drift,
    }


def _require_whole(path: Path, rows: Sequence[_Row]) -> None:
    controls = [row.control_id for row in rows if row.condition == _CONTROL]
    stated = rows[0].random_control_count
    if (len(rows), len(controls), len(set(controls))) != (stated + 1, stated, stated):
        raise TwinLensError(
            f"{path.name}: an edit of task {rows[0].task_id} has {counted(len(rows) - len(controls), 'row')} of its "
            f"own and {len(controls)} of controls. It needs one, and {stated} distinct controls. {REMEDY}"
        )
