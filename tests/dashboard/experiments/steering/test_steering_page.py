"""The Steering page."""

import io
import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import twinlens
from compute.running.live.worker import Worker
from dashboard.components.live import OUTDATED
from dashboard.experiments.steering.figures import CURVES
from store.disk.runs import Run
from store.jobs.files import Attached
from store.jobs.request import request
from tests.hypotheses import drawn
from tests.jobs import answered
from tests.studies import write_study
from tests.tiny import D_MODEL, N_LAYERS


def test_a_steerings_texts_of_one_sample_are_shown_by_strength(open_page, full_store):
    app = open_page(
        full_store,
        "steering",
        run="tiny",
        steer="word",
        opener="one plus two",
        direction="Random direction 1",
        sample=1,
    )
    stored = twinlens.open(full_store).sql(
        """FROM steering_texts WHERE (run, steer, prompt) = ('tiny', 'word', 'one plus two')
           AND (condition = 'control' OR strength = 0) AND sample = 1 ORDER BY strength"""
    )
    places = [app.text.index(f"loss {loss:.2f}, repetition") for loss in stored["loss"]]
    assert len(places) == 2 and places == sorted(places)
    assert all(text.replace("\n", "↵") in app.text for text in stored["text"])


def test_the_chart_has_a_band_for_the_controls_and_shades_what_is_not_fluent():
    rows = pl.DataFrame(
        [
            *(
                ("edit", strength, success, strength < 1)
                for strength, success in ((0.0, 0.1), (0.5, 0.8), (1.0, 0.9))
            ),
            *(("control", strength, success, True) for strength in (0.5, 1.0) for success in (0.2, 0.3)),
        ],
        ["condition", "strength", "success", "fluent"],
        orient="row",
    ).with_columns(judge_function=None)
    band, shades, *_ = CURVES.chart(rows).layer
    assert sorted(band.data["strength", "success", "high"].rows()) == [
        (0, 0.1, 0.1),
        (0.5, 0.2, 0.3),
        (1, 0.2, 0.3),
    ]
    assert shades.data["strength", "until"].rows() == [(0.75, 1)]


@pytest.fixture(scope="module")
def worker(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steering_form")
    twinlens.run(write_study(folder, tiny_folder(), causal=None), folder / "store", only="prompts")
    return Worker(folder / "store")


@pytest.fixture
def opened(open_page, worker, monkeypatch):
    """The worker takes each job as the page waits for it."""
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: worker.take())
    monkeypatch.setattr("dashboard.components.live.time", clock)
    return lambda **given: open_page(worker.queue.root, "steering", run="tiny", **given)


def test_the_form_ablates_the_direction_of_features_in_all_layers(opened, worker):
    typed = {
        "prompt": "The cat",
        "layer": 2,
        "features": "5, 3",
        "words": "a",
        "max_tokens": 2,
        "n_controls": 1,
    }
    app = opened(mode="ablate", at="1 to 2", **typed)
    assert "Give their numbers with commas between them" in app.click("Steer").error[0].value
    app.text_input("at").set_value("All")
    job = app.click("Steer").query_params["job"]
    asked = worker.queue.get(Run(worker.queue.root, "tiny"), job).request
    assert (asked.mode, asked.layer, asked.features) == ("ablate", "all", ((2, 5), (2, 3)))
    linked = opened(job=job, direction="Covariance-matched direction 1")
    assert "Ablating the direction of features 3, 5 of layer 2 at every layer" in linked.text
    assert "Ablated" in linked.text and OUTDATED not in linked.text and "The address gives" not in linked.text
    assert OUTDATED in linked.selectbox("mode").set_value("add").run().text


def test_a_link_to_a_job_gives_the_form_its_uploaded_direction(opened, worker):
    np.save(file := io.BytesIO(), drawn(N_LAYERS, D_MODEL))
    files = {
        "prompts": Attached.of("typed.json", b'[{"prompt": "The cat"}]'),
        "direction": Attached.of("each.npy", file.getvalue()),
    }
    asked = request("steer", **files, layer=[1, 3], strengths=[1], samples=1, max_tokens=2, controls=0)
    app = opened(job=answered(worker, worker.queue.submit("tiny", asked)).id)
    assert OUTDATED not in app.text and app.text_input("block").value == "1, 3"
    assert (
        "Ablating each.npy at layers 1, 3"
        in app.selectbox("mode").set_value("ablate").run().click("Steer").text
    )
