"""A new experiment needs one new folder in each package, and no change to any file."""

import json

import pytest

import twinlens
from tests.checkout import Checkout
from tests.studies import TASKS, write_study

pytestmark = pytest.mark.slow

FILES = {
    "store/experiments/flip/request.py": """
from store.jobs.request import Amount, Controlled

class Flip(Controlled):
    kind = "flip"
    n_features = n_targets = range(1, 2)
    strength: Amount = 2.0
""",
    "store/experiments/flip/views/flips.sql": """-- The effect of turning a feature's activation negative, on each task.
-- strength: The activation was multiplied by minus this.
SELECT run, task, -coefficient AS strength, if(active, effect, NULL) AS effect, specificity
FROM edit_stats WHERE experiment = 'flip'
""",
    "compute/experiments/flip/stages.py": """
from compute.edits.one_token import feature_edit
from compute.experiments.featurelens.peaks import stage_at_peaks
from compute.running.prompt_experiment import PromptExperiment
from store.experiments.flip.request import Flip

def edits(context, site, request):
    factor = -request.strength
    return [feature_edit(context, "flip", site, request.features, "scale", factor, controls=request.controls)]

FLIP = PromptExperiment(Flip, edits=edits)
STAGE = stage_at_peaks(FLIP, "Turn the selected features negative", lambda request, _: request.controls + 2)
""",
    "dashboard/experiments/flip/figures.py": """
from dataclasses import replace
import altair as alt
from dashboard.figures.display import Display, Tab
from dashboard.figures.figure import Figure, InReport
from store.experiments.flip.request import Flip

ALL_FLIPS = Figure(
    title="Every flip",
    sql="FROM flips ORDER BY task",
    says=lambda rows: f"The target falls in {(rows['effect'] < 0).sum()} of {rows['effect'].count()} tasks.",
    chart=lambda rows: alt.Chart(rows).mark_bar().encode(x="effect:Q", y="task:N"),
    caveat="The model never sees a negative activation.",
    stages=("flip",),
    columns={"task": "Task", "strength": "Strength", "effect": "Effect (nats a token)"},
    report=InReport("Exploratory edits"),
)
ONE_FLIP = replace(ALL_FLIPS, title="Flip", sql="FROM flips WHERE task = $task", report=None)
DISPLAY = Display(request=Flip, figures=(ONE_FLIP,), buttons={"Flip": {}}, tab=Tab("Flips", ALL_FLIPS))
""",
} | {f"{package}/experiments/flip/__init__.py": "" for package in ("store", "compute", "dashboard")}

USE = """
import json, pickle, sys, threading
from importlib.util import find_spec
from pathlib import Path
import os
from streamlit.testing.v1 import AppTest
import twinlens
from compute.running.live.worker import Worker
from compute.study.file import load_study
from dashboard.report import report
from store.disk.runs import Run
from store.query.reader import Reader

study, store, prompt, target = sys.argv[1:]
results, run, found = twinlens.run(study, store), Run(Path(store), "tiny"), {}
found["rows"] = results.view("flips").to_dicts()
found["units"] = [unit.name for unit in run.units() if unit.stage == "flip"]
found["report"] = report(run)
if find_spec("ray"):
    from compute.running.batch.cluster import _Actor
    actor = _Actor(pickle.loads(pickle.dumps(load_study(study))), Reader(run.root, run.name))
    found["on_ray"] = [name for name, (step, _) in actor._units.items() if step.name == "flip"]

os.environ["TWINLENS_STORE"] = store
app = AppTest.from_file("dashboard/app.py", default_timeout=120).run()
app.switch_page("experiments/featurelens/app_pages/interventions.py").run().radio("experiment").set_value("Flips").run()
found["page"] = [each.value for each in app.subheader]

def click(label):
    next(button for button in app.button if button.label == label).click().run()
    assert not app.exception and not app.error, (app.exception, app.error)

threading.Thread(target=Worker(run.root).serve, args=(threading.Event(),), daemon=True).start()
edit = results.sql("FROM effects WHERE experiment = 'flip' AND task = '0' AND condition = 'edit'").row(0, named=True)
app.switch_page("app_pages/workbench.py").run().text_area("prompt").set_value(prompt)
click("Read the prompt")
app.text_input("target").set_value(target)
assert app.number_input("flip.strength").value == 2
app.pills("token").set_value(edit["position"]).run()
app.pills(f"features_at_{edit['layer']}").set_value(edit["features"]).run()
click("Flip")
found["workbench"] = [each.value for each in app.subheader]
found["live"] = Reader(run.root, run.name, results.view("live_effects")["job"][0]).records("FROM flips")
print(json.dumps(found), flush=True)
os._exit(0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("flip")


@pytest.fixture(scope="module")
def found(folder, tiny_folder):
    source = Checkout(folder / "source")
    for file, text in FILES.items():
        source.add(file, text)
    study = write_study(folder / "study", tiny_folder(), causal={"screen_controls": 8})
    done = source.python("-c", USE, study, folder / "store", *TASKS[0][:2])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_study_runs_it_with_its_settings_and_sql_gives_its_rows(found, folder):
    assert [row["strength"] for row in found["rows"]] == [2] * len(TASKS)
    edits = twinlens.open(folder / "store").sql(
        "SELECT norm, activations[1], n_controls FROM edit_stats WHERE experiment = 'flip' AND active"
    )
    assert len(edits) and edits.rows() == [(pytest.approx(3 * z, rel=1e-5), z, 8) for _, z, _ in edits.rows()]


def test_a_ray_actor_plans_the_same_units(found):
    pytest.importorskip("ray")
    assert sorted(found["on_ray"]) == sorted(found["units"]) != []


def test_the_workbench_asks_for_it_and_gets_the_batchs_number(found):
    [live], [stored] = found["live"], (row for row in found["rows"] if row["task"] == "0")
    assert found["workbench"] == ["Flip"] and live["strength"] == 2
    assert live["effect"] == pytest.approx(stored["effect"], abs=1e-5) != 0


def test_a_page_and_the_report_draw_it(found):
    assert found["page"] == ["Flip", "Every flip"]
    assert '<img alt="Every flip"' in found["report"]
