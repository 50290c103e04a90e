"""Every kind of work gives the CPU's numbers on one device, and with a model that spans two."""

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

import twinlens
from benchmarks import gpu
from compute.running.declared import STEPS
from compute.running.plan import plan
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.disk.runs import Run
from tests import interventions
from tests.devices import work
from tests.hypotheses import PAIRS, drawn
from tests.lens_studies import write_lens_study
from tests.studies import write_csv
from tests.tiny import D_MODEL

pytestmark = pytest.mark.slow

PLACEMENTS = ["one", "two"]
ANY_MODEL = [
    work.fast_edits,
    work.plain_edits,
    work.generation,
    work.captures,
    work.gradients,
    work.lens_reads,
    work.autograd_fit,
    work.chained_fit,
]
CASES = [
    *((name, kind) for name in ("llama", "gemma2", "qwen3_5_text") for kind in (*ANY_MODEL, work.fast_fit)),
    *(("gpt2", kind) for kind in ANY_MODEL),
    ("qwen2_moe", work.chained_fit),
    ("gpt2", work.edge_estimates),
    ("gemma2", work.direct_logits),
]
RESULTS = [
    """SELECT experiment, task, layer, position, features, mode, label, target, count(*), avg(abs(effect))
       FROM effects GROUP BY ALL""",
    "SELECT lens, item_set, item, variant, layer, top_probs[1] FROM lens_reads",
    "SELECT test, task, condition, null_kind, control_index, effect, norm FROM test_effects",
    "SELECT task, site, layer, position, head, effect FROM patch_map",
    "SELECT task, layer, basis, k, effect FROM patch_effects WHERE basis <> 'principal' OR k < 4",
    "SELECT writer, reader, estimate, effect FROM circuit_edges",
    "SELECT kind, k, faithfulness FROM circuit_curve",
    "SELECT layer, head, task, on_counterfactual, position, weights[1] FROM circuit_attention",
    "SELECT test, damage FROM test_verdicts",
    "SELECT mean_effect FROM sweep_results",
    "SELECT task, layer, sum(abs(effect)) FROM screen_effects GROUP BY ALL",
]
TESTS = [
    {"tasks": "tasks.csv", "controls": 2, "mode": "mean"} | subject
    for subject in (
        {"concept": "german", "screen": True, "stop_early": True},
        {"features": [[0, 1], [2, 5]], "positions": "peak"},
        {"direction": "u.npy", "layer": [0, 3], "site": "mlp"},
        {"heads": [[0, 1], [3, 2]], "positions": [1, -1]},
        {"heads": [[1, 1]], "keep": True},
        {"neurons": [[1, 3]], "metric": "kl"},
        {"direction": "plane", "layer": 1, "metric": "prob"},
        {"direction": "u.npy", "layer": [1, 2], "over": "layer", "name": "layers"},
        {"heads": [[2, 0], [2, 1]], "over": "heads"},
    )
]


def assert_same(found, expected):
    found, expected = (np.concatenate(list(map(np.ravel, tree_leaves(each)))) for each in (found, expected))
    assert expected.any()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("first + second", "same device"),
        ("first @ cpu", "same device"),
        ("torch.cat([cpu, second])", "same device"),
        ("first.sum() + second", "same device"),
        ("cpu.add_(first.sum())", "same device"),
        ("cpu[first > 1]", "same device"),
        ("second[first > 1]", "same device"),
        ("first.gather(0, cpu.long() - 1)", "same device"),
        ("torch.randn(2, device='sim:0', generator=torch.Generator())", "generator"),
        ("first.double()", "float64"),
        ("first.numpy()", "numpy|subclass"),
    ],
)
def test_the_simulator_refuses_what_cuda_or_mps_does(simulated, expression, words):
    with pytest.raises((RuntimeError, TypeError), match=words):
        simulated(work.evaluate, expression)


def test_the_simulator_allows_copies_and_the_cpus_scalars_and_indices(simulated):
    assert simulated(work.evaluate, "(first.to('sim:1') + second * cpu.sum())[cpu > 1]") == [8.0]
    assert simulated(work.evaluate, "cpu.copy_(first * 2) + second.cpu()") == [3.0, 6.0]


def test_a_device_without_float64_passes_check(simulated, tiny_study):
    assert "is valid" in simulated(work.check, tiny_study(model={"device": "sim:1"}))


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(("architecture", "kind"), CASES)
def test_work_on_a_model_gives_the_cpus_numbers(simulated, tiny_folder, placement, architecture, kind):
    folder = tiny_folder(architecture)
    assert_same(simulated(work.on, placement, folder, kind), work.on("cpu", folder, kind))


def test_edges_are_estimated_without_a_wait(simulated, tiny_folder):
    assert simulated(work.waits_in_estimates, tiny_folder()) == [[]]


def test_a_streamed_fit_gives_the_cpus_numbers(simulated, tiny_folder):
    assert_same(
        simulated(work.streamed_fit, "one", tiny_folder()), work.on("cpu", tiny_folder(), work.fast_fit)
    )


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_training_gives_the_cpus_dictionaries(simulated, tiny_folder, tmp_path, placement):
    found = simulated(work.training, placement, tiny_folder(), tmp_path / "device")
    for ours, theirs in zip(found, work.training("cpu", tiny_folder(), tmp_path / "cpu"), strict=True):
        assert ours.quality == pytest.approx(theirs.quality, abs=1e-3)
        weights = (load_file(each.folder / "sae_weights.safetensors") for each in (ours, theirs))
        torch.testing.assert_close(*weights, rtol=0, atol=5e-3)


def whole_study(folder, model_folder, placement):
    sections = {"sae": {}, "concepts": {"corpus": "texts.txt"}, "causal": {}}
    folder.mkdir(exist_ok=True)
    np.save(folder / "u.npy", drawn(D_MODEL))
    write_csv(folder / "pairs.csv", ["prompt", "counterfactual", "target", "foil"], PAIRS[:4])
    sections["pairs"] = [{"tasks": "pairs.csv", "sites": ["resid", "mlp", "head"]}]
    write_csv(folder / "examples.csv", ["prompt", "counterfactual", "target", "foil"], PAIRS[2:12])
    sections["fit"] = [
        {"name": "plane", "examples": "examples.csv", "layer": 1, "method": "das", "rank": 2, "steps": 2},
        {"name": "line", "examples": "examples.csv", "layer": 1, "method": "logistic"},
    ]
    sections["circuit"] = [{"tasks": "pairs.csv", "metric": "kl", "steps": 2, "controls": 2}]
    edges = {
        "tasks": "pairs.csv",
        "edges": [["mlp0", "1.2.v"], ["1.3", "3.0.q"], ["0.1", "logits"]],
        "controls": 2,
    }
    sections["test"] = [*TESTS, edges, edges | {"keep": True}]
    sections |= interventions.sections(folder)
    removed = {"name": "removed", "mode": "ablate", "direction": "u.npy", "layer": "all", "words": ["cat"]}
    sections["steer"].append(
        removed | {"prompts": "openers.txt", "samples": 1, "max_tokens": 3, "controls": 1}
    )
    return write_lens_study(folder, model_folder, model={"device": work.DEVICES[placement]}, **sections)


def test_the_whole_study_has_every_stage(tiny_folder, tmp_path):
    """If this fails, give `whole_study` what the new stage needs."""
    planned = plan(STEPS, PreparedStudy(load_study(whole_study(tmp_path, tiny_folder(), "cpu"))))
    assert {entry.step.name for entry in planned} == {step.name for step in STEPS}


@pytest.fixture(scope="module")
def cpus_store(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    work.study("cpu", whole_study(folder, tiny_folder(), "cpu"), folder / "store")
    return folder / "store"


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_whole_study_gives_the_cpus_results_and_waits_within_no_pass(
    simulated, tiny_folder, cpus_store, tmp_path, placement
):
    store = tmp_path / "store"
    waits = simulated(work.study, placement, whole_study(tmp_path, tiny_folder(), placement), store)
    assert len(waits) > 50 and [each for each in waits if each] == []
    found, expected = ({unit.name for unit in Run(each, "tiny").units()} for each in (store, cpus_store))
    assert found == expected
    for sql in RESULTS:
        found, expected = (twinlens.open(each).sql(f"{sql} ORDER BY ALL") for each in (store, cpus_store))
        assert len(expected)
        assert_frame_equal(found, expected, abs_tol=1e-3)


@pytest.mark.parametrize(
    ("placement", "fault", "kind"),
    [
        ("one", work.inputs_left_on_the_cpu, work.fast_edits),
        ("two", work.edit_beside_the_inputs, work.plain_edits),
    ],
)
def test_a_tensor_on_the_wrong_device_fails_only_where_it_would_on_gpus(
    simulated, tiny_folder, placement, fault, kind
):
    milder = {"one": "cpu", "two": "one"}[placement]
    simulated(work.with_fault, fault, work.on, milder, tiny_folder(), kind)
    with pytest.raises(RuntimeError, match="same device"):
        simulated(work.with_fault, fault, work.on, placement, tiny_folder(), kind)


def test_a_study_whose_dictionaries_stay_on_the_cpu_fails(simulated, tiny_folder, tmp_path):
    study = whole_study(tmp_path, tiny_folder(), "one")
    with pytest.raises(RuntimeError, match="same device"):
        simulated(
            work.with_fault, work.dictionaries_left_on_the_cpu, work.study, "one", study, tmp_path / "store"
        )


def test_the_gpu_report_runs_on_a_device(simulated):
    simulated(gpu.main, ["--device", "sim:1", "--tiny"])
