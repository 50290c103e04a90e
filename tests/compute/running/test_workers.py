"""Workers as processes: sharing a queue, dying, and belonging to a server."""

import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import twinlens
from compute.running.live.worker import Worker
from store.disk.runs import Run
from store.disk.writer import writing
from store.jobs.queue import Queue
from store.jobs.request import request
from tests.browser import TWINLENS, serving
from tests.jobs import answered
from tests.tiny import save_model

_DIES_WHILE_WRITING = """
import os, sys
from pathlib import Path
from store.jobs import queue
from store.disk.parquet import write_files

with (jobs := queue.Queue(Path(sys.argv[1]))).claim() as job:
    queue.write_text = lambda *_: os._exit(9)  # its files are in place, and its record is not
    jobs.finish(job, {"tasks": [{"task": "live"}]}, 0, {})
"""


@pytest.fixture
def store(tiny_store, tmp_path):
    return shutil.copytree(tiny_store, tmp_path / "store")


def until(condition):
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.1)
    raise AssertionError("it never happened")


def test_an_expected_runs_model_is_loaded_before_its_first_job(store):
    worker = Worker(store)
    assert not worker.get_ready() and worker.loaded is None
    worker.queue.expect("gone")
    assert not worker.get_ready() and not worker.queue.is_expecting()
    worker.queue.expect("tiny")
    assert worker.get_ready() and (loaded := worker.loaded)
    job = answered(worker, worker.queue.submit("tiny", request(kind="read", prompt="the cat")))
    assert job.state == "done" and worker.loaded is loaded


def test_no_job_is_taken_twice(store):
    jobs = [Queue(store).submit("tiny", request(kind="read", prompt=f"p {n}")) for n in range(20)]

    def work(_):
        queue, taken = Queue(store), []
        while not queue.is_empty():
            with queue.claim() as job:
                if job:
                    taken.append(job.id)
                    time.sleep(0.01)
                    queue.finish(job, {}, 0, {})
        return taken

    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(work, range(3)))
    assert sorted(job for share in shares for job in share) == sorted(job.id for job in jobs)
    assert sum(map(bool, shares)) > 1


def test_a_job_whose_worker_dies_is_retried_once_and_leaves_no_rows(store):
    queue = Queue(store)
    job = queue.submit("tiny", request(kind="read", prompt="the cat"))
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", _DIES_WHILE_WRITING, store]).returncode == 9
        assert twinlens.open(store).sql("FROM live_effects").is_empty()
    ended = answered(Worker(store), job)
    assert (ended.state, ended.attempts) == ("failed", 2) and "killed" in ended.error
    assert list(store.glob("live/**/*.parquet")) == []


def test_a_server_starts_a_worker_replaces_it_and_leaves_nothing_behind(store):
    def workers():
        return [
            p
            for p in psutil.Process().children(recursive=True)
            if "compute.running.live.supervisor" in p.cmdline()
        ]

    queue, run = Queue(store), Run(store, "tiny")
    with serving(store):
        assert workers() == []
        job = queue.submit("tiny", request(kind="read", prompt="the cat"))
        until(lambda: queue.get(run, job.id).state == "running")
        [first] = workers()
        first.kill()
        until(lambda: not queue.get(run, job.id).is_open)
        [second] = workers()
    assert (queue.get(run, job.id).state, queue.get(run, job.id).attempts) == ("done", 2)
    assert psutil.wait_procs([first, second], timeout=30)[1] == []


def test_a_worker_alone_serves_while_a_batch_writes(store, tmp_path):
    (tmp_path / "compute.py").write_text("raise SystemExit('the wrong module')")
    queue, run = Queue(store), Run(store, "tiny")
    with (
        subprocess.Popen([TWINLENS, "worker", "--store", store], cwd=tmp_path) as worker,
        writing(run) as batch,
    ):
        try:
            job = queue.submit(
                "tiny", request(kind="discovery", prompt="the cat", layer=0, concept="animals")
            )
            dose = {unit.name for unit in run.units() if unit.stage == "dose"}

            def rewrite_until_done():
                batch.retire(dose)
                assert all(batch.restore(name) for name in dose)
                return not queue.get(run, job.id).is_open

            until(rewrite_until_done)
        finally:
            worker.terminate()
    assert queue.get(run, job.id).state == "done" and not queue.has_worker()


def test_an_idle_worker_frees_its_model(store):
    worker, stop = Worker(store), threading.Event()
    answered(worker, worker.queue.submit("tiny", request(kind="read", prompt="the cat")))
    assert worker.loaded is not None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(worker.serve, stop, 0)
        try:
            until(lambda: worker.loaded is None)
        finally:
            stop.set()


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's memory")
def test_a_worker_that_runs_out_of_memory_under_a_real_cap_says_so_and_goes_on(tmp_path):
    """With so many tokens, the logits of one long target take 0.8 GB, and no smaller piece of the work is left."""
    store, model = tmp_path / "store", save_model(tmp_path / "model", vocab_size=10**6, hidden_size=8)
    twinlens.load(model=model, store=store)
    queue, run = Queue(store), Run(store, "model")

    def ended(prompt, target=" cat"):
        job = queue.submit(
            run.name, request("lens_edit", prompt=prompt, targets=[target], layer=1, token_id=5)
        )
        until(lambda: worker.poll() is not None or not queue.get(run, job.id).is_open)
        return queue.get(run, job.id)

    with subprocess.Popen([TWINLENS, "worker", "--store", store]) as worker:
        try:
            assert ended("The cat").state == "done"
            process = psutil.Process(worker.pid)
            process.rlimit(
                psutil.RLIMIT_DATA, (process.memory_info().data + 600 * 2**20, psutil.RLIM_INFINITY)
            )
            failed = ended("The cat", " " + "z" * 199)
            assert (failed.state, failed.files) == ("failed", ()) and "memory" in failed.error.lower()
            process.rlimit(
                psutil.RLIMIT_DATA, (psutil.RLIM_INFINITY,) * 2
            )  # checking this model takes 1 GB too
            assert ended("The dog").state == "done"
        finally:
            worker.kill()  # a process at its cap may be unable to shut down in order
