"""A lens read queues all its products before the host waits for the device."""

import pytest
import torch

from compute.lens import readout
from compute.lens.lens import Lens
from compute.model.capture import capture
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from tests.devices import simulator

pytestmark = pytest.mark.slow


def waits_at_each_product(folder):
    lm = LanguageModel.load(ModelSource(str(folder)), device="sim:1")
    prompts = [(5, 9, 200), (5, 9, 31, 7), (8,)]
    captured = capture(lm, prompts, range(lm.n_layers))
    queries = [
        readout.Query(residuals, -1, [3, 40], ids) for ids, residuals in zip(prompts, captured, strict=True)
    ]
    lenses = {"own": Lens(dict(enumerate(torch.randn(3, lm.d_model, lm.d_model).half())), 1), "logit": None}
    readout.read_all(lm, lenses, queries)  # the first read checks the model's head
    simulator.waits.clear()
    counts = []
    with (
        pytest.MonkeyPatch.context() as patch,
        lm.head.register_forward_hook(lambda *_: counts.append(len(simulator.waits))),
    ):
        patch.setattr(readout, "_MOST_GPU_ROWS", 1)
        readout.read_all(lm, lenses, queries, grids=range(3))
    return counts, len(simulator.waits)


def test_the_host_waits_only_after_the_last_product(simulated, tiny_folder):
    counts, at_the_end = simulated(waits_at_each_product, tiny_folder())
    assert counts == [0] * (4 + 3) * 6 and at_the_end > 0
