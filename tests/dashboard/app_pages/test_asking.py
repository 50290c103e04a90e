"""A page asks for what its form shows, and a result never stands unmarked beside other inputs."""

import io
import re
import shutil
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

import twinlens
from compute.running.live.worker import Worker
from dashboard.components.live import OUTDATED
from dashboard.report import report
from store.disk.runs import Run
from store.jobs.files import Attached
from store.jobs.request import request
from store.query.reader import Reader
from tests.jobs import answered

BENCH = {
    "prompt": "The cat sat on the",
    "target": " mat",
    "alternatives": " park",
    "other_prompt": "a dog",
    "n_controls": 2,
    "token": 4,
}
FORMS = {
    "tests": (
        "Test",
        {
            "layer": "2",
            "features": "4, 3",
            "mode": "scale",
            "coefficient": "0.125",
            "positions": "last",
            "n_controls": "2",
            "tasks": 'prompt,target\nThe cat," sat"\n',
        },
    ),
    "pairs": (
        "Patch",
        {
            "prompt": "The cat sat",
            "counterfactual": "The dog sat",
            "target": " on",
            "foil": " in",
            "sites": "mlp,resid",
            "patch": "restore",
        },
    ),
    "swaps": (
        "Swap",
        {
            "tasks": "prompt,intermediate,answer,swap_to,swap_answer\nThe cat sat on the,cat,mat,dog,park",
            "through": "logit",
            "first": "0",
            "n_controls": "1",
        },
    ),
    "steering": (
        "Steer",
        {
            "prompt": "The cat\n",
            "more_prompts": " a dog\none plus",
            "add": "A token",
            "block": "1",
            "token": " dog",
            "strengths": "0, -0.5",
            "words": "dog, cat",
            "samples": "1",
            "max_tokens": "3",
            "temperature": "0.0",
            "n_controls": "1",
        },
    ),
}


@pytest.fixture(scope="module")
def store(full_store, tmp_path_factory):
    return shutil.copytree(full_store, tmp_path_factory.mktemp("asked") / "store")


@pytest.fixture(scope="module")
def worker(store):
    return Worker(store)


@pytest.fixture
def mishaps(worker, monkeypatch):
    """The worker takes each job as a page waits for it. What is put in this list befalls the next jobs instead."""
    coming = []

    def end_oldest_job(_seconds):
        mishap = coming.pop(0) if coming else None
        if mishap is None:
            worker.take()
        elif mishap == "cancel":
            worker.queue.cancel(worker.queue.open_jobs()[0])
        else:
            worker.queue.fail(worker.queue.open_jobs()[0], "The worker ran out of memory, twice.")

    clock = SimpleNamespace(monotonic=time.monotonic, sleep=end_oldest_job)
    monkeypatch.setattr("dashboard.components.live.time", clock)
    return coming


@pytest.fixture
def opened(store, open_page, mishaps):
    return lambda page, **given: open_page(store, page, **{"run": "tiny"} | given)


@pytest.fixture(scope="module")
def feature(store):
    sql = """SELECT layer, feature AS features FROM activations
             WHERE source = 'task' AND text_id = '0' AND layer = 2 AND position = 4 ORDER BY activation DESC"""
    return Reader(store, "tiny").query(sql).row(0, named=True)


@pytest.fixture
def asked(worker, store):
    """A page -> the request of the job in its address."""
    return lambda app, key="job": worker.queue.get(Run(store, "tiny"), app.query_params[key]).request


def controls_of(app):
    kinds = (app.text_input, app.text_area, app.number_input, app.selectbox, app.multiselect, app.toggle)
    return {each.label: each.value for kind in (*kinds, app.pills) for each in kind}


def made_from(app):
    [inputs] = [html for html in app.markup if "Made from" in html]
    return inputs


def go(app, address):
    """As Back or a link does."""
    app.query_params = dict(address)
    return app.run()


def test_an_edit_is_made_at_the_marked_token_of_a_new_prompt(opened, asked, feature):
    app = opened("workbench", **BENCH | feature | {"token": 1}).click("Inject")
    assert asked(app).position == 1
    marked = app.text_area("prompt").set_value("a dog ran to the cat").run().pills("token").value
    copy = opened("workbench", **app.query_params)
    assert marked != 1 and controls_of(copy) == controls_of(app)
    for page in (app, copy):
        assert (asked(page.click("Inject")).prompt, asked(page).position) == ("a dog ran to the cat", marked)
        assert page.pills("token").value == marked and OUTDATED not in page.text


@pytest.mark.parametrize(
    "button",
    [
        *("Trace", "Contrast", "Cues", "Compare wordings", "Ablate", "Scale", "Inject", "Dose", "Preference"),
        *("Sets", "Discovery", "Cross-target profile", "Read through the lens"),
    ],
)
def test_a_result_states_its_inputs_and_is_marked_while_they_differ(opened, feature, button):
    app = opened("workbench", **BENCH | feature, greedy_text="false").click(button)
    inputs, address = made_from(app), dict(app.query_params)
    assert "“The cat sat on the”" in inputs and OUTDATED not in app.text and not app.error
    app.text_area("prompt").set_value("The cat sat on the mat").run()
    assert OUTDATED in app.text and made_from(app) == inputs and app.query_params != address
    assert OUTDATED not in go(app, address).text


@pytest.mark.parametrize(("mishap", "said"), [("cancel", "was cancelled"), ("fail", "The job failed")])
def test_a_job_that_gave_nothing_is_run_when_it_is_asked_again(opened, mishaps, feature, mishap, said):
    pages = {
        "Inject": opened("workbench", **BENCH | feature, amount=len(mishap)),
        "Test": opened("tests", **FORMS["tests"][1] | {"coefficient": len(mishap)}),
        "Swap": opened("lens_explorer", swap_to="dog" if mishap == "cancel" else "cat"),
    }
    for button, app in pages.items():
        mishaps.append(mishap)
        assert said in app.click(button).text
        assert said in app.run().text, "it was asked again unbidden"
        assert said not in app.click(button).text and not app.error
        assert len(app.markup) > app.markup.index(made_from(app)) + 1


def test_a_cancelled_greedy_text_and_a_cancelled_reading_are_made_when_asked_again(opened, mishaps, feature):
    mishaps.append("cancel")
    app = opened("workbench", **BENCH | feature | {"prompt": "two cats sat on the"})
    assert "was cancelled" in app.run().text and not app.pills
    app.click("Read the prompt")
    mishaps += [None, "cancel"]
    titles = [each.value for each in app.click("Inject").run().subheader]
    assert "was cancelled" in app.text and titles == ["Edits against random directions"]
    titles = [each.value for each in app.click("Inject").subheader]
    assert "was cancelled" not in app.text and "Greedy text before and after" in titles


def test_a_recomputation_that_is_opened_asks_for_nothing(opened, worker, store):
    stored = Reader(store, "tiny").query("FROM effects WHERE experiment = 'causal' AND active LIMIT 1")
    fields = stored["prompt", "layer", "position", "features"].row(0, named=True)
    edit = request("edit", **fields, targets=stored["target"].to_list(), recomputes=stored["edit_id"].item())
    app = opened("workbench", job=worker.queue.submit("tiny", edit).id)
    before = worker.queue.jobs_of(Run(store, "tiny"))
    assert app.run().subheader and worker.queue.jobs_of(Run(store, "tiny")) == before


@pytest.mark.parametrize("position", [None, -2])
def test_a_job_from_python_opens_unmarked_until_another_token_is_clicked(opened, worker, feature, position):
    fields = {"prompt": BENCH["prompt"], "targets": [" mat"], "mode": "inject", "position": position}
    edit = request("edit", **fields, layer=2, features=[feature["features"]])
    job = answered(worker, worker.queue.submit("tiny", edit))
    app = opened("workbench", job=job.id)
    edited = Reader(worker.queue.root, "tiny", job.id).query("SELECT DISTINCT position FROM effects").item()
    assert app.pills("token").value == edited and OUTDATED not in app.text
    assert "The address gives" not in app.text
    assert "they differ in position" in app.pills("token").set_value(0).run().text


@pytest.mark.parametrize("page", FORMS)
def test_a_link_to_a_job_alone_fills_the_form_that_asks_for_it(opened, page):
    button, entries = FORMS[page]
    app = opened(page, form="true", **entries).click(button)
    job = app.query_params["job"]
    linked = opened(page, job=job)
    assert not linked.error and controls_of(linked) == controls_of(app) and OUTDATED not in linked.text
    linked.toggle("form").set_value(False).run().toggle("form").set_value(True).run()
    assert linked.click(button).query_params["job"] == job
    assert entries.items() <= linked.query_params.items()


def test_a_test_from_python_opens_without_the_form_and_is_marked_below_it(opened, store, worker):
    twinlens.load("tiny", store).test([("The cat", " sat")], heads=[(0, 1)], controls=1)
    app = opened("tests", job=worker.queue.jobs_of(Run(store, "tiny"))[0].id)
    assert "Live: head 0.1" in app.text and not app.text_input and OUTDATED not in app.text
    assert "asked for from Python" in app.toggle("form").set_value(True).run().text


def test_back_returns_to_the_file_that_a_test_was_given(opened, asked):
    app = opened("tests", layer=2, features=3, n_controls=1)
    files = [
        Attached.of(f"{noun}.csv", f"prompt,target\nThe {noun}, sat".encode()) for noun in ("cat", "dog")
    ]
    addresses = []
    for file in files:
        app.file_uploader("file").set_value((file.name, file.data, "text/csv")).run()
        assert asked(app.click("Test")).tasks == file
        addresses.append(dict(app.query_params))
    assert OUTDATED not in go(app, addresses[0]).text and "The file is cat.csv" in app.text
    assert asked(app.click("Test")).tasks == files[0]
    assert "they are incomplete" in app.click("Remove it").text
    assert "Upload it again" in opened("tests", features=3, file="0" * 16).text


def test_the_form_interchanges_tasks_that_have_a_counterfactual(opened, store):
    task = ("The cat sat", "The dog sat", " on", " in")
    pasted = "prompt\tcounterfactual\ttarget\tfoil\n" + "\t".join(task)
    app = opened("tests", layer=2, features="3, 4", n_controls=1, tasks=pasted)
    app.selectbox("mode").set_value("interchange")
    reader = Reader(store, "tiny", app.click("Test").query_params["job"])
    same = twinlens.load("tiny", store).test([task], layer=2, features=[3, 4], mode="interchange", controls=1)
    assert "to the counterfactual's value" in app.text
    assert reader.query("SELECT mean_effect FROM test_verdicts").item() == same.summary["mean_effect"].item()
    app.text_area("tasks").set_value("prompt,target\nThe cat, sat")
    assert "counterfactual" in app.click("Test").error[0].value


@pytest.mark.parametrize("page", ["tests", "steering"])
def test_a_form_that_a_features_page_opens_stands_above_no_result(opened, page):
    assert "Grade" in opened(page).text
    app = opened(page, layer=0, features=5)
    assert app.text_input("features").value == "5" and "Grade" not in app.text
    assert "Grade" in app.toggle("form").set_value(False).run().text


def test_a_swap_names_its_lens_and_stands_only_under_its_own_item(opened, asked, monkeypatch):
    app = opened("lens_explorer", item_set="sums", lens="Logit lens", swap_to="park", swap_first=0).click(
        "Swap"
    )
    swap, address = asked(app, "swap_job"), dict(app.query_params)
    assert "through the logit lens" in app.text and "the logit lens" in made_from(app)
    assert OUTDATED not in app.text and controls_of(opened("lens_explorer", **address)) == controls_of(app)

    [link] = [each for each in opened("jobs").tables[0]["experiment"] if address["swap_job"] in each]
    alone = opened("lens_explorer", **dict(parse_qsl(urlsplit(link).query)))
    assert not alone.main.selectbox and "through the logit lens" in alone.text and OUTDATED not in alone.text
    assert (alone.text_input("swap_to").label, alone.text_input("swap_to").value) == (
        app.text_input("swap_to").label,
        "park",
    )
    assert "they differ in swap to" in alone.text_input("swap_to").set_value("cat").run().text
    assert asked(alone.click("Swap"), "swap_job") == swap.model_copy(update={"swap_to": "cat"})

    assert "they differ in lens" in app.selectbox("lens").set_value("own").run().text
    assert "through the lens own" in app.click("Swap").text and OUTDATED not in app.text
    monkeypatch.setenv("TWINLENS_READ_ONLY", "1")
    assert "they differ in lens" in opened("lens_explorer", **address | {"lens": "own"}).text


def test_a_change_is_kept_though_the_browser_has_not_heard_of_the_last(opened):
    app = opened("pairs", form="true")
    first = dict(app.query_params)
    second = dict(app.text_input("prompt").set_value("The cat").run().query_params)
    for behind, key in ((first, "counterfactual"), (second, "target")):
        app.text_input(key).set_value(f" {key}")
        go(app, behind)
    assert app.query_params == second | {"counterfactual": " counterfactual", "target": " target"}
    assert [box.value for box in go(app, second).text_input] == ["The cat", "", "", ""]


@pytest.mark.parametrize(
    ("button", "given", "label"),
    [
        ("Preference", {"alternatives": ""}, "Alternative targets, one a line"),
        ("Compare wordings", {"other_prompt": ""}, "Another wording of the prompt"),
        ("Inject", {"amount": 1e9}, "Amount to inject"),
        ("Preference", {"alternatives": " a\n b\n c\n d", "n_controls": 199}, "Random controls"),
        ("Inject", {"target": ""}, None),
    ],
)
def test_a_refusal_says_so_if_its_field_is_folded_away(opened, feature, button, given, label):
    app = opened("workbench", **BENCH | feature | given).click(button)
    pointers = [each.value for each in app.info if "More settings" in each.value]
    assert app.error and pointers == (
        [f"“{label}” is under “More settings”, beside the target."] if label else []
    )


def test_a_results_inputs_are_in_the_readers_words(opened):
    steered = opened("steering", form="true", **FORMS["steering"][1], min_effect=0.2).click("Steer")
    swapped = opened("lens_explorer", swap_to="dog").click("Swap")
    assert "smallest robust effect" in made_from(steered) and "“ a dog”; “one plus”" in made_from(steered)
    for text in (steered.text, swapped.text, opened("jobs").text):
        assert not re.search(r'typed\.json|\[\{"|token.id|min.effect', text)


def test_a_form_opens_on_a_lens_that_is_ready_and_says_when_one_must_be_fitted_first(opened):
    app = opened("steering", run="bare", form="true", add="A token")
    assert app.selectbox("through").value == "chained" and "fitted again" not in app.text
    assert "The lens own is not in this store" in app.selectbox("through").set_value("own").run().text


def test_the_form_takes_heads_and_a_part_of_a_feature(opened, asked, store):
    tasks = {"form": "true", "n_controls": 1, "tasks": "prompt,target\nThe cat, sat"}
    app = opened("tests", subject="Heads", members="0.1, 2.0", positions="1, -1", **tasks).click("Test")
    assert (asked(app).heads, asked(app).positions) == (((0, 1), (2, 0)), (1, -1))
    assert controls_of(opened("tests", job=app.query_params["job"])) == controls_of(app)
    assert (
        "layer and its index" in opened("tests", subject="Neurons", members="7", **tasks).click("Test").text
    )

    row = Reader(store, "tiny").records("FROM feature_words ORDER BY layer, feature, lens LIMIT 1")[0]
    key = "words:{layer}:{feature}:{lens}:outside".format(**row)
    app = opened("tests", subject="A direction", block=row["layer"], stored=key, **tasks).click("Test")
    assert (
        np.load(io.BytesIO(asked(app).direction.data)).tolist() == row["outside"] and OUTDATED not in app.text
    )
    assert "does not hold" in opened("tests", subject="A direction", stored="words:9", **tasks).text


def test_the_report_holds_a_live_edit_and_concordance(opened, store, feature, monkeypatch):
    opened("workbench", **BENCH | feature | {"prompt": "The park sat on the"}, greedy_text="false").click(
        "Inject"
    )
    monkeypatch.setattr("dashboard.report.image", lambda *_: b"")
    page = report(Run(store, "tiny"))
    live_part = page.partition("<summary>Inject: The park sat on the</summary>")[2].partition("</details>")[0]
    assert 'alt="Edits against random directions"' in live_part and "<h2>Concordance</h2>" in page
