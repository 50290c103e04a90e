"""SIGKILL at random moments: 20 times for each of five kinds of work with --full, else twice."""

import random
import shutil
import signal
from itertools import count

import pytest
import torch

import twinlens
from compute.lens.files import load_lens
from compute.sae.source import find_dictionary
from store.disk.bundle import export_bundle
from store.disk.integrity import problems
from store.disk.runs import Run, files_of
from store.disk.writer import Writer
from store.query.reader import Reader
from store.tables.schema import tables
from tests.acceptance.processes import command, compact, finish, started
from tests.lens_studies import TEXTS, write_lens_study
from tests.stores import assert_glob_equals_views, assert_same_rows


@pytest.fixture
def kill(full, tmp_path, request):
    """Kills `work(folder)` twice in each of some fresh folders, lets it finish, and compares with an unbroken go."""

    def trial(work, after_a_kill, compare, prepare=lambda folder: None, is_done=lambda folder: False):
        rng, log, wanted = random.Random(request.node.name), tmp_path / "log", 20 if full else 2
        prepare(unbroken := tmp_path / "unbroken")
        seconds, kills = finish(log, *work(unbroken)), 0
        for attempt in count():
            assert attempt < 20 * wanted, "the work always ends before its kill"
            prepare(folder := tmp_path / str(attempt))
            before, left = kills, seconds
            while kills < min(before + 2, wanted) and not is_done(folder):
                process = started(log, *work(folder))
                process.join(delay := rng.uniform(0, left))
                process.kill()
                process.join()
                if process.exitcode != -signal.SIGKILL:
                    assert process.exitcode == 0, log.read_text()[-3000:]
                    break
                kills, left = kills + 1, max(left - delay, seconds / 4)
                after_a_kill(folder)
            if kills > before:
                if not is_done(folder):
                    finish(log, *work(folder))
                compare(folder, unbroken)
            if kills == wanted:
                return

    return trial


class Stores:
    """After a kill the store opens. At the end it equals the unbroken one, and no finished unit was done again."""

    def __init__(self):
        self.finished = {}

    def opens(self, store):
        for run in Reader(store).runs():
            assert problems(run, strays=False) == []
            self.finished.setdefault(store, set()).update((u.name, u.seconds) for u in run.units())
        for name in tables():
            Reader(store).query(f"SELECT count(*) FROM {name}")

    def equal(self, store, unbroken):
        [run] = Reader(store).runs()
        assert self.finished.get(store, set()) <= {(unit.name, unit.seconds) for unit in run.units()}
        assert problems(run) == [] and not run.unfinished()
        assert_same_rows(store, unbroken)
        assert_glob_equals_views(store)


def test_run(kill, both_store):
    stores, study = Stores(), both_store.parent / "study"
    kill(lambda store: (command, "run", study, "--store", store), stores.opens, stores.equal)


def test_compaction(kill, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Writer, "compact", lambda _: None)
    study = write_lens_study(tmp_path / "study", tiny_folder(), sae={}, concepts={}, causal={})
    twinlens.run(study, loose := tmp_path / "loose")
    stores = Stores()
    kill(
        lambda store: (compact, store),
        stores.opens,
        lambda store, _: stores.equal(store, loose),
        prepare=lambda store: shutil.copytree(loose, store),
    )
    assert any(file.is_merged for file in files_of(Run(tmp_path / "unbroken", "tiny").units()))


def test_import(kill, both_store, tmp_path):
    export_bundle(Run(both_store, "tiny"), bundle := tmp_path / "tiny.zip", with_weights=True)
    stores = Stores()
    kill(
        lambda store: (command, "import", bundle, "--store", store),
        stores.opens,
        stores.equal,
        is_done=lambda store: Run(store, "tiny").exists(),
    )


def test_lens_fit(kill, tiny_folder, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("\n".join(TEXTS[1:] * 8))
    flags = ["--model", tiny_folder(), "--prompts", prompts, "--skip-first", 2]

    def whole_or_absent(folder):
        for file in folder.glob("lens.pt*"):
            assert 1 <= load_lens(file).n_prompts <= 32

    def equal(*folders):
        resumed, unbroken = (load_lens(folder / "lens.pt") for folder in folders)
        assert resumed.n_prompts == unbroken.n_prompts == 32
        torch.testing.assert_close(resumed.stored, unbroken.stored, atol=1e-4, rtol=0)

    kill(
        lambda folder: (command, "lens", "fit", *flags, "--out", folder / "lens.pt"),
        whole_or_absent,
        equal,
        prepare=lambda folder: folder.mkdir(),
    )


def test_sae_train(kill, tiny_folder):
    flags = ["--model", tiny_folder(), "--layers", "1,2", "--tokens", 1280, "--width", 48, "--k", 4]

    def whole_layers(folder):
        layers = sorted(int(each.name.removeprefix("layer_")) for each in folder.glob("layer_*"))
        for layer in layers:
            assert find_dictionary(str(folder), layer).load().width == 48
        return layers

    def finished(folder, _):
        assert whole_layers(folder) == [1, 2] and len(list(folder.iterdir())) == 2

    kill(lambda folder: (command, "sae", "train", *flags, "--out", folder), whole_layers, finished)
