"""A chained lens with no set-up: made when it is first named, kept, and the same as one that a study declares."""

import shutil

import pytest
import torch
from polars.testing import assert_frame_equal

import twinlens
from compute.lens.files import load_lens
from compute.running.live.worker import Worker
from compute.study import first_use
from store.disk.runs import Run
from store.errors import TwinLensError
from store.findings import conflicts
from store.jobs import limits
from store.jobs.request import request
from store.query.reader import Reader
from tests.interventions import OPENERS, SWAPS, write_swaps
from tests.jobs import answered
from tests.lens_studies import FIT, write_lens_study

PROMPT = "The cat sat on the"
SHORT = {"strengths": [0, 1], "samples": 1, "max_tokens": 3, "controls": 1, "words": ["cat"]}


@pytest.fixture
def fits(monkeypatch):
    """The plans of the lenses that are made on first use."""
    plans, fit = [], first_use.fit_chained
    monkeypatch.setattr(
        first_use, "fit_chained", lambda lm, plan, **rest: plans.append(plan) or fit(lm, plan, **rest)
    )
    return plans


@pytest.fixture(scope="module")
def declared(tiny_folder, tmp_path_factory):
    """A store whose study swaps through `chained` without declaring it, beside a chained lens of its own prompts."""
    folder = tmp_path_factory.mktemp("declared")
    swap = {"name": "s", "items": write_swaps(folder / "swaps.json"), "lens": "chained", "controls": 2}
    study = write_lens_study(
        folder, tiny_folder(), lens=[FIT | {"method": "chained"}], readout=None, swap=[swap]
    )
    twinlens.run(study, folder / "store")
    return folder / "store"


def test_one_lens_serves_reads_swaps_and_steering_and_later_sessions(tiny_folder, declared, tmp_path, fits):
    session = twinlens.load(model=tiny_folder(), store=tmp_path)
    read = session.read(PROMPT, lens="chained")
    swapped = session.swap(SWAPS, lens="chained", controls=2)
    session.steer(OPENERS, token=" cat", layer=1, lens="chained", **SHORT)
    assert_frame_equal(twinlens.load(model=tiny_folder(), store=tmp_path).read(PROMPT, lens="chained"), read)
    assert [len(plan.prompts) for plan in fits] == [16] and set(read["lens"]) == {"chained", "logit"}

    assert_frame_equal(twinlens.load("tiny", store=declared).read(PROMPT, lens="chained"), read, abs_tol=1e-3)
    of_study = Reader(declared).query("SELECT effect FROM swap_effects ORDER BY effect")["effect"]
    assert swapped.rows["effect"].sort().to_list() == pytest.approx(of_study.to_list(), abs=1e-2)
    assert read.filter(lens="chained")["top_ids"].to_list() != read.filter(lens="logit")["top_ids"].to_list()
    assert set(session.read(PROMPT)["lens"]) == {"logit"}


def test_a_study_records_its_chained_lenses_and_names_one_that_could_pass_for_exact(declared):
    reader = Reader(declared, "tiny")
    sql = "SELECT lens, n_prompts, fit_methods FROM lenses WHERE lens <> 'logit' ORDER BY lens"
    assert reader.query(sql).rows() == [("chained", 16, ["chained"]), ("own", 3, ["chained"])]
    assert reader.query("SELECT count(half_cosine) FROM lens_blocks").item() == 6
    assert conflicts.of_lenses(reader) == [
        "The lens own is a chained lens, which approximates the Jacobian lens."
    ]


def test_a_runs_own_chained_lens_is_made_again_from_its_stored_tokens(declared, tmp_path, fits):
    store = shutil.copytree(declared, tmp_path / "store")
    before = twinlens.load("tiny", store=store).read(PROMPT, lens="own")
    for file in Run(store, "tiny").weights.glob("lens-*.pt"):
        file.unlink()
    assert_frame_equal(twinlens.load("tiny", store=store).read(PROMPT, lens="own"), before, abs_tol=1e-3)
    assert [len(plan.prompts) for plan in fits] == [3]


def test_a_pages_job_reports_the_fit_which_is_off_its_clock_and_stores_the_card(
    lens_store, tmp_path, monkeypatch
):
    worker, said, now = Worker(store := shutil.copytree(lens_store, tmp_path / "store")), [], [0.0]

    def say(job, text):
        said.append(text)
        now[0] += limits.MAX_SECONDS if text else 0

    monkeypatch.setattr(worker.queue, "mark_preparing", say)
    monkeypatch.setattr("compute.running.live.loaded_run.time.perf_counter", lambda: now[0])
    job = answered(worker, worker.queue.submit("tiny", request("lens_read", prompt=PROMPT, lens="chained")))
    assert (job.state, job.error, said[-1]) == ("done", None, "")
    assert {f"Fitting the chained lens for its first use: {share}" for share in ("0%", "100%")} < set(said)
    assert set(Reader(store, "tiny", job.id).query("FROM lens_grid")["lens"]) == {"chained", "logit"}
    assert set(Reader(store, "tiny").query("FROM live_lens_card_ranks")["lens"]) == {"chained"}


def test_a_lens_that_reads_no_better_than_the_logit_lens_warns_in_each_session(tiny_folder, tmp_path, caplog):
    for _ in range(2):
        session = twinlens.load(model=tiny_folder(), store=tmp_path)
        session.read(PROMPT, lens="chained"), session.read(PROMPT, lens="chained")
    assert caplog.text.count("the lens chained reads the shipped items no better than the logit lens") == 2


def test_a_lens_that_cannot_be_saved_still_serves_its_session(
    tiny_folder, tmp_path, monkeypatch, fits, caplog
):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(first_use, "save_lens", full)
    session = twinlens.load(model=tiny_folder(), store=tmp_path)
    assert_frame_equal(session.read(PROMPT, lens="chained"), session.read(PROMPT, lens="chained"))
    assert len(fits) == 1 and "is not kept" in caplog.text


def test_an_unknown_lens_or_family_is_refused(tiny_folder, tmp_path):
    session = twinlens.load(model=tiny_folder("opt"), store=tmp_path)
    with pytest.raises(TwinLensError, match=r"no lens .mine.*chained.*logit"):
        session.read(PROMPT, lens="mine")
    with pytest.raises(TwinLensError, match="sublayers of its type, 'opt'"):
        session.swap(SWAPS, lens="chained")


def test_the_command_needs_no_prompts_and_gives_the_same_lens(tiny_folder, declared, tmp_path, cli):
    flags = ["lens", "fit", "--model", tiny_folder(), "--out", tmp_path / "lens.pt"]
    code, _, error = cli(*flags)
    assert code == 2 and "Give --prompts, or --method chained" in error
    assert "a chained lens" in cli(*flags, "--method", "chained", "--dry-run")[1]
    assert "16 prompts as a chained lens" in (printed := cli(*flags, "--method", "chained")[1])
    assert "Report card" in printed and "the lens lens.pt ranks the intermediate" in printed
    kept = map(load_lens, Run(declared, "tiny").weights.glob("lens-*-chained-*.pt"))
    [same] = (lens for lens in kept if lens.n_prompts == 16)
    torch.testing.assert_close(load_lens(tmp_path / "lens.pt").stored, same.stored, atol=2e-3, rtol=2e-3)
