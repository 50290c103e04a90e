import shutil

import psutil
import pytest
from playwright.sync_api import expect

import twinlens
from store.disk.runs import Run
from store.jobs.queue import Queue
from tests.browser import serving, settle
from tests.dashboard.working import worker_on
from tests.studies import TASKS

PROMPT, TARGET, _ = TASKS[0]


@pytest.fixture
def store(both_store, tmp_path):
    return shutil.copytree(both_store, tmp_path / "store")


@pytest.fixture
def bench(store, open_page):
    """The workbench once it has read a prompt, with a worker beside it."""
    with worker_on(store):
        app = open_page(store, "workbench")
        app.text_area("prompt").set_value(PROMPT)
        click(app, "Read the prompt").text_input("target").set_value(TARGET)
        app.text_area("alternatives").set_value(" park\n dog")
        yield app.run()


def click(app, label):
    next(button for button in app.button if button.label.replace("\\", "").startswith(label)).click().run()
    assert not app.exception, app.exception[0].stack_trace
    return app


def pick(app, store, count):
    sql = "SELECT feature FROM activations WHERE source = 'task' AND text_id = '0' AND layer = 2 AND position = 4"
    features = twinlens.open(store).sql(f"{sql} ORDER BY activation DESC")["feature"][:count].to_list()
    app.pills("features_at_2").set_value(features).run()
    return features


def shown(app, label):
    click(app, label)
    assert not app.error, app.error[0].value
    return [heading.value for heading in app.subheader]


def test_every_experiment_is_one_click(bench, store):
    bench.text_area("other_prompt").set_value("the dog ran on the")
    pick(bench, store, 1)
    for label, title in {
        "Trace": "Token trace",
        "Contrast": "Concept contrast",
        "Cues": "Cues by context",
        "Compare wordings": "Two wordings",
        "Ablate": "Greedy text before and after",
        "Scale": "Edits against random directions",
        "Inject": "Edits against random directions",
        "Dose": "Dose response",
        "Preference": "The target against its alternatives",
        "Cross-target profile": "Feature by target",
        "Sets": "The most active features together",
        "Next: non-additivity": "Alone and together",
        "Next: geometry": "Cosines of the decoder directions",
    }.items():
        assert title in shown(bench, label)
        assert len(bench.dataframe), label


def test_each_result_leads_on_without_an_id_being_copied(bench, store):
    task = (
        twinlens.open(store).sql("FROM concordance JOIN tasks USING (task) ORDER BY task").row(0, named=True)
    )
    bench.text_area("prompt").set_value(task["prompt"])
    click(bench, "Read the prompt").selectbox("at_layer").set_value(task["layer"]).run()
    bench.selectbox("for_concept").set_value(task["concept"])
    bench.pills("token").set_value(task["position"]).run()
    assert shown(bench, "Discovery") == ["Shortlist"]
    assert shown(bench, "Next: triage") == ["Discovery rank against causal rank"]
    assert shown(bench, "Next: screen") == ["Controlled screen"]
    assert shown(bench, "Next: profile")[0] == "Feature by target"


def test_an_inactive_feature_is_offered_for_injection(bench, store, open_page):
    pick(bench, store, 1)
    bench.pills("token").set_value(0).run()
    assert shown(bench, "Ablate") == [] and "Inactive at token 0" in bench.info[0].value
    assert "Edits against random directions" in shown(bench, "Next: inject")
    layer, [feature] = bench.session_state["picked"]
    live = open_page(store, "features", layer=layer, feature=feature).dataframe[-1].value
    assert set(live["origin"]) == {"Live"} and live["effect"].isna().tolist().count(True) == 1
    assert list(open_page(store, "jobs").dataframe[0].value["state"]) == ["done"] * 3


def test_the_lens_is_fitted_on_request_then_read_then_edited(bench, store):
    next(Run(store, "tiny").weights.glob("lens-*.pt")).unlink()
    assert "about 1 minute" in bench.run().info[0].value
    click(bench, "Fit the lens now")
    assert "The top token at each block and position" in shown(bench, "Next: read")
    assert shown(bench, "Next: ablate") == ["A lens direction against random directions"]


def test_an_empty_target_is_refused_on_the_page(bench, store):
    pick(bench, store, 1)
    bench.text_input("target").set_value("")
    assert "A target is empty" in click(bench, "Ablate").error[0].value


@pytest.mark.parametrize("obstacle", ["read", "torch", "not in this store"])
def test_where_live_work_is_impossible_the_controls_say_why(store, open_page, monkeypatch, obstacle):
    if obstacle == "read":
        monkeypatch.setenv("TWINLENS_READ_ONLY", "1")
    elif obstacle == "torch":
        monkeypatch.setattr("dashboard.components.live.find_spec", lambda _: None)
    else:
        shutil.rmtree(Run(store, "tiny").weights)
    app = open_page(store, "workbench")
    assert app.button[0].disabled and obstacle in app.info[0].value
    app = open_page(store, "causal")
    assert app.button[0].disabled and any(obstacle in caption.value for caption in app.caption)
    assert len(app.dataframe[0].value) == len(TASKS) and not (store / "jobs").exists()


@pytest.mark.browser
def test_a_probe_survives_clicks_a_slider_and_reloads_and_each_tab_has_its_own(browser, store):
    def probe(prompt):
        page = browser.new_page()
        page.goto(f"{url}/workbench?layer=2&feature=7")
        page.get_by_role("textbox", name="Prompt").fill(prompt)
        page.get_by_role("button", name="Read the prompt").click()
        page.get_by_role("textbox", name="Target").fill(" mat")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Scored as")).to_be_visible()
        return page

    def injections():
        return {job.request.prompt: job for job in queue.jobs_of(run) if job.request.kind == "edit"}

    queue, run = Queue(store), Run(store, "tiny")
    with serving(store) as url:
        pages = {prompt: probe(prompt) for prompt in ("a cat **ran** to the", "two and two")}
        [worker] = [
            p for p in psutil.Process().children(recursive=True) if "compute.live.supervisor" in p.cmdline()
        ]
        worker.suspend()  # so that all of this happens in mid-job
        for page in pages.values():
            page.get_by_role("button", name="Inject").dblclick()
            expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        page.get_by_role("button", name="More settings").click()
        page.get_by_role("slider").press("ArrowRight")
        page.reload()
        worker.resume()
        for prompt, page in pages.items():
            expect(page.get_by_text("Greedy text before and after").last).to_be_visible()
            sql = "SELECT effect FROM live_effects WHERE condition = 'edit' AND prompt = ?"
            page.reload()
            expect(
                page.get_by_text(f"{twinlens.open(store).sql(sql, [prompt]).item():+.3g} nats")
            ).to_be_visible()
            expect(page.get_by_role("textbox", name="Prompt")).to_have_value(prompt)
            settle(page)
        assert len(queue.jobs_of(run)) == 4 and injections().keys() == pages.keys()

        page.goto(f"{url}/interventions?experiment=Edits")
        settle(page)
        page.get_by_test_id("stDataFrame").first.click(position={"x": 45, "y": 35 * 3 + 17})
        expect(page.get_by_text("Recomputed task")).to_be_visible()
        expect(page.locator("canvas th", has_text="Difference")).to_be_attached()
