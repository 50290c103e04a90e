"""No setting of the caller's torch changes a result, and each is as it was afterwards."""

import inspect
import shutil
import sys
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from polars.testing import assert_frame_equal
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import hub_kernels
from transformers.models.qwen3_5 import modeling_qwen3_5

import twinlens
from compute.lens.files import load_lens
from compute.model.torch_state import own_torch_state
from compute.study.context import UnitContext
from tests.hypotheses import PAIRS, TASKS, by_hooks, drawn
from tests.lens_studies import write_lens_study
from tests.tiny import D_MODEL, tokenizer
from twinlens.session import Session

U = drawn(D_MODEL)
BACKENDS = torch.backends
CUBLAS = BACKENDS.cuda.matmul
PRODUCTS = (CUBLAS, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv)


@contextmanager
def set_to(change, value, back):
    change(value)
    try:
        yield
    finally:
        change(back)


def attribute(owner, name, value, back):
    return set_to(lambda each: setattr(owner, name, each), value, back)


@contextmanager
def medium_precision():
    with (
        attribute(CUBLAS, "fp32_precision", "none", "none"),
        attribute(BACKENDS.mkldnn.matmul, "fp32_precision", "none", "none"),
        set_to(torch.set_float32_matmul_precision, "medium", "highest"),
    ):
        yield


@contextmanager
def cuda_autocast():
    """`torch.autocast` switches itself off where there is no GPU."""
    with set_to(lambda on: torch.set_autocast_enabled("cuda", on), True, False):
        yield


STATES = {
    "autocast": lambda: torch.autocast("cpu"),
    "autocast on a GPU": cuda_autocast,
    "inference mode": torch.inference_mode,
    "no gradients": torch.no_grad,
    "default dtype": lambda: set_to(torch.set_default_dtype, torch.bfloat16, torch.float32),
    "default device": lambda: set_to(torch.set_default_device, "meta", None),
    "device block": lambda: torch.device("meta"),
    "matmul precision": medium_precision,
    "TF32 as a trainer sets it": lambda: attribute(BACKENDS, "fp32_precision", "tf32", "none"),
    "sums in fp16": lambda: attribute(CUBLAS, "allow_fp16_accumulation", True, False),
    "one attention kernel": lambda: sdpa_kernel(SDPBackend.CUDNN_ATTENTION),
    "deterministic": lambda: set_to(torch.set_deterministic_debug_mode, 2, 0),
    "anomalies": lambda: torch.autograd.set_detect_anomaly(True),
}


def settings():
    return {
        "autocast": [torch.is_autocast_enabled(device) for device in ("cpu", "cuda")],
        "gradients": (torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_anomaly_enabled()),
        "new tensors": (torch.ones(1).dtype, torch.ones(1).device.type),
        "precision": {each.fp32_precision for each in PRODUCTS},
        "short sums": (CUBLAS.allow_fp16_accumulation, CUBLAS.allow_bf16_reduced_precision_reduction),
        "kernels": (BACKENDS.cuda.math_sdp_enabled(), torch.are_deterministic_algorithms_enabled()),
    }


OURS = {
    "autocast": [False, False],
    "gradients": (True, False, False),
    "new tensors": (torch.float32, "cpu"),
    "precision": {"ieee"},
    "short sums": (False, False),
    "kernels": (True, False),
}


@contextmanager
def in_every_state():
    """All at once. They, and the random generator, must be as they were when the block ends."""
    with ExitStack() as stack:
        for state in STATES.values():
            stack.enter_context(state())
        before, draws = settings(), torch.get_rng_state()
        yield
        assert settings() == before and torch.get_rng_state().equal(draws)


@pytest.mark.parametrize("state", STATES)
def test_each_state_is_set_aside_and_comes_back_also_after_an_error(state):
    at_first = settings()
    with STATES[state]():
        callers = settings()
        assert callers != at_first
        with pytest.raises(KeyboardInterrupt), own_torch_state():
            with own_torch_state():
                pass
            assert settings() == OURS
            raise KeyboardInterrupt
        assert settings() == callers
    assert settings() == at_first


def test_of_two_calls_at_once_the_first_to_end_leaves_the_others_settings():
    entered, may_end = threading.Event(), threading.Event()

    def first():
        with own_torch_state():
            entered.set(), may_end.wait()

    with STATES["default dtype"]():
        (thread := threading.Thread(target=first)).start(), entered.wait()
        with own_torch_state():
            may_end.set(), thread.join()
            assert settings() == OURS
        assert torch.get_default_dtype() == torch.bfloat16


@pytest.mark.parametrize(
    ("variable", "precision", "recorded"), [("0", "ieee", "false"), ("1", "tf32", "true")]
)
def test_only_the_variable_allows_tf32_and_a_gpus_result_records_it(
    monkeypatch, variable, precision, recorded
):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", variable)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    on_a_gpu = SimpleNamespace(lm=SimpleNamespace(device=torch.device("cuda")))
    with STATES["TF32 as a trainer sets it"](), own_torch_state():
        assert (CUBLAS.fp32_precision, BACKENDS.mkldnn.matmul.fp32_precision) == (precision, "ieee")
        assert UnitContext.environment(on_a_gpu)["tf32"] == recorded


def test_a_test_gives_the_effects_of_plain_hooks_and_stores_those(tiny_folder, tmp_path):
    def effects():
        session = twinlens.load(model=tiny_folder(), store=tmp_path)
        asked = {"layer": 1, "direction": U, "mode": "inject", "coefficient": 3, "positions": "last"}
        return session.test(TASKS, **asked, controls=2).rows.filter(condition="edit")["effect"].to_list()

    oracle, added = by_hooks(tiny_folder()), torch.tensor(3 * U / np.linalg.norm(U))
    expected = [
        oracle.effect(ids, target, foil, [len(ids) - 1], {("resid", 1): lambda _: added})
        for prompt, target, foil in TASKS
        for ids in [oracle.ids(prompt)]
    ]
    with in_every_state():
        inside = effects()
    assert inside == pytest.approx(expected, abs=1e-4) and effects() == inside


@pytest.mark.slow
def test_a_study_every_call_of_a_session_and_a_probe_give_what_they_give_outside(tiny_folder, tmp_path):
    study = write_lens_study(tmp_path / "study", tiny_folder(), sae={}, readout=None)
    swaps = [("The cat sat on the", "cat", "mat", "dog", "park")]
    calls = {
        "test": lambda s: s.test(TASKS, layer=0, features=list(range(9)), controls=1).rows,
        "patch": lambda s: s.patch(PAIRS[:4], layers=[0]).view("patch_attributions"),
        "steer": lambda s: (
            s.steer(["The cat"], layer=1, direction=U, strengths=[1], max_tokens=3, controls=0).rows
        ),
        "swap": lambda s: s.swap(swaps, layers=[1, 1], controls=1).rows,
        "fit": lambda s: s.fit(PAIRS[:12], layer=1, method="das", steps=2).rows,
        "circuit": lambda s: s.circuit(PAIRS[:4], steps=1, controls=0).rows,
        "attribute": lambda s: s.attribute("The cat", " sat", by="feature"),
        "attention": lambda s: s.attention("The cat", 1),
        "features": lambda s: s.features("The cat sat", 2),
        "read": lambda s: s.read("The cat", generate=2),
        "words": lambda s: s.words(3, 2).rows,
        "direction": lambda s: s.direction(["The cat"], ["one two"], 2).tolist(),
    }
    assert calls.keys() == {name for name in vars(Session) if not name.startswith("_")}

    def everything(store):
        twinlens.run(study, store)
        session = twinlens.load("tiny", store)
        found = {name: call(session) for name, call in calls.items()}
        probed = twinlens.probe("tiny", 0, 1, "The cat sat", " on", mode="inject", controls=2, store=store)
        return found | {"probe": probed.drop("job")}

    torch.manual_seed(1)
    with in_every_state():
        inside = everything(tmp_path / "inside")
    torch.manual_seed(2)
    outside = everything(tmp_path / "outside")
    assert inside.pop("direction") == outside.pop("direction")
    for name, rows in outside.items():
        assert len(rows), name
        assert_frame_equal(
            *(each.drop("unit", strict=False) for each in (inside[name], rows)), check_row_order=False
        )
    ours, theirs = (load_lens(file).stored for file in tmp_path.glob("*side/weights/*/lens-*.pt"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_model_that_was_made_in_inference_mode_and_is_training_gives_its_folders_gradients(
    tiny_folder, tmp_path
):
    def curve(**given):
        return twinlens.load(store=tmp_path, **given).patch(PAIRS[:4], layers=[1]).summary.drop("run", "unit")

    with torch.inference_mode():
        model = (
            transformers.AutoModelForCausalLM.from_pretrained(tiny_folder("gpt2")).double().float().train()
        )
    assert model.transformer.h[2].mlp.c_fc.weight.is_inference()
    tokens = tokenizer()
    with in_every_state():
        held = curve(model=model, tokenizer=tokens)
    assert model.training and len(held)
    assert_frame_equal(held, curve(model=tiny_folder("gpt2")), abs_tol=1e-4)


def test_an_installed_fla_is_used_by_its_owner_and_not_by_us(tiny_folder, tmp_path, monkeypatch):
    folder, calls = shutil.copytree(tiny_folder("qwen3_5_text"), tmp_path / "model"), []
    expected = [
        (oracle := by_hooks(folder)).value(oracle.ids(p), "resid", 2)[-1] for p in ("The cat", "one two")
    ]
    own = inspect.unwrap(modeling_qwen3_5.torch_chunk_gated_delta_rule)

    def kernel(query, key, value, g, beta):
        calls.append(True)
        return value, None

    # transformers binds a package as it defines the function, and calls fla only on a GPU.
    monkeypatch.setitem(sys.modules, "fla", SimpleNamespace(kernel=kernel))
    monkeypatch.setitem(hub_kernels._PACKAGE_SUPPORTED_DEVICES, "fla", ("cpu",))
    bound = hub_kernels.use_kernel_func_from_hub_with_fallback("kernel", "fla")(own)
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", bound)
    found = twinlens.load(model=folder, store=tmp_path / "store").direction(["The cat"], ["one two"], 2)
    np.testing.assert_allclose(found, expected[0] - expected[1], atol=1e-4)
    assert not calls
    oracle.model(torch.tensor([[1, 2]]), use_cache=False)
    assert calls
