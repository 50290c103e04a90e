"""The host waits for a device at no more than one in eight generated tokens."""

import pytest

import twinlens
from compute.model import generate
from tests.devices import simulator, work
from tests.studies import write_study

pytestmark = pytest.mark.slow


def waits_of(expression):
    work.evaluate("cpu")
    simulator.waits.clear()
    work.evaluate("cpu")
    n_to_begin = len(simulator.waits)
    work.evaluate(f"({expression}, cpu)[1]")
    return len(simulator.waits) - 2 * n_to_begin


@pytest.mark.parametrize(
    "expression", ["first.cpu()", "bool(first.any())", "first.tolist()", "first[[1, 0]]", "cpu.to('sim:0')"]
)
def test_the_simulator_counts_waits(simulated, expression):
    assert (
        simulated(waits_of, expression)
        > 0
        == simulated(waits_of, "first + cpu.to('sim:0', non_blocking=True)")
    )


@pytest.mark.parametrize(
    ("architecture", "mode"), [("llama", "add"), ("llama", "ablate"), ("qwen3_5_text", "add")]
)
def test_steering_continues_all_prompts_in_one_batch_that_seldom_waits(
    simulated, tiny_folder, tmp_path, architecture, mode
):
    folder = tiny_folder(architecture)
    [few], [many] = (simulated(generation_waits, folder, tmp_path, mode, n) for n in (1, 17))
    assert 0 < len(many) - len(few) <= 16 // 8


def generation_waits(folder, tmp_path, mode, n_tokens):
    (tmp_path / "openers.txt").write_text("The cat sat on the\none plus\nDer Hund und die Katze sind")
    section = {"prompts": "openers.txt", "mode": mode, "max_tokens": n_tokens, "samples": 2, "controls": 2}
    section |= {"features": [[0, 1], [2, 5]]}
    study = write_study(
        tmp_path, folder, model={"device": "sim:1"}, concepts=None, causal=None, steer=[section]
    )
    return work.waits_within(generate, "_generate_ids", twinlens.run, study, tmp_path / f"store-{n_tokens}")
