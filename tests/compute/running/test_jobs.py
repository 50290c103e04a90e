import shutil

import pytest
import torch
from polars.testing import assert_frame_equal

import twinlens
from compute.running.live.worker import Worker
from store.disk.integrity import problems
from store.disk.runs import Run
from store.disk.weights import kept_dictionaries
from store.errors import TwinLensError
from store.jobs.limits import MAX_QUEUED
from store.jobs.request import PromptRequest, kinds, request
from store.query.reader import Reader
from tests.jobs import answered
from tests.studies import TASKS, write_dictionaries

PROMPT, TARGET, CONCEPT = TASKS[0]


@pytest.fixture
def store(both_store, tmp_path):
    return shutil.copytree(both_store, tmp_path / "store")


@pytest.fixture
def answer(store):
    worker = Worker(store)

    def ask(**fields):
        job = answered(worker, worker.queue.submit("tiny", request(**{"prompt": PROMPT} | fields)))
        if job.error:
            raise TwinLensError(job.error)
        return Reader(store, "tiny", job.id)

    ask.worker = worker
    return ask


def stored_edit(store, experiment):
    sql = "FROM effects WHERE experiment = ? AND condition = 'edit' AND active AND own_target ORDER BY task, mode"
    return Reader(store, "tiny").records(sql, [experiment])[0]


def test_recompute_runs_the_model_each_time_and_agrees_with_the_stored_rows(store, answer):
    row = stored_edit(store, "causal")
    names = ("prompt", "layer", "position", "features", "mode", "coefficient")
    fields = {name: row[name] for name in names} | {"kind": "edit", "targets": [row["target"]], "controls": 3}
    answer(**fields)
    passes = []
    answer.worker.loaded.context.lm.blocks[-1].register_forward_hook(lambda *_: passes.append(1))
    first = answer(**fields)
    assert passes == []
    sql = "SELECT condition, control_index, effect FROM effects WHERE {} ORDER BY ALL"
    own = f"edit_id = '{row['edit_id']}' AND own_target AND coalesce(null_kind, 'isotropic') = 'isotropic'"
    for _ in range(2):
        again = answer(**fields, recomputes=row["edit_id"])
        assert passes and again.job != first.job
        passes.clear()
        expected = Reader(store, "tiny").query(sql.format(own))
        assert_frame_equal(again.query(sql.format("true")), expected, abs_tol=1e-4, rel_tol=0)


@pytest.mark.parametrize(
    ("kind", "experiment", "view", "column"),
    [
        ("dose", "dose", "dose_response", "effect"),
        ("sets", "active_set", "(FROM set_effects WHERE experiment = 'active_set')", "specificity"),
        ("triage", "triage", "concordance", "effect"),
        ("screen", "screen", "controlled_screen", "specificity"),
    ],
)
def test_a_live_experiment_gives_the_batchs_rows(store, answer, kind, experiment, view, column):
    row = stored_edit(store, experiment)
    fields = {
        "prompt": row["prompt"],
        "targets": [row["target"]],
        "layer": row["layer"],
        "position": row["position"],
    }
    features = row["features"] if kind == "dose" else []
    settings = {"concept": row["concept"], "controls": 3}
    fields |= {
        name: settings[name] for name in kinds()[kind].model_fields.keys() - PromptRequest.model_fields.keys()
    }
    live = answer(kind=kind, features=features, **fields)
    sql = f"SELECT {column} FROM {view} WHERE task = ? ORDER BY ALL"
    expected = Reader(store, "tiny").query(sql, [row["task"]])
    assert len(expected)
    assert_frame_equal(live.query(sql, ["live"]), expected, abs_tol=1e-4, rel_tol=1e-3)


def test_two_wordings_compare_as_the_batch_compares_them(store, answer):
    batch = Reader(store, "tiny")
    first, second = batch.query(
        "SELECT prompt FROM prompts WHERE prompt_id IN ('0', '1') ORDER BY prompt_id"
    )["prompt"]
    sql = "SELECT layer, pooling, jaccard, cosine FROM pair_similarity WHERE prompt_id = ? AND kind = 'paraphrase' "
    live = answer(kind="compare", prompt=first, other_prompt=second)
    assert_frame_equal(
        live.query(sql + "ORDER BY ALL", ["live"]), batch.query(sql + "ORDER BY ALL", ["0"]), abs_tol=1e-5
    )


def test_live_rows_stay_apart_and_go_stale_and_go_with_the_run(store, both_store, tmp_path, cli):
    before = {path: path.read_bytes() for path in store.glob("tables/**/*.parquet")}
    row = twinlens.probe("tiny", 0, 3, "a new prompt", " mat", mode="inject", store=store).row(0, named=True)
    assert (row["n_controls"], row["coefficient"]) == (3, 5) and row["effect"] != 0
    results = twinlens.open(store)
    assert results.sql("SELECT DISTINCT job, stale FROM live_effects").rows() == [(row["job"], False)]
    assert results.sql("FROM effects WHERE task = 'live'").is_empty()
    assert before == {path: path.read_bytes() for path in store.glob("tables/**/*.parquet")}
    assert problems(Run(store, "tiny")) == []

    study = shutil.copytree(both_store.parent / "study", tmp_path / "study")
    write_dictionaries(study / "sae", seed=1)
    twinlens.run(study, store, only="prompts")
    assert results.sql("SELECT DISTINCT stale FROM live_effects").item() is True
    cli("rm", "tiny", "--store", store)
    assert list(store.glob("live/**/*.parquet")) == []


def test_an_inactive_feature_is_told_where_it_fires(store, cli):
    sql = "FROM profiles WHERE source = 'task' AND text_id = '0' AND n_tokens_active = 1 AND position > 1"
    row = Reader(store, "tiny").records(f"{sql} ORDER BY layer, feature")[0]
    flags = ["--run", "tiny", "--layer", row["layer"], "--feature", row["feature"], "--store", store]
    flags += ["--prompt", PROMPT, "--target", TARGET]
    code, out, _ = cli("probe", *flags, "--position", 1)
    assert code == 0 and "Inactive at token 1" in out and f"It fires on token {row['position']} " in out
    assert "inject" in out
    assert "a masked attention sink" in cli("probe", *flags, "--position", 0)[1]
    assert f"at token {row['position']} " in cli("probe", *flags)[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": [64]}, "no feature 64 at layer 0"),
        ({"layer": 1}, "no dictionary for layer 1"),
        ({"targets": [""]}, "A target is empty"),
        ({"position": 40}, "Position 40 is outside"),
        ({"prompt": "a" * 5000}, "at most 4000"),
        ({"prompt": "猫" * 100}, "has 300 tokens"),
        ({"controls": 200}, "less than or equal to 199"),
        ({"path": "/etc"}, "not allowed"),
        ({"kind": "screen", "features": [], "concept": "nothing", "controls": 1}, "nothing"),
        ({"kind": "lens_edit", "features": [], "token_id": 999}, "no token 999"),
        ({"kind": "lens_edit", "features": [], "layer": 9}, "out of range"),
        ({"kind": "lens_read", "features": [], "targets": [], "lens": "../x"}, "has no lens"),
    ],
)
def test_a_bad_job_gets_a_clear_message(answer, changes, message):
    with pytest.raises(TwinLensError, match=message):
        answer(**{"kind": "edit", "layer": 0, "features": [1], "targets": [TARGET]} | changes)


def test_a_full_queue_refuses_at_once_and_a_cancelled_job_makes_room(store):
    queue = Worker(store).queue
    jobs = [queue.submit("tiny", request(kind="read", prompt=f"p {n}")) for n in range(MAX_QUEUED)]
    with pytest.raises(TwinLensError, match="the limit"):
        queue.submit("tiny", request(kind="read", prompt="one more"))
    queue.cancel(jobs[0])
    assert queue.get(Run(store, "tiny"), jobs[0].id).state == "cancelled"
    assert queue.submit("tiny", request(kind="read", prompt="one more")).is_open


def test_a_job_past_its_time_is_stopped(answer, monkeypatch):
    monkeypatch.setattr("store.jobs.limits.MAX_SECONDS", 0)
    with pytest.raises(TwinLensError, match="past the limit"):
        answer(kind="read")


def test_running_out_of_memory_is_retried_once_and_leaves_no_rows(store, answer, monkeypatch):
    attempts = []

    def exhaust(*_):
        attempts.append(1)
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("compute.running.live.loaded_run.run_job", exhaust)
    with pytest.raises(TwinLensError, match="ran out of memory"):
        answer(kind="read")
    assert len(attempts) == 2 and not (store / "live").exists()


def test_other_weights_than_the_runs_are_refused(store):
    write_dictionaries(kept_dictionaries(Run(store, "tiny")), seed=1)
    with pytest.raises(TwinLensError, match="differs from the run's"):
        twinlens.probe("tiny", 0, 1, PROMPT, TARGET, store=store)


@pytest.mark.parametrize("asked_first", [True, False])
def test_a_missing_lens_is_fitted_again_and_then_reads_as_before(store, answer, asked_first):
    sql = "SELECT lens, rank FROM lens_ranks WHERE concept = 'cat' AND rank_kind = 'exact' ORDER BY lens"
    before = answer(kind="lens_read", lens="own", word="cat").query(sql)
    next(Run(store, "tiny").weights.glob("lens-*.pt")).unlink()
    if asked_first:
        answer(kind="lens_fit", lens="own")
    assert any(Run(store, "tiny").weights.glob("lens-*.pt")) == asked_first
    assert len(before) == 2 and answer(kind="lens_read", lens="own", word="cat", position=4).query(
        sql
    ).equals(before)
    assert twinlens.open(store).sql("SELECT count(DISTINCT job) FROM live_lens_ranks").item() == 2


def test_a_target_without_its_space_or_that_the_model_would_not_say_is_pointed_out(store, cli):
    site = [
        "--run",
        "tiny",
        "--layer",
        0,
        "--feature",
        1,
        "--prompt",
        "The cat sat on the",
        "--mode",
        "inject",
    ]
    for target in ("mat", " mat"):
        code, out, _ = cli("probe", *site, "--target", target, "--store", store)
        rank = Reader(store).query(
            "SELECT first_rank FROM live_effects WHERE condition = 'reference' AND target = ?", [target]
        )
        assert code == 0 and ('part of the word "themat"' in out) == (target == "mat")
        assert (f"first token at {rank.item()}," in out) == (rank.item() > 100)


@pytest.mark.parametrize("ending", ["fail", "finish"])
def test_a_cancelled_attempt_cannot_end_the_job_that_is_asked_after_it(store, ending):
    worker, asked = Worker(store), request(kind="read", prompt=PROMPT)
    queue = worker.queue
    queue.submit("tiny", asked)
    with queue.claim() as attempt:
        queue.cancel(attempt)
        again = queue.submit("tiny", asked)
        assert again.id == attempt.id and not queue.is_wanted(attempt)
        queue.fail(attempt, "The job was cancelled.") if ending == "fail" else queue.finish(
            attempt, {}, 0, {}
        )
    assert queue.get(Run(store, "tiny"), again.id).state == "queued"
    assert answered(worker, again).state == "done"
    assert Reader(store, "tiny", again.id).query("SELECT prompt FROM tasks").item() == PROMPT


def test_a_negative_position_counts_from_the_end(store):
    assert twinlens.probe("tiny", 0, 1, PROMPT, TARGET, position=-1, store=store)["position"].item() == 4
    with pytest.raises(TwinLensError, match="Position -6 is outside"):
        twinlens.probe("tiny", 0, 1, PROMPT, TARGET, position=-6, store=store)


def test_a_cancelled_job_stays_listed_and_a_waiting_one_says_what_for(store, answer):
    queue, run = answer.worker.queue, Run(store, "tiny")
    queue.cancel(queue.submit("tiny", request("read", prompt="a b")))
    first, second = (queue.submit("tiny", request("read", prompt=text)) for text in ("a b", "c d"))
    assert [job.state for job in queue.jobs_of(run)] == ["queued", "queued", "cancelled"]
    assert [queue.why_open(job) for job in (first, second)] == [
        "Waiting for a worker to start",
        "Waiting behind 1 job (read)",
    ]


def test_a_cancelled_fit_stops_at_the_next_block_of_its_way_back(store, answer, monkeypatch):
    from compute.lens.fitting import fast

    queue, through, blocks = answer.worker.queue, fast._through_block, []
    next(Run(store, "tiny").weights.glob("lens-*.pt")).unlink()
    job = queue.submit("tiny", request("lens_fit", lens="own"))
    monkeypatch.setattr(
        fast, "_through_block", lambda *given: blocks.append((queue.cancel(job), through(*given)))
    )
    assert answered(answer.worker, job).state == "cancelled" and len(blocks) == 1
