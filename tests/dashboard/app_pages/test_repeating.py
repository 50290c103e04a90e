"""A claim's filled form, submitted as it is, and its Python both give the claim's effect again."""

import shutil
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

import twinlens
from compute.published.shipped import install_demo
from compute.running.live.worker import Worker
from dashboard.components.live import OUTDATED
from dashboard.components.repeating import _without_start_of
from store.disk.runs import Run
from store.query.reader import Reader
from tests.compute.study.test_chat import PREFILLED, with_template
from tests.hypotheses import PAIRS, TASKS, drawn, write_test_study
from tests.interventions import SWAPS
from tests.lens_studies import write_lens_study
from tests.tiny import D_MODEL

LINK = "Change it and ask again"
BUTTONS = {"tests": "Test", "steering": "Steer", "swaps": "Swap", "pairs": "Find"}
SETTINGS = "layers, features, mode, coefficient, metric, min_effect, planned_controls, stop_early, n_tasks"
FEW_PAIRS = PAIRS[:6:2]
LISTS = [{"prompt": "The cat\nsat on the", "target": [" mat", " park"], "foil": [" dog"]}]
LABELLED = [(f"The {word} {n}", word) for word in ("cat", "dog") for n in ("one", "two", "six", "ten")]
OPENERS = ["The cat\nsat", "one plus\ntwo", "Der Hund", "the dog ran"]
SHORT = {"samples": 1, "max_tokens": 6, "controls": 1, "words": ["cat", "the", "a, b"], "min_effect": 0.3}

TESTS = {
    "features of two layers": (TASKS, {"features": [(2, 3), (0, 5)], "mode": "inject", "coefficient": 0.3}),
    "lists of answers": (LISTS, {"neurons": [(1, 7)], "positions": [1, -1], "metric": "prob"}),
    "kept heads": (FEW_PAIRS, {"heads": [(0, 1), (2, 0)], "keep": True, "stop_early": False}),
    "cut edges": (FEW_PAIRS, {"edges": [("0.1", "2.0.v"), ("mlp1", "logits")], "min_effect": 0.5}),
    "kept edges": (FEW_PAIRS, {"edges": [("embed", "1.0.v"), ("1.0", "logits")], "keep": True}),
    "a direction at two layers": (TASKS, {"direction": drawn(2, D_MODEL), "layer": [2, 0], "site": "mlp"}),
    "a subspace": (TASKS, {"direction": drawn(2, 3, D_MODEL), "layer": [0, 1], "rank": 3, "mode": "mean"}),
    "a token": (["The cat sat"], {"token": " dog", "layer": [0, 1], "metric": "kl"}),
    "a sweep of layers": (TASKS, {"direction": drawn(2, D_MODEL), "layer": [2, 1], "over": "layer"}),
    "a sweep of heads": (TASKS, {"heads": [(0, 1), (2, 0)], "over": "heads"}),
}
CALLS = {
    **{
        name: lambda session, tasks=tasks, given=given: session.test(tasks, controls=1, **given)
        for name, (tasks, given) in TESTS.items()
    },
    "a fit": lambda session: session.test(TASKS, direction=session.fit(LABELLED), layer=[1, 2], controls=1),
    "steering by a direction": lambda session: session.steer(
        OPENERS, direction=drawn(2, D_MODEL), layer=[2, 0], strengths=[1.5], **SHORT
    ),
    "removing features of two layers": lambda session: session.steer(
        OPENERS, features=[(0, 5), (2, 3)], mode="ablate", **SHORT
    ),
    "a swap": lambda session: session.swap(SWAPS, lens="logit", layers=[0, 2], controls=2),
}


@pytest.fixture(scope="module")
def store(full_store, tmp_path_factory):
    return shutil.copytree(full_store, tmp_path_factory.mktemp("repeated") / "store")


@pytest.fixture(scope="module")
def session(store):
    return twinlens.load("tiny", store)


@pytest.fixture(scope="module")
def worker(store):
    return Worker(store)


def form_link(app):
    """The page and the parameters to which a claim's page links for its form, or None."""
    links = [each.proto for each in app.get("page_link") if each.proto.label == LINK]
    return next(((link.page, dict(parse_qsl(link.query_string))) for link in links), None)


@pytest.fixture
def ask_again(open_page, monkeypatch):
    """(worker, claim) -> the form's page after it is submitted, having checked both ways against the claim."""

    def ask(worker, claim):
        root, clock = (
            worker.queue.root,
            SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: worker.take()),
        )
        monkeypatch.setattr("dashboard.components.live.time", clock)
        sql = f"SELECT mean_effect, {SETTINGS} FROM claim_details WHERE claim = ?"

        def facts(claim_id):
            [row] = Reader(root, "tiny").records(sql, [claim_id])
            placed = sorted(zip(row["layers"], row.pop("features") or row["layers"], strict=True))
            return row | {"layers": placed, "mean_effect": pytest.approx(row["mean_effect"], abs=2e-5)}

        def assert_same(claim_id):
            again = facts(claim_id)
            assert again | {"mean_effect": again["mean_effect"].expected} == facts(claim)

        assert facts(claim)["mean_effect"].expected is not None
        page, names = open_page(root, "claim", run="tiny", id=claim, view="Python"), {}
        exec(page.code[0].value, names)
        assert_same(names["result"].claims["claim"].item())
        name, parameters = form_link(page)
        app = open_page(root, name, **parameters)
        assert not app.warning
        assert not app.click(BUTTONS[name]).error and OUTDATED not in app.text
        assert_same(Reader(root, "tiny", app.query_params["job"]).query("SELECT claim FROM claims").item())
        return app

    return ask


def strongest(store, where):
    sql = f"SELECT claim FROM claims WHERE {where} AND NOT live ORDER BY abs(mean_effect) DESC NULLS LAST LIMIT 1"
    return Reader(store, "tiny").query(sql).item()


@pytest.mark.parametrize(
    "source", ["test", "concept", "baseline", "screen", "pairs", "circuit", "lens", "steer", "swap"]
)
def test_a_claim_of_a_study(ask_again, worker, store, source):
    ask_again(worker, strongest(store, f"source = '{source}'"))


@pytest.mark.parametrize("call", CALLS)
def test_a_claim_from_python(ask_again, worker, session, call):
    ask_again(worker, CALLS[call](session).claims["claim"][0])


def test_a_studys_direction_needs_no_file_and_the_new_claim_can_be_asked_in_turn(
    ask_again, open_page, tiny_folder, tmp_path
):
    study = write_test_study(
        tmp_path / "study", tiny_folder(), {"direction": "u.npy", "layer": 1, "controls": 1}
    )
    twinlens.run(study, store := tmp_path / "store")
    shutil.rmtree(study.parent)
    worker, claim = Worker(store), strongest(store, "true")
    app = ask_again(worker, claim)
    assert "from the store" in app.text
    assert "they differ in" in app.text_input("block").set_value("2").run().text
    moved = Reader(store, "tiny", app.click("Test").query_params["job"]).records("FROM claims")[0]
    assert (
        moved["layer"] == 2
        and f"{moved['mean_effect']:+#.3g}"[:4] in open_page(store, "jobs").tables[0]["result"][0]
    )
    ask_again(worker, moved["claim"])


def test_a_lens_claim_fits_its_lens_again_where_the_store_lacks_it(ask_again, tiny_folder, tmp_path):
    """The item's trailing space is scored as the start of its target."""
    study = write_lens_study(tmp_path / "study", tiny_folder(), readout={"items": ["words.json"]})
    twinlens.run(study, store := tmp_path / "store")
    [(prompt, target)] = Reader(store, "tiny").query("SELECT prompt, target FROM claim_tasks").rows()
    assert prompt.endswith(" ") and target.startswith(" ")
    shutil.rmtree(Run(store, "tiny").weights)
    ask_again(Worker(store), strongest(store, "true"))


def test_a_space_that_a_chat_template_trims_is_not_scored_twice(ask_again, tiny_folder, tmp_path):
    model = with_template(tiny_folder(), tmp_path / "model")
    session = twinlens.load(model=model, chat=True, name="tiny", store=tmp_path / "store")
    answer = session.test([(PREFILLED, "park"), ("the cat ", " sat")], heads=[(0, 1)], controls=1)
    assert answer.view("claim_tasks")["target"].to_list() == [" park", " sat"]
    ask_again(Worker(tmp_path / "store"), answer.claims["claim"].item())


@pytest.mark.parametrize(
    ("target", "text", "last_token", "read"),
    [
        (" Paris", "It is ", " is", "It is"),
        ("10", "3 + 7 = ", " ", "3 + 7 = "),
        (" Paris", "It is ", " ", "It is "),
        (" cats", "The cat", "The", "The"),
        (" is", "It is", " is", "It is"),
        (" 東京", "首都は ", "\ufffd", "首都は"),
    ],
)
def test_a_prompt_is_cut_where_its_tokens_end(target, text, last_token, read):
    assert _without_start_of(target, text, last_token) == read


def test_a_function_has_its_python_and_says_why_it_has_no_form(open_page, store, session):
    def first_logit(logits, clean, task):
        return logits[..., 0]

    [claim] = session.test(TASKS, heads=[(0, 1)], metric=first_logit, controls=1).claims.to_dicts()
    page, names = (
        open_page(store, "claim", run="tiny", id=claim["claim"], view="Python"),
        {"first_logit": first_logit},
    )
    assert form_link(page) is None and "Python function first_logit" in page.caption[0].value.replace(
        "\\", ""
    )
    exec(page.code[0].value, names)
    assert names["result"].claims["mean_effect"].item() == pytest.approx(claim["mean_effect"])
    assert "cannot ask" in open_page(store, "tests", run="tiny", like=claim["claim"]).warning[0].value


def test_a_form_is_not_submitted_without_the_reference_text_that_the_store_lacks(open_page, store, session):
    answer = session.test(TASKS, heads=[(0, 1)], mode="mean", reference=["one two three four"], controls=200)
    app = open_page(store, "tests", run="tiny", like=answer.claims["claim"].item())
    assert "does not keep the claim's reference" in app.text and "has 200 controls" in app.text
    assert "There is no reference text" in app.click("Test").error[0].value


@pytest.mark.parametrize("run", ["demo", "demo-1.7b"])
def test_every_shipped_claim_has_a_form_and_a_call(open_page, tmp_path, run):
    install_demo(tmp_path, run)
    claims = Reader(tmp_path, run).query("SELECT claim, source FROM claims")
    app = open_page(tmp_path, "claim", run=run, view="Python")
    for claim in claims["claim"] if run == "demo" else claims.unique("source")["claim"]:
        app.query_params["id"] = claim
        program = app.run().code[0].value
        assert form_link(app)[1]["like"] == claim and "result = session." in program
        assert "# " not in program.partition("session = ")[2]
