import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from store.disk.bundle import INDEX, export_bundle, import_bundle, is_bundle
from store.disk.integrity import problems
from store.disk.job_records import JobRecord, ended_jobs
from store.disk.runs import FORMAT, Run, list_runs
from store.errors import TwinLensError
from store.jobs.queue import Queue
from store.jobs.request import request
from store.query.catalog import relations
from store.query.reader import Reader
from tests.stores import assert_glob_equals_views, edit_rows, make_run


@pytest.fixture
def run(tmp_path):
    """A run with weights, a record of this machine's paths, a finished live job and a failed one."""
    make_run(tmp_path / "ours", {"causal": {"effects": edit_rows(1.0, [0.5])}})
    run, queue = Run(tmp_path / "ours", "hand"), Queue(tmp_path / "ours")
    (run.weights / "lenses").mkdir(parents=True)
    (run.weights / "lenses" / "a.pt").write_bytes(b"weights")
    (run.folder / "local.json").write_text(json.dumps({"folder": str(tmp_path)}))
    done, failed = (queue.submit("hand", request(kind="lens_read", prompt=text)) for text in "ab")
    queue.finish(done, {"effects": edit_rows(2.0)}, 1.0, {})
    queue.fail(failed, f"{tmp_path} is full")
    return run


@pytest.fixture
def bundle(run, tmp_path):
    export_bundle(run, tmp_path / "run.zip", with_weights=True, with_live=True)
    return tmp_path / "run.zip"


def entries(file):
    with zipfile.ZipFile(file) as zipped:
        return {name: zipped.read(name) for name in zipped.namelist()}


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock"}


def test_export_counts_the_live_results_that_it_leaves_out(run, tmp_path, cli, caplog):
    export = "export", "hand", tmp_path / "x.zip", "--store", run.root
    assert cli(*export, "--with-live")[0] == 0 and "Left out" not in caplog.text
    assert cli(*export)[0] == 0 and "Left out: 1 result from Python or a page" in caplog.text


@pytest.mark.slow
def test_export_then_import_gives_equal_views(tiny_store, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_swordfish")
    assert cli("export", "tiny", tmp_path / "t.zip", "--with-weights", "--store", tiny_store)[0] == 0
    run = import_bundle(tmp_path / "t.zip", tmp_path / "theirs")
    with Reader(tiny_store).connect() as ours, Reader(run.root).connect() as theirs:
        for name in relations():
            assert_frame_equal(*(c.sql(f"FROM {name} ORDER BY ALL").pl() for c in (ours, theirs)))
    assert run.manifest() == Run(tiny_store, "tiny").manifest()
    assert cli("verify", "--store", run.root)[0] == 0
    everything = b"".join(entries(tmp_path / "t.zip").values())
    assert b"swordfish" not in everything and os.fsencode(tiny_store.parents[1]) not in everything


def test_weights_and_live_rows_leave_only_on_request(run, bundle, tmp_path):
    export_bundle(run, plain := tmp_path / "plain.zip")
    assert {name.split("/")[0] for name in entries(plain)} == {INDEX, "runs", "tables"}
    assert not [name for name in entries(plain) if "jobs" in name]
    assert os.fsencode(tmp_path) not in b"".join(entries(bundle).values())

    copy = import_bundle(bundle, run.root, "007")
    assert (copy.weights / "lenses" / "a.pt").read_bytes() == b"weights"
    assert [(job.run, job.state) for job in ended_jobs(copy, JobRecord)] == [("007", "done")]
    live = Reader(run.root).query("SELECT run, effect, stale FROM live_effects ORDER BY run")
    assert live.rows() == [("007", 2.0, False), ("hand", 2.0, False)]
    assert_glob_equals_views(run.root)


def test_an_existing_run_is_kept(run, bundle):
    before = contents(run.root)
    with pytest.raises(TwinLensError, match="already has a run 'hand'"):
        import_bundle(bundle, run.root)
    assert contents(run.root) == before


def _table(files):
    return next(name for name in files if name.startswith("tables/"))


def _newer(files, name):
    files[name] = json.dumps(json.loads(files[name]) | {"format": FORMAT + 1}).encode()


@pytest.mark.parametrize(
    ("change", "resealed", "message"),
    [
        (lambda files: files.update({_table(files): b"x"}), False, "checksum"),
        (lambda files: files.update({_table(files): b"x"}), True, "checksum"),
        (lambda files: files.update({"weights/run=hand/lenses/a.pt": b"x"}), False, "checksum"),
        (lambda files: files.pop(_table(files)), False, "missing"),
        (lambda files: files.pop(_table(files)), True, "missing"),
        (lambda files: files.pop(INDEX), False, "no valid"),
        (lambda files: files.pop("runs/hand/manifest.json"), True, "no manifest"),
        (lambda files: files.update({"runs/hand/local.json": b"{}"}), True, "no part of its run"),
        (lambda files: files.update({"../x": b""}), True, "outside"),
        (lambda files: _newer(files, INDEX), False, "Upgrade"),
        (lambda files: _newer(files, "runs/hand/manifest.json"), True, "Upgrade"),
    ],
)
def test_a_refused_bundle_makes_no_store(bundle, tmp_path, change, resealed, message):
    change(files := entries(bundle))
    if resealed:
        sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items() if name != INDEX}
        files[INDEX] = json.dumps({"format": 1, "run": "hand", "files": sums})
    with zipfile.ZipFile(bundle, "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    with pytest.raises(TwinLensError, match=message):
        import_bundle(bundle, tmp_path / "theirs")
    assert not (tmp_path / "theirs").exists()


def test_a_bundle_that_is_cut_short_is_known_and_refused(bundle, tmp_path):
    bundle.write_bytes(bundle.read_bytes()[:-40])
    assert is_bundle(bundle) and not is_bundle(tmp_path) and not is_bundle(Path(__file__))
    with pytest.raises(TwinLensError, match="cut short"):
        import_bundle(bundle, tmp_path / "theirs")


@pytest.mark.parametrize("renames", range(4))
def test_an_interrupted_import_shows_nothing_and_can_be_repeated(bundle, tmp_path, monkeypatch, renames):
    root, killed, rename, calls = tmp_path / "theirs", tmp_path / "killed", Path.rename, iter(range(9))

    def interrupted(source, target):
        if next(calls) == renames:
            shutil.copytree(root, killed)  # as a kill would leave it
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        import_bundle(bundle, root)
    assert not contents(root) and not list_runs(killed)
    assert not problems(import_bundle(bundle, killed))
    assert Reader(killed).query("SELECT count(*) FROM effects").item() == 2


@pytest.mark.parametrize("folder", ["tables", "live"])
def test_verify_and_export_catch_a_changed_byte_and_a_missing_file(run, cli, tmp_path, folder):
    [file] = (run.root / folder).rglob("*.parquet")
    data = bytearray(file.read_bytes())
    data[50] ^= 1
    for damage, message in ((lambda: file.write_bytes(data), "checksum"), (file.unlink, "is missing")):
        damage()
        code, out, _ = cli("verify", "--store", run.root)
        assert code == 1 and message in out
        code, _, error = cli("export", "hand", tmp_path / "x.zip", "--store", run.root)
        assert code == 2 and message in error and not (tmp_path / "x.zip").exists()
