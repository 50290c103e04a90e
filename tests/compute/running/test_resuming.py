"""Interrupted work goes on from its last pass, and ends with the rows of work that was never interrupted."""

import os
import time
from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
from polars.testing import assert_frame_equal
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

import twinlens
from compute.model.edges.check import checked_graph
from compute.model.engine import Batch, Engine
from compute.model.metrics import Metric
from compute.model.saved_passes import saving_passes
from store.disk.runs import Run
from tests.hypotheses import PAIRS, TASKS, by_hooks, drawn, write_pair_study
from tests.interventions import SWAPS
from tests.tiny import D_MODEL

MANY = [(f"{prompt}{ending}", *answers) for prompt, *answers in TASKS for ending in ("", " the", " and")]
CALLS = {
    "test": lambda s: s.test(MANY, layer=[0, 2], direction=drawn(D_MODEL), controls=79),
    "unstopped": lambda s: s.test(MANY, heads=[[1, 1]], controls=79, stop_early=False),
    "patch": lambda s: s.patch(PAIRS, layers=[0, 2]),
    "steer": lambda s: s.steer([task[0] for task in MANY], layer=1, direction=drawn(D_MODEL), max_tokens=2),
    "circuit": lambda s: s.circuit(PAIRS[:8], metric="kl", steps=2),
    "swap": lambda s: s.swap(SWAPS, sweep=True),
}


@pytest.fixture(autouse=True)
def saving_at_once(monkeypatch):
    monkeypatch.setattr("compute.model.saved_passes.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("compute.model.language_model._CPU_PASS_TOKENS", 256)


@contextmanager
def counting(stop_at=None):
    """Lists the passes through the model, and presses Ctrl-C at one of them."""
    passes = []

    def count(module, *_):
        if type(module).__name__ == "LlamaModel":
            if len(passes) == stop_at:
                raise KeyboardInterrupt
            passes.append(1)

    with (
        register_module_forward_pre_hook(count),
        pytest.raises(KeyboardInterrupt) if stop_at else nullcontext(),
    ):
        yield passes


def without_names(rows):
    return rows.drop("run", "unit", "claim", "job", strict=False)


@pytest.mark.parametrize("kind", CALLS)
def test_an_interrupted_call_keeps_its_passes(tiny_folder, tmp_path, kind):
    def opened(store):
        session = twinlens.load(model=tiny_folder(), store=tmp_path / store)
        assert session._latest.context.engine.fast  # its self-check is no pass of the call
        checked_graph(session._latest.context.lm)  # nor is that of its edges
        return session

    session = opened("unbroken")
    with counting() as whole:
        expected = CALLS[kind](session)
    for _ in range(2):
        session = opened("broken")
        with counting(stop_at=len(whole) // 3):
            CALLS[kind](session)
    session = opened("broken")
    with counting() as rest:
        found = CALLS[kind](session)
    # Each attempt may repeat the passes with no edit that its edits resume from, or those of one steered prompt.
    assert len(rest) <= len(whole) - 2 * (len(whole) // 3) + 6 < len(whole)
    assert_frame_equal(without_names(found.rows), without_names(expected.rows), check_exact=True)
    assert_frame_equal(without_names(found.claims), without_names(expected.claims), check_exact=True)
    assert not any(session._latest.run.unfinished_work.glob("*"))


def test_a_study_goes_on_within_the_trace_of_its_pairs(tiny_folder, tmp_path):
    study = write_pair_study(tmp_path / "study", tiny_folder())
    with counting() as whole:
        expected = twinlens.run(study, tmp_path / "unbroken")
    with counting(stop_at=len(whole) - 3):
        twinlens.run(study, tmp_path / "broken")
    run = Run(tmp_path / "broken", "tiny")
    assert "pairs" in run.unfinished() and not len(twinlens.open(run.root).view("patch_effects"))
    with counting() as rest:
        found = twinlens.run(study, run.root)
    assert len(rest) < len(whole) / 3 and not any(run.unfinished_work.glob("*"))
    for table in ("patch_effects", "patch_attributions", "patch_edges", "claim_effects", "claim_grades"):
        assert len(found.view(table))
        assert_frame_equal(found.view(table), expected.view(table), check_exact=True, check_row_order=False)


def test_a_damaged_file_of_saved_work_is_done_again(tiny_folder, tmp_path):
    session = twinlens.load(model=tiny_folder(), store=tmp_path / "broken")
    with counting(stop_at=20):
        CALLS["unstopped"](session)
    files = list(session._latest.run.unfinished_work.rglob("*.[ps]*"))
    assert {file.suffix for file in files} == {".parquet", ".safetensors"}
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    expected = CALLS["unstopped"](twinlens.load(model=tiny_folder(), store=tmp_path / "unbroken"))
    assert_frame_equal(without_names(CALLS["unstopped"](session).rows), without_names(expected.rows))


def test_a_saved_unit_that_lacks_a_table_is_done_again(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("compute.experiments.steering.stages._TEXTS_PER_UNIT", 1)
    session = twinlens.load(model=tiny_folder(), store=tmp_path / "broken")
    with counting(stop_at=30):
        CALLS["steer"](session)
    [file, *_] = session._latest.run.unfinished_work.rglob("steering_texts.parquet")
    file.unlink()
    assert CALLS["steer"](session).rows["prompt"].n_unique() == len(MANY)


def test_saved_work_that_is_never_resumed_goes_after_a_week(tiny_folder, tmp_path):
    session = twinlens.load(model=tiny_folder(), store=tmp_path)
    for kind in ("swap", "steer"):
        with counting(stop_at=12):
            CALLS[kind](session)
    old, recent = session._latest.run.unfinished_work.iterdir()
    os.utime(old, (0, time.time() - 8 * 24 * 3600))
    session.test(TASKS, heads=[[0, 0]], controls=0)
    assert list(session._latest.run.unfinished_work.iterdir()) == [recent]


def test_only_the_same_edit_is_given_a_saved_result_and_none_outlives_an_error(tiny_model, tmp_path):
    engine, delta = Engine(tiny_model()), torch.tensor(drawn(1, D_MODEL))

    def effects(position, deltas):
        return engine.effects([Batch.at_token((5, 6, 7, 8), 1, position, deltas, Metric(((9,),)))])

    with pytest.raises(KeyboardInterrupt), saving_passes(tmp_path):
        effects(1, delta)
        raise KeyboardInterrupt
    with saving_passes(tmp_path):
        resumed = effects(3, delta)
    assert resumed == effects(3, delta) != effects(1, delta)
    with pytest.raises(twinlens.TwinLensError, match="not finite"), saving_passes(tmp_path):
        effects(3, delta * torch.inf)
    with saving_passes(tmp_path):
        assert effects(3, delta) == resumed


@pytest.mark.parametrize("subject", [{"layer": 1, "direction": drawn(D_MODEL)}, {"heads": [[2, 1]]}])
def test_a_test_runs_each_clean_prompt_once(tiny_folder, tmp_path, subject):
    session, oracle = twinlens.load(model=tiny_folder(), store=tmp_path), by_hooks(tiny_folder())
    pairs, embedded = [(*pair[:2], " mat", " park") for pair in PAIRS[:6:2]], Counter()

    def note(module, arguments, _):
        if type(module).__name__ == "Embedding":
            embedded[" ".join(map(str, ["", *arguments[0].flatten().tolist(), ""]))] += 1

    session.test([("one plus two", "one plus six", " mat", " park")], controls=19, **subject)
    with register_module_forward_hook(note):
        result = session.test(pairs, controls=19, **subject)
    assert result.summary["n_active"].item() == 3
    for prompt in (text for pair in pairs for text in pair[:2]):
        spelled = " ".join(map(str, ["", *oracle.ids(prompt), ""]))
        assert sum(n * ids.count(spelled) for ids, n in embedded.items()) == 1
