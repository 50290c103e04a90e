import shutil

import psutil
import pytest
from playwright.sync_api import expect

import twinlens
from dashboard.components import live
from store.disk.runs import Run
from store.jobs.queue import Queue
from store.query.reader import Reader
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
        app.click("Read the prompt").text_input("target").set_value(TARGET)
        app.text_area("alternatives").set_value(" park\n dog")
        yield app.run()


def pick(app, store, count):
    sql = "SELECT feature FROM activations WHERE source = 'task' AND text_id = '0' AND layer = 2 AND position = 4"
    features = twinlens.open(store).sql(f"{sql} ORDER BY activation DESC")["feature"][:count].to_list()
    app.pills("features_at_2").set_value(features).run()
    return features


def latest(app, store):
    return Queue(store).get(Run(store, "tiny"), app.query_params["job"]).request


def shown(app, label):
    app.click(label)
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
        assert len(bench.tables), label


def test_the_effect_does_not_wait_for_greedy_text_which_is_a_job_of_its_own(bench, store):
    pick(bench, store, 1)
    titles = shown(bench, "Ablate")
    assert titles.index("Edits against random directions") < titles.index("Greedy text before and after")
    text, effect, *_ = Queue(store).jobs_of(Run(store, "tiny"))
    assert (effect.request, text.request.greedy_text) == (latest(bench, store), True)
    assert "greedy_texts" not in {file.table for file in effect.files}
    bench.toggle("greedy_text").set_value(False)
    assert "Greedy text before and after" not in shown(bench, "Scale")
    assert not Queue(store).jobs_of(Run(store, "tiny"))[0].request.greedy_text


def test_each_result_leads_on_without_an_id_being_copied(bench, store):
    task = (
        twinlens.open(store).sql("FROM concordance JOIN tasks USING (task) ORDER BY task").row(0, named=True)
    )
    bench.text_area("prompt").set_value(task["prompt"])
    bench.click("Read the prompt").selectbox("at_layer").set_value(task["layer"]).run()
    bench.selectbox("for_concept").set_value(task["concept"])
    bench.pills("token").set_value(task["position"]).run()
    assert shown(bench, "Discovery") == ["Shortlist"]
    assert shown(bench, "Next: triage") == ["Discovery rank against causal rank"]
    assert shown(bench, "Next: compare") == ["Controlled triage"]
    assert shown(bench, "Next: profile")[0] == "Feature by target"


def test_an_inactive_feature_is_offered_for_injection(bench, store, open_page):
    pick(bench, store, 1)
    bench.pills("token").set_value(0).run()
    assert shown(bench, "Ablate") == [] and "Inactive at token 0" in bench.info[0].value
    assert "Edits against random directions" in shown(bench, "Next: inject")
    tables = open_page(store, "features", layer=2, feature=bench.query_params["features"]).tables
    [own] = [table for table in tables if "origin" in table]
    assert set(own["origin"]) == {"Live"} and own["effect"].isna().tolist().count(True) == 1
    assert list(open_page(store, "jobs").tables[0]["state"]) == ["done"] * 4


def test_the_lens_is_fitted_on_request_then_read_then_edited(bench, store):
    next(Run(store, "tiny").weights.glob("lens-*.pt")).unlink()
    assert "about 1 minute" in bench.run().info[0].value
    bench.click("Fit the lens now")
    shown(bench, "Next: read")
    assert "Layer 2 at position 4" in bench.text
    assert shown(bench, "Ablate the direction") == ["A lens direction against random directions"]
    assert live.OUTDATED not in bench.text


def test_the_word_that_is_shown_is_the_one_that_is_edited(bench, store):
    bench.click("Read through the lens").selectbox("cell_position").set_value(1).run()
    bench.text_area("prompt").set_value("one plus two equals").run().pills("token").set_value(2).run()
    bench.click("Read through the lens").selectbox("lens").set_value("Logit lens").run()
    bench.selectbox("cell_word").set_value(3).run()
    read = Reader(store, "tiny", bench.query_params["job"])
    ids = read.query("SELECT top_ids FROM lens_grid WHERE (lens, layer, position) = ('logit', 2, 2)").item()
    asked = latest(bench.click("Ablate the direction"), store)
    assert (asked.prompt, asked.lens, asked.layer, asked.position, asked.token_id) == (
        "one plus two equals",
        None,
        2,
        2,
        ids[3],
    )


def test_the_box_is_the_prompt(bench, store):
    pick(bench, store, 1)
    bench.text_area("prompt").set_value("the dog ran in the")
    assert (
        latest(bench.click("Inject"), store).prompt == bench.text_area("prompt").value == "the dog ran in the"
    )


def test_a_link_to_a_job_alone_fills_the_form(bench, store, open_page):
    features = pick(bench, store, 1)
    bench.number_input("factor").set_value(3.0)
    linked = open_page(store, "workbench", job=bench.click("Scale").query_params["job"])
    assert (linked.text_input("target").value, linked.pills("features_at_2").value) == (TARGET, features)
    assert live.OUTDATED not in linked.text and "coefficient 3" in linked.text
    assert "they differ in targets" in linked.text_input("target").set_value(" park").run().text


def test_an_empty_target_is_refused_on_the_page(bench, store):
    pick(bench, store, 1)
    bench.text_input("target").set_value("")
    assert "A target is empty" in bench.click("Ablate").error[0].value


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
    app = open_page(store, "concepts", view="FeatureLens's protocol")
    assert "Recompute" not in app.text and any(obstacle in caption.value for caption in app.caption)
    [edits] = [table for table in app.tables if "drift" in table]
    assert len(edits) == len(TASKS) and not (store / "jobs").exists()


@pytest.mark.browser
def test_a_probe_survives_clicks_a_setting_and_reloads_and_each_tab_has_its_own(browser, store):
    def probe(prompt):
        page = browser.new_page()
        page.goto(f"{url}/workbench?layer=2&feature=7")
        page.get_by_role("textbox", name="Prompt").fill(prompt)
        page.get_by_role("button", name="Read the prompt").click()
        page.get_by_role("textbox", name="Target", exact=True).fill(" mat")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Scored as")).to_be_visible()
        return page

    def injections():
        return {job.request.prompt: job for job in queue.jobs_of(run) if job.request.kind == "edit"}

    queue, run = Queue(store), Run(store, "tiny")
    with serving(store) as url:
        pages = {prompt: probe(prompt) for prompt in ("a cat **ran** to the", "two and two")}
        [worker] = [
            p
            for p in psutil.Process().children(recursive=True)
            if "compute.running.live.supervisor" in p.cmdline()
        ]
        worker.suspend()  # so that all of this happens in mid-job
        for page in pages.values():
            page.get_by_role("button", name="Inject").dblclick()
            expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        page.get_by_role("button", name="More settings").click()
        page.get_by_label("Random controls").press("ArrowUp")
        page.reload()
        worker.resume()
        for prompt, page in pages.items():
            expect(page.get_by_role("heading", name="Greedy text before and after")).to_be_visible()
            sql = "SELECT effect FROM live_edit_stats WHERE n_controls > 0 AND prompt = ?"
            page.reload()
            expect(
                page.get_by_text(f"{twinlens.open(store).sql(sql, [prompt]).item():+.3g} nats")
            ).to_be_visible()
            expect(page.get_by_role("textbox", name="Prompt")).to_have_value(prompt)
            settle(page)
        # For each prompt: its reading, its edit and its greedy text.
        assert len(queue.jobs_of(run)) == 6 and injections().keys() == pages.keys()

        page.goto(f"{url}/interventions?experiment=Edits")
        settle(page)
        page.get_by_role("button", name="Recompute").last.click()
        expect(page.get_by_text("Recomputed task")).to_be_visible()
        expect(page.get_by_role("columnheader", name="Difference")).to_be_visible()
