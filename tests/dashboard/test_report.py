"""The report holds every kind of live result, with or without a claim."""

import math
import re
import shutil
from html import unescape

import pytest

import twinlens
from compute.running.live.worker import Worker
from dashboard.figures.display import JobFigures, displays
from dashboard.figures.figure import declared_with_figures
from dashboard.report import report
from store.disk.runs import Run
from store.jobs.request import PromptRequest, kinds, request
from store.jobs.task_request import task_requests
from store.query.reader import Reader
from tests.hypotheses import PAIRS, TASKS
from tests.interventions import OPENERS, SWAPS
from tests.jobs import answered

pytestmark = pytest.mark.slow

PROMPT = "The cat sat on the"
ON_ONE_PROMPT = {
    "attribute": ({"targets": [" mat"]}, "What writes the answer"),
    "attention": ({"heads_of": 1}, "Where each head attends from the last token"),
    "lens_read": ({"lens": "own", "word": "cat", "generate": 2}, "Rank through the layers"),
    "lens_edit": (
        {"targets": [" mat"], "layer": 1, "token_id": 40},
        "A lens direction against random directions",
    ),
    "feature_words": ({"layer": 2, "feature": 7}, "Lens words that rebuild it"),
    "lens_swap": ({"token_id": 40, "swap_to": "dog"}, "After the swap"),
}
LABELLED = [(f"The {word} {n}", word) for word in ("cat", "dog") for n in ("one", "two", "six", "ten")]
WITH_TASKS = {
    "circuit": lambda ask: ask.circuit(PAIRS[:4], steps=1, controls=1, name="my circuit"),
    "pairs": lambda ask: ask.patch(PAIRS[:1], layers=[], name="my pairs"),
    "steer": lambda ask: ask.steer(OPENERS, layer=0, features=[5], max_tokens=2, controls=0, name="my steer"),
    "swap": lambda ask: ask.swap(SWAPS, controls=1, name="my swap"),
    "fit": lambda ask: ask.fit(LABELLED, name="my fit"),
    "test": lambda ask: ask.test(TASKS, heads=[(0, 0), (0, 1)], over="heads", controls=1, name="my test"),
}


@pytest.fixture(scope="module")
def store(both_store, tmp_path_factory):
    root = shutil.copytree(both_store, tmp_path_factory.mktemp("reported") / "store")
    worker, session = Worker(root), twinlens.load("tiny", root)
    for kind, (fields, _) in ON_ONE_PROMPT.items():
        job = answered(worker, worker.queue.submit("tiny", request(kind, prompt=PROMPT, **fields)))
        assert job.state == "done", job.error
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("compute.experiments.circuits.summary.FAITHFUL", math.inf)  # so no circuit is graded
        for ask in WITH_TASKS.values():
            ask(session)
    return root


@pytest.fixture(scope="module")
def figures(store):
    """Each folded part of the report, as its heading and the titles of its figures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dashboard.report.image", lambda chart, _: chart.to_json().encode())
        page = report(Run(store, "tiny"))
    parts = re.split(r"<summary>(?!Table)(.*?)</summary>", page)[1:]
    return [
        (unescape(heading), re.findall("<h3>(.*?)</h3>", body))
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    ]


def test_every_kind_of_request_has_its_way_into_the_report():
    declared = {each.request.kind for each in (*displays(), *declared_with_figures(JobFigures))}
    on_one_prompt = {name for name, kind in kinds().items() if issubclass(kind, PromptRequest)}
    assert on_one_prompt - declared == {"read", "lens_fit"}, (
        "only these two prepare for others, and have no result"
    )
    assert {each.request.kind for each in declared_with_figures(JobFigures)} == set(ON_ONE_PROMPT)
    assert {kind.kind for kind in task_requests()} == set(WITH_TASKS)


@pytest.mark.parametrize("kind", ON_ONE_PROMPT)
def test_a_job_on_one_prompt_has_its_figure(figures, kind):
    [titles] = (
        titles for heading, titles in figures if heading.startswith(kind.replace("_", " ").capitalize())
    )
    assert ON_ONE_PROMPT[kind][1] in titles


@pytest.mark.parametrize("kind", WITH_TASKS)
def test_a_job_with_tasks_has_each_of_its_figures_once(figures, kind):
    titles = [title for heading, titles in figures if f"my {kind}" in heading for title in titles]
    assert titles and len(set(titles)) == len(titles)


def test_some_of_those_jobs_made_no_claim(store):
    with_claims = Reader(store, "tiny").query("SELECT DISTINCT name FROM claims WHERE live")["name"]
    assert set(with_claims) == {"my steer", "my swap", "my test"}
