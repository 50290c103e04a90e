"""Fitting a lens by averaging the prompts' Jacobians. A checkpoint is saved after each prompt, so a fit can resume."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compute.lens.files import check_writable, read_tensors, write_tensors
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import FitPlan
from compute.lens.fitting.result import Fit
from compute.lens.lens import SETTINGS, Lens
from compute.model.quantised import dequantising
from compute.model.torch_state import own_torch_state
from compute.progress import SILENT, Progress
from store.errors import TwinLensError
from store.lens_methods import CHAINED

_NAMES = {"model_identity": "another model", "input_ids": "other prompts, or prompts cut to another length"}


@own_torch_state()
def fit(
    jacobians: Jacobians,
    plan: FitPlan,
    checkpoint: Path,
    halves: bool = False,
    progress: Progress = SILENT,
    notify: Callable[[str], None] | None = None,
) -> Fit:
    """Fit a lens by the plan's method. With `halves`, a lens is also fitted on each half of the prompts.

    A Jacobian lens resumes from `checkpoint` if it exists, and the caller deletes that once the lens is saved. If its
    fit must fall back to autograd, `notify` is called with the reason before the work begins.
    """
    if plan.method == CHAINED:
        return jacobians.chained(plan, halves, progress)
    state = _resume(plan, checkpoint, halves) or _begin(plan, halves)
    began = time.monotonic() - state["provenance"]["fit_seconds"]
    method = jacobians.method(max(plan.prompts, key=len), plan.target_layer, plan.skip_first)
    if method.notice and notify:
        notify(method.notice)
    progress.start("Fitting the lens", len(plan.prompts) - state["n_done"])
    for jacobian in jacobians.of(plan.prompts[state["n_done"] :], plan.target_layer, plan.skip_first, method):
        _add(state, jacobian, plan)
        del jacobian  # before the next one is made
        record = state["provenance"]
        record["fit_methods"] = sorted({*record["fit_methods"], method.name})
        record["fit_seconds"] = time.monotonic() - began
        write_tensors(state, checkpoint)
        progress.advance()
    count, record = state["n_done"], state["provenance"]
    lens = Lens(state["jacobian_sum"], count, record, divisor=count)
    both = _halves(lens, state["first_half_sum"]) if halves and count > 1 else None
    return Fit(lens, both, method, record["fit_seconds"])


def prompts_done(plan: FitPlan, checkpoint: Path, halves: bool = False) -> int:
    """Count the prompts that a checkpoint already covers, without loading weights.

    Another fit's checkpoint is an error.
    """
    state = None if plan.method == CHAINED else _resume(plan, checkpoint, halves)
    return state["n_done"] if state else 0


def _begin(plan: FitPlan, halves: bool) -> dict[str, Any]:
    """Build the state of a new fit: an empty checkpoint in the format of
    anthropics/jacobian-lens, with our additions.
    """
    layers, d = list(range(plan.target_layer)), plan.source.d_model
    return {
        "jacobian_sum": {layer: torch.zeros(d, d) for layer in layers},
        "n_done": 0,
        "next_idx": 0,
        "source_layers": layers,
        "target_layer": plan.target_layer,
        "skip_first": plan.skip_first,
        "provenance": plan.provenance() | dequantising(plan.source) | {"fit_methods": [], "fit_seconds": 0.0},
        "first_half_sum": {} if halves else None,
    }


def _resume(plan: FitPlan, checkpoint: Path, halves: bool) -> dict[str, Any] | None:
    check_writable(checkpoint)
    if not checkpoint.exists():
        return None
    state = read_tensors(checkpoint)
    if difference := _difference(state, plan, halves):
        raise TwinLensError(
            f"The checkpoint {checkpoint} was made with {difference}, and a fit resumes only with the same "
            "model, prompts and settings. Restore them, or delete the checkpoint to start again."
        )
    for key in ("jacobian_sum", "first_half_sum"):  # off the file, which is about to be replaced
        state[key] = state[key] and {layer: matrix.clone() for layer, matrix in state[key].items()}
    return state


def _difference(state: dict[str, Any], plan: FitPlan, halves: bool) -> str | None:
    if "first_half_sum" not in state:
        return "another program, which did not record its model and prompts"
    recorded, planned = state["provenance"], plan.provenance()
    for key in (*SETTINGS, "dtype", "input_ids"):
        if recorded[key] != planned[key]:
            return _NAMES.get(key, f"{key} = {recorded[key]}, not {planned[key]}")
    if not dequantising(plan.source).items() <= recorded.items():
        return "weights that may not have been dequantised"
    return "no record of the two halves" if halves and state["first_half_sum"] is None else None


def _add(state: dict[str, Any], jacobian: Tensor, plan: FitPlan) -> None:
    if not all(matrix.isfinite().all() for matrix in jacobian):
        raise TwinLensError(
            f"The Jacobian of prompt {state['n_done'] + 1} is not finite in {plan.dtype}. "
            "Check the model's weights, and fit in float32."
        )
    for layer, total in state["jacobian_sum"].items():
        total += jacobian[layer]
    state["next_idx"] = state["n_done"] = state["n_done"] + 1
    if state["first_half_sum"] is not None and state["n_done"] == len(plan.prompts) // 2:
        state["first_half_sum"] = {layer: total.clone() for layer, total in state["jacobian_sum"].items()}


def _halves(whole: Lens, first: dict[int, Tensor]) -> tuple[Lens, Lens]:
    def half(sums: dict[int, Tensor], ids: list[list[int]]) -> Lens:
        provenance = {key: value for key, value in whole.provenance.items() if key != "fit_seconds"}
        return Lens(sums, len(ids), provenance | {"input_ids": ids}, divisor=len(ids))

    ids, middle = whole.provenance["input_ids"], whole.n_prompts // 2
    second = {layer: total - first[layer] for layer, total in whole.stored.items()}
    return half(first, ids[:middle]), half(second, ids[middle:])
