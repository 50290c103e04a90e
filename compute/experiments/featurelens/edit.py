"""The stage that ablates, scales and injects each selected feature, with controls and greedy text before and after."""

from compute.experiments.featurelens.peaks import stage_at_peaks
from compute.running.prompt_experiment import EDIT
from store.jobs.edit_request import Mode

MODES: tuple[Mode, ...] = ("ablate", "scale", "inject")

STAGE = stage_at_peaks(
    EDIT,
    "Ablate, double and inject the selected features, with greedy text",
    lambda request, _: len(MODES) * (request.controls + 2) + 2,
    at_each=lambda _, peak: [
        {"features": (peak.feature,), "mode": mode, "greedy_text": True} for mode in MODES
    ],
)
