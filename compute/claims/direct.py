"""The direct effect of an edit: its effect on the score if what it adds at the last token bypasses all later layers."""

from collections.abc import Sequence

import torch

from compute.claims.in_step import Measuring
from compute.claims.positions import EditedPass
from compute.model.engine import Batch
from compute.model.language_model import LanguageModel
from compute.model.places import added_to_residual, before_residual


def direct_effects(lm: LanguageModel, passes: Sequence[EditedPass]) -> Measuring[list[float | None]]:
    """Return the edit's direct effect on each task, by adding its last-token vectors to the last layer's output.

    All are None if the edit writes to the input of an MLP, from where no path leads around that layer.
    """
    if any(before_residual(place).site == "mlp_in" for edited in passes for place in edited.deltas):
        return [None] * len(passes)
    batches = [
        Batch.at_token(
            edited.case.ids,
            lm.n_layers - 1,
            len(edited.case.ids) - 1,
            _added_at_last_token(lm, edited),
            edited.case.metric,
        )
        for edited in passes
    ]
    return [result.effects[0] for result in (yield batches)]


def _added_at_last_token(lm: LanguageModel, edited: EditedPass) -> torch.Tensor:
    """Sum what the edit adds to the residual stream at the prompt's last token: [1, d_model], on the CPU."""
    total = torch.zeros(1, lm.d_model)
    if edited.positions[-1] == len(edited.case.ids) - 1:
        for place, delta in edited.deltas.items():
            total += added_to_residual(lm, place, delta[-1:], edited.clean[before_residual(place)][-1:]).cpu()
    return total
