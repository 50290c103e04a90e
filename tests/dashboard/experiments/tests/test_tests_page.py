import json
import shutil

import pytest
from playwright.sync_api import expect

import twinlens
from compute.running.live.worker import Worker
from dashboard.report import report
from store.disk.runs import Run, list_runs
from store.errors import TwinLensError
from store.jobs.files import Attached
from store.jobs.queue import Queue
from store.jobs.request import request
from tests.browser import serving, settle
from tests.dashboard.working import worker_on
from tests.hypotheses import TASKS, drawn, write_test_study
from tests.jobs import answered
from tests.tiny import D_MODEL
from twinlens.closing import closing_lines

PASTED = "prompt\ttarget\n" + "".join(f"{prompt}\t{target}\n" for prompt, target, _ in TASKS)


@pytest.fixture(scope="module")
def finished(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tested")
    tests = [
        {"name": "**mine** <b>", "layer": 1, "direction": "u.npy", "controls": 39},
        {"layer": 0, "features": [5], "mode": "inject", "coefficient": 1, "controls": 39, "screen": True},
    ]
    twinlens.run(write_test_study(folder, tiny_folder(), *tests), folder / "store")
    return folder / "store"


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "store")


@pytest.fixture
def form(store, open_page):
    with worker_on(store):
        yield open_page(store, "tests", layer=2, features="3,4")


def submitted(app, pasted):
    app.text_area("tasks").set_value(pasted)
    next(button for button in app.button if button.label == "Test").click().run()
    assert not app.exception, app.exception[0].stack_trace
    return app.text


def test_the_address_chooses_the_test_whose_stored_numbers_are_shown(finished, open_page):
    for row in twinlens.open(finished).view("test_verdicts").to_dicts():
        app = open_page(finished, "tests", test=row["test"])
        assert f"by {row['mean_effect']:+#.3g} nats" in app.text and f"Grade: {row['grade']}." in app.text
        assert ("The features that matter most" in [s.value for s in app.subheader]) == (
            "feature" in row["test"]
        )
        assert len(app.tables[0]) == len(TASKS)


def test_the_overview_the_report_and_the_features_page_give_the_grades(finished, open_page):
    assert len(open_page(finished, "overview", kind="Test").tables[0]) == 2
    assert report(Run(finished, "tiny")).count("**mine** &lt;b&gt;") >= 2
    links = open_page(finished, "features", layer=0, feature=5).tables[0]["title"]
    claim = (
        twinlens.open(finished).sql("SELECT claim FROM claims WHERE source = 'test' AND feature = 5").item()
    )
    assert f"claim?run=tiny&id={claim}" in list(links)


def test_the_form_interchanges_by_default_where_the_tasks_have_counterfactuals(form):
    pairs = "prompt\tcounterfactual\ttarget\nThe cat sat\tThe dog sat\t on"
    assert "Setting features 3, 4 of layer 2 to the counterfactual's value" in submitted(form, pairs)
    assert "Ablating features 3, 4 of layer 2" in submitted(form, PASTED)


def test_live_tests_are_told_apart_in_the_report_and_marked_once_outdated(tiny_folder, tmp_path, open_page):
    session = twinlens.load(model=tiny_folder(), store=tmp_path)
    for settings in ({}, {"mode": "mean", "positions": "last"}):
        session.test(TASKS, layer=1, direction=drawn(D_MODEL), controls=1, **settings)
    [run] = list_runs(tmp_path)
    page = report(run)
    assert "has no claim" not in page and page.count('alt="The effect on each task"') == 2
    for edit in ("ablate, all tokens", "mean, last token"):
        assert f"<summary>Test (live): the given direction at layer 1 ({edit})</summary>" in page
    assert "2 claims (2 asked live)" in open_page(tmp_path, "overview").text
    file = min(run.folder.glob("jobs/*.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"weights": "others"}))
    assert open_page(tmp_path, "overview").text.count("(live, outdated)") == 1
    assert sum("Test (live, outdated)" in line for line in closing_lines(run, "done")) == 1


def test_pasted_tasks_give_what_a_session_gives(form, store, open_page):
    form.selectbox("mode").set_value("inject").run()
    shown = submitted(form, PASTED)
    [live] = twinlens.open(store).view("live_test_verdicts").to_dicts()
    same = twinlens.load("tiny", store).test(
        [task[:2] for task in TASKS], layer=2, features=[3, 4], mode="inject", coefficient=2, controls=39
    )
    for name in ("mean_effect", "p_isotropic", "p_covariance", "damage"):
        assert live[name] == pytest.approx(same.summary[name].item(), abs=1e-5)
    assert "Live: features 3, 4 of layer 2" in shown and f"by {live['mean_effect']:+#.3g} nats" in shown
    listed = open_page(store, "features", layer=2, feature=3).tables
    assert "Test (live): features 3, 4 of layer 2" in list(
        next(t for t in listed if "graded" in t)["experiment"]
    )


@pytest.mark.parametrize(
    ("pasted", "words"),
    [
        ("", "Paste tasks or upload"),
        ("The cat, sat", "prompt"),
        ("prompt,target,foil\na b, c, c", "the foil is"),
    ],
)
def test_bad_tasks_get_their_message_and_stay_in_the_box(form, pasted, words):
    submitted(form, pasted)
    assert words in form.error[0].value.replace("\\", "") and form.text_area("tasks").value == pasted


def test_a_pasted_target_without_its_space_is_pointed_out(form):
    submitted(form, "prompt,target\nThe cat,sat\nThe dog, ran")
    assert any('part of the word "catsat"' in w.value.replace("\\", "") for w in form.warning)


def test_a_notebooks_test_shows_on_the_pages(tiny_folder, tmp_path, open_page):
    session = twinlens.load(model=tiny_folder(), store=tmp_path)
    result = session.test(TASKS, layer=1, direction=drawn(D_MODEL), controls=1, name="probe")
    assert f"by {result.summary['mean_effect'].item():+#.3g} nats" in open_page(tmp_path, "tests").text
    [link] = open_page(tmp_path, "jobs").tables[0]["experiment"]
    assert link.startswith("tests?")
    assert not open_page(tmp_path, "workbench", job=link.rpartition("=")[2]).error
    assert "no live job" in open_page(tmp_path, "tests", job="0" * 24).warning[0].value


def test_a_studys_sweep_and_a_sessions_show_on_the_page_and_in_the_report(tiny_folder, tmp_path, open_page):
    swept = {"name": "mine", "direction": "u.npy", "layer": [0, 1], "over": "layer", "controls": 1}
    twinlens.run(write_test_study(tmp_path, tiny_folder(), swept), store := tmp_path / "store")
    live = twinlens.load("tiny", store).test(TASKS, name="mine", heads="all", over="heads", controls=0)
    app = open_page(store, "tests", test="mine")
    assert "2 layers were each measured alone on 3 tasks (ablate, all tokens)." in app.text
    assert [len(table) for table in app.tables[:2]] == [2, 2]
    [job] = live.claims["job"].unique()
    app = open_page(store, "tests", job=job)
    assert (
        "The best 10 on 1 of the tasks are graded on the other 2" in app.text
        and "stands alone" not in app.text
    )
    assert [len(table) for table in app.tables[:2]] == [10, len(live.summary)]
    assert "within its sweep, which grades 10" in open_page(store, "claim", id=live.claims["claim"][0]).text
    page = report(Run(store, "tiny"))
    assert page.count('alt="The effect of each member"') == 2 and "Sweep (live): mine. " in page


def test_the_form_sweeps_coefficients_with_enough_controls(form):
    form.selectbox("mode").set_value("inject").run()
    form.selectbox("over").set_value("coefficient").run()
    shown = submitted(form, PASTED)
    assert (
        "3 coefficients of features 3, 4 of layer 2 were each measured" in shown and "Untested" not in shown
    )
    form.text_input("coefficients").set_value("1, x")
    submitted(form, PASTED)
    assert "The coefficients are" in form.error[0].value


def test_a_pages_job_reads_no_path_and_has_limits(store):
    fields = {"kind": "test", "layer": 0, "features": [1]}
    with pytest.raises(TwinLensError, match="reads no paths"):
        request(tasks="own.csv", **fields)
    with pytest.raises(TwinLensError, match="cannot join a family"):
        request(tasks=Attached.of("t.csv", b"a"), family="mine", **fields)
    with pytest.raises(TwinLensError, match="256 KiB"):
        request(tasks=Attached.of("t.csv", b"a" * 2**19), **fields)
    many = "prompt,target\n" + "".join(f"The cat {n}, sat\n" for n in range(100))
    job = Queue(store).submit("tiny", request(tasks=Attached.of("t.csv", many.encode()), **fields))
    assert "the limit for a page is 25,000" in answered(Worker(store), job).error


@pytest.mark.browser
def test_a_feature_is_tested_on_an_uploaded_file_and_the_link_shows_it_again(store, browser, tmp_path):
    (tmp_path / "mine.tsv").write_text(PASTED)
    with serving(store) as url:
        page = browser.new_page()
        page.goto(f"{url}/features?run=tiny&layer=0&feature=5")
        settle(page)
        page.get_by_text("Test on my tasks").click()
        expect(page.get_by_label("Features", exact=True)).to_have_value("5")
        page.locator("input[type=file]").set_input_files(tmp_path / "mine.tsv")
        expect(page.get_by_text("mine.tsv")).to_be_visible()
        settle(page)
        page.get_by_test_id("stBaseButton-primary").click()
        sentence = "Ablating feature 5 of layer 0 at every token"
        expect(page.get_by_text(sentence)).to_be_visible()
        other = browser.new_page()
        other.goto(page.url)
        expect(other.get_by_text(sentence)).to_be_visible()


def test_an_address_without_a_run_opens_a_study_before_a_model_that_was_only_loaded(
    open_page, tiny_store, tiny_folder, tmp_path
):
    root = shutil.copytree(tiny_store, tmp_path / "store")
    twinlens.load(model=tiny_folder(), store=root)
    assert [run.name for run in list_runs(root)][1:] == ["tiny"]
    assert open_page(root, "overview").sidebar.selectbox[0].value == "tiny"
