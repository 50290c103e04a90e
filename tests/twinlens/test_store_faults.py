"""A session on a store that is damaged, read-only, full, moved, being made by another process, or from a release."""

import errno
import os
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import twinlens
from compute.model.engine import Engine
from compute.model.language_model import LanguageModel
from compute.running.batch import runner
from compute.running.live.worker import Worker
from store.disk.runs import Run, list_runs
from store.disk.weights import remember_model
from store.disk.writer import Writer
from store.jobs.queue import Queue
from store.jobs.request import request
from store.query.reader import Reader
from tests.hypotheses import PAIRS, TASKS, drawn, write_test_study
from tests.jobs import answered
from tests.old_stores import SECOND, contents, old_store
from tests.tiny import D_MODEL

U = drawn(D_MODEL)
TEST = {"layer": 1, "direction": "u.npy", "controls": 1}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def session(tiny_folder, store):
    return twinlens.load(model=tiny_folder(), store=store)


def ask(session, layer=1):
    return session.test(TASKS, layer=layer, direction=U, controls=2)


def make_read_only(monkeypatch, root):
    """Permissions do not bind the superuser, so the calls that begin a write fail as on a read-only disk."""

    def refusing(call, writes=lambda *_: True):
        def refuse(path, *arguments, **options):
            if writes(*arguments) and Path(path).is_relative_to(root):
                raise OSError(errno.EROFS, "Read-only file system")
            return call(path, *arguments, **options)

        return refuse

    monkeypatch.setattr(os, "open", refusing(os.open, lambda flags, *_: flags & (os.O_WRONLY | os.O_RDWR)))
    for name in ("mkdir", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def failing(monkeypatch, owner, name, after):
    """The disk is full once so many calls have succeeded."""
    call, calls = getattr(owner, name), []

    def fail(*arguments, **options):
        calls.append(True)
        if len(calls) > after:
            raise OSError(errno.ENOSPC, "No space left on device")
        return call(*arguments, **options)

    monkeypatch.setattr(owner, name, fail)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.parametrize(
    ("pattern", "spoil"),
    [
        ("live/claim_grades/*/*.parquet", cut_short),
        ("live/claim_grades/*/*.parquet", Path.unlink),
        ("runs/*/jobs/*.json", cut_short),
    ],
)
def test_a_damaged_answer_hides_no_other_and_is_computed_again(session, store, cli, pattern, spoil):
    expected = (first := ask(session)).rows
    [file] = store.glob(pattern)
    ask(session, layer=2)
    results = twinlens.open(store)
    assert len(results.view("live_test_verdicts")) == 2
    spoil(file)
    assert len(results.view("live_test_verdicts")) == 1
    assert len(results.sql("FROM live_test_effects")) == len(expected)
    with pytest.raises(twinlens.TwinLensError, match="Ask again"):
        first.view("test_verdicts")
    assert cli("verify", "--store", store)[0] == 1
    assert_frame_equal(ask(session).rows, expected)
    assert len(results.view("live_test_verdicts")) == 2 and cli("verify", "--store", store)[0] == 0


def test_a_damaged_job_of_the_queue_is_done_again_and_a_run_clears_one(tiny_folder, tmp_path, store, cli):
    twinlens.run(study := write_test_study(tmp_path / "study", tiny_folder(), TEST), store)

    worker = Worker(store)
    edit = request(
        "edit", prompt="The cat sat", targets=[" on"], layer=0, features=[1], mode="inject", controls=1
    )

    def probe():
        job = answered(worker, worker.queue.submit("tiny", edit))
        return Reader(store, "tiny", job.id).query("FROM edit_stats")

    expected = probe()
    cut_short(*store.glob("live/effects/*/*.parquet"))
    assert_frame_equal(probe(), expected)
    cut_short(*store.glob("live/effects/*/*.parquet"))
    twinlens.run(study, store)
    assert cli("verify", "--store", store)[0] == 0 and not list(store.glob("live/**/*.parquet"))
    assert [job.state for job in Queue(store).jobs_of(Run(store, "tiny"))] == ["failed"] * 2


@pytest.mark.slow
def test_on_a_read_only_store_each_kind_of_answer_is_the_one_that_would_be_stored(
    lens_store, store, monkeypatch, caplog
):
    session, before = twinlens.load("tiny", shutil.copytree(lens_store, store)), contents(store)
    calls = [
        lambda: ask(session),
        lambda: session.patch(PAIRS[:4], layers=[1]),
        lambda: session.steer(["The cat"], layer=1, direction=U, strengths=[1], max_tokens=2, controls=0),
        lambda: session.swap(
            [("The cat sat on the", "cat", "mat", "dog", "park")], layers=[1, 1], controls=1
        ),
    ]
    with monkeypatch.context() as patch:
        make_read_only(patch, store)
        unsaved = [call() for call in calls]
        shown = [((str(each), each.methods), each.rows, each.summary) for each in unsaved]
        assert unsaved[0].chart().to_dict()["layer"] and unsaved[0].claims["live"].item()
    assert caplog.text.count("will not be stored") == 4 and contents(store) == before
    for call, (texts, *frames) in zip(calls, shown, strict=True):
        stored = call()
        assert (str(stored), stored.methods) == texts and len(stored.methods) == len(stored.claims)
        for frame, expected in zip(frames, (stored.rows, stored.summary), strict=True):
            assert_frame_equal(frame, expected, check_row_order=False)


def test_a_read_only_store_gives_what_it_has_and_refuses_new_work_first(
    tiny_folder, tmp_path, store, monkeypatch
):
    study = write_test_study(tmp_path / "study", tiny_folder(), TEST)
    expected = ask(twinlens.load(study, store)).rows
    make_read_only(monkeypatch, store)
    monkeypatch.setattr(LanguageModel, "load", lambda *_: pytest.fail("weights were loaded"))
    assert_frame_equal(ask(twinlens.load(study, store)).rows, expected)
    for call in (
        lambda: twinlens.run(study, store),
        lambda: twinlens.load(model=tiny_folder(), store=store),
    ):
        with pytest.raises(twinlens.TwinLensError, match=r"Read-only file system.*Check its permissions"):
            call()


def test_a_probe_of_a_read_only_store_is_answered_and_not_stored(
    tiny_store, tmp_path, monkeypatch, cli, caplog
):
    store = shutil.copytree(tiny_store, tmp_path / "copy")
    expected = twinlens.probe("tiny", 0, 1, "The cat sat", " on", mode="inject", store=store)
    store = shutil.copytree(tiny_store, tmp_path / "read only")
    make_read_only(monkeypatch, store)
    found = twinlens.probe("tiny", 0, 1, "The cat sat", " on", mode="inject", store=store)
    assert found["effect"].item() == expected["effect"].item() != 0 and "will not be stored" in caplog.text
    options = {"run": "tiny", "layer": 0, "feature": 1, "prompt": "The cat", "target": " on", "store": store}
    code, out, _ = cli("probe", "--mode", "inject", *(f"--{name}={value}" for name, value in options.items()))
    assert code == 0 and "Injecting" in out and "live_effects" not in out and not (store / "live").exists()


@pytest.mark.parametrize(("owner", "name", "after"), [(pq, "write_table", 2), (Path, "write_text", 0)])
def test_a_disk_that_fills_up_loses_no_answer_and_keeps_no_part_of_it(
    session, store, monkeypatch, caplog, owner, name, after
):
    before = contents(store)
    with monkeypatch.context() as patch:
        failing(patch, owner, name, after)
        unsaved = ask(session)
    assert "was not stored" in caplog.text and "Free some space" in caplog.text
    assert contents(store).keys() - before.keys() <= {"jobs/locks/queue"}
    assert_frame_equal(ask(session).rows, unsaved.rows)


def test_a_study_on_a_disk_that_fills_up_says_so_and_leaves_no_part_of_a_unit(
    tiny_folder, tmp_path, store, monkeypatch
):
    failing(monkeypatch, pq, "write_table", 1)
    with pytest.raises(twinlens.TwinLensError, match="Free some space"):
        twinlens.run(write_test_study(tmp_path / "study", tiny_folder(), TEST), store)
    assert not list(store.glob("cache/**/*.parquet"))


def test_a_store_that_is_renamed_under_a_session(session, store, tmp_path, monkeypatch, caplog):
    effects, renamed = Engine.effects, tmp_path / "renamed"

    def renaming(*arguments):
        if store.exists():
            store.rename(renamed)
        return effects(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "effects", renaming)
        result = ask(session)
    assert "Grade: " in str(result) and "was not stored" in caplog.text and not store.exists()
    with pytest.raises(twinlens.TwinLensError, match="load it again from its new place"):
        ask(session)
    again = twinlens.load("llama", renamed)
    assert_frame_equal(result.rows, ask(again).rows)
    assert_frame_equal(session.read("The cat"), again.read("The cat"))  # the logit lens needs no store
    assert not store.exists()


def test_a_model_is_found_after_it_has_moved_with_its_store_or_been_shown_again(tiny_folder, tmp_path):
    shutil.copytree(tiny_folder(), tmp_path / "a/model")
    study = write_test_study(tmp_path / "a", "model", TEST)
    expected = twinlens.load(study, tmp_path / "a/store").read("The cat")
    home = (tmp_path / "a").rename(tmp_path / "b")
    assert twinlens.load("tiny", home / "store").read("The cat").equals(expected)
    store = (home / "store").rename(tmp_path / "apart")
    with pytest.raises(twinlens.TwinLensError, match="is not here"):
        twinlens.load("tiny", store)
    twinlens.load(home / "study.toml", store)
    assert twinlens.load("tiny", store).read("The cat").equals(expected)


@pytest.mark.parametrize(("second", "n_runs"), [("llama", 1), ("gpt2", 2)])
def test_two_first_loads_at_once_both_work(tiny_folder, tmp_path, store, monkeypatch, second, n_runs):
    """Neither begins to write until both have found the store empty."""
    folders = [
        shutil.copytree(tiny_folder(kind), tmp_path / str(n) / "model")
        for n, kind in enumerate(("llama", second))
    ]
    both_found_it_empty, adding, written = threading.Barrier(2), runner.adding_a_run, []

    def meeting(root):
        if not written:
            both_found_it_empty.wait(60)
        return adding(root)

    set_manifest = Writer.set_manifest
    monkeypatch.setattr(runner, "adding_a_run", meeting)
    monkeypatch.setattr(Writer, "set_manifest", lambda *given: written.append(set_manifest(*given)))
    with ThreadPoolExecutor(2) as pool:
        sessions = list(pool.map(lambda folder: repr(twinlens.load(model=folder, store=store)), folders))
    assert len(set(sessions)) == len(list_runs(store)) == len(written) == n_runs


@pytest.mark.slow
def test_an_answer_of_the_last_release_can_be_read_but_is_not_given_again(tmp_path, store):
    """That release could store an answer that the caller's autocast, or changed weights, had made wrong."""
    with zipfile.ZipFile(SECOND / "study.zip") as zipped:
        zipped.extractall(study := tmp_path / "study")
    results = twinlens.open(old_store(SECOND, store, ["tiny"]))
    remember_model(run := Run(store, "tiny"), study / "tiny-llama")
    queue, session = Queue(store), twinlens.load("tiny", store)
    old = {job.request.kind: job for job in queue.jobs_of(run) if job.state == "done"}
    assert old.keys() == {"edit", "lens_edit", "test", "pairs", "steer", "swap"}
    rows = {
        name: results.view(name) for name in ("live_effects", "live_claim_effects", "live_steering_texts")
    }

    for kind in ("edit", "lens_edit"):  # as a page or a probe asks
        assert queue.submit("tiny", old[kind].request).state == "queued"
    for kind, call, file, more in (
        ("test", session.test, "animals.csv", {}),
        ("pairs", session.patch, "pairs.csv", {}),
        ("steer", session.steer, "open.txt", {"direction": np.load(study / "mat.npy")}),
        ("swap", session.swap, "swaps.csv", {}),
    ):
        asked = old[kind].request
        call(study / file, **(settings := asked.model_dump(exclude=set(asked.files))), **more)
        answers = [
            job.id
            for job in queue.jobs_of(run)
            if (job.request.model_dump(exclude=set(asked.files)), job.state) == (settings, "done")
        ]
        assert len(answers) == 2 and answers[1] == old[kind].id
    for name, then in rows.items():
        now = results.view(name)
        assert len(then) and len(now.filter(now["job"].is_in(then["job"].implode()))) == len(then)
