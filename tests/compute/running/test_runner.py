import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

from compute.model.language_model import LanguageModel
from compute.running.batch.runner import run_study
from compute.running.batch.summaries import unsupported
from compute.running.declared import STEPS
from compute.running.plan import plan
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.disk.integrity import problems
from store.disk.runs import Run
from store.errors import TwinLensError
from store.query.reader import Reader
from tests.stores import assert_glob_equals_views, make_run
from tests.studies import TASKS, write_csv, write_dictionaries


@pytest.fixture
def run(tiny_store, tmp_path):
    return Run(shutil.copytree(tiny_store, tmp_path / "store"), "tiny")


def redone(run, study, only=None):
    """The stages that have new units after running a study over a finished run."""
    before = {unit.name for unit in run.units()}
    run_study(load_study(study), run.root, only)
    assert problems(run) == []
    return {unit.stage for unit in run.units() if unit.name not in before}


def test_a_second_run_computes_nothing_and_loads_no_model(run, tiny_study, monkeypatch):
    monkeypatch.delattr(LanguageModel, "load")
    assert run_study(load_study(tiny_study()), run.root) == 0
    assert run.unfinished() == [] and unsupported(run) == []
    assert_glob_equals_views(run.root)


def test_changing_controls_recomputes_only_the_stages_that_use_it(run, tiny_study):
    study = tiny_study(causal={"controls": 4})
    stages = redone(run, study)
    using = {"concepts", "baselines", "screen_winners"}
    for entry in plan(STEPS, PreparedStudy(load_study(study))):
        if using & entry.needs:
            using.add(entry.step.name)
    assert {"concepts", "concept_grades"} <= stages <= using
    assert not stages & {"activations", "selection", "baseline_reads", "whole_screen", "causal"}
    last = "SELECT max(control_index) FROM claim_effects WHERE null_kind = 'isotropic'"
    assert Reader(run.root).query(last).item() == 3
    assert_glob_equals_views(run.root)
    assert run_study(load_study(tiny_study()), run.root) == 0  # the first setting's units come back
    assert Reader(run.root).query(last).item() == 8


def test_changing_one_task_keeps_the_other_units(run, tiny_study, monkeypatch):
    monkeypatch.setattr("compute.running.by_task.TASKS_PER_UNIT", 4)
    redone(run, tiny_study(), "causal")
    study, before = tiny_study(), {unit.name for unit in run.units() if unit.stage == "causal"}
    write_csv(
        study.with_name("tasks.csv"),
        ["prompt", "target", "concept"],
        [*TASKS[:-1], ("Der Hund", " und", "german")],
    )
    assert redone(run, study, "causal") >= {"causal", "causal_tests"}
    assert len(before & {unit.name for unit in run.units()}) == 1


@pytest.mark.parametrize("change", ["rope", "dictionary", "dtype", "bos", "mask_sinks", "k", "seed"])
def test_no_edit_outlives_a_change_that_affects_it(run, tiny_study, tiny_folder, tmp_path, change):
    model = shutil.copytree(tiny_folder(), tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["rope_parameters"]["rope_theta"] = 50.0
    (model / "config.json").write_text(json.dumps(config))
    write_dictionaries(tmp_path / "other", seed=1)
    changes = {
        "rope": {"model": {"id": str(model)}},
        "dictionary": {"sae": {"source": "../other"}},
        "dtype": {"model": {"dtype": "bfloat16"}},
        "bos": {"model": {"bos": True}},
        "mask_sinks": {"model": {"mask_sinks": False}},
        "k": {"sae": {"k": 5}},
        "seed": {"seed": 1},
    }
    run_study(load_study(tiny_study(**changes[change])), run.root, only="tasks")
    assert Reader(run.root).query("FROM effects").is_empty()
    assert Reader(run.root).query("FROM activations").is_empty() == (change != "seed")
    assert "causal" in run.unfinished()


def test_a_section_left_out_switches_its_stages_off(run, tiny_study):
    assert redone(run, tiny_study(causal=None)) == set()
    assert Reader(run.root).query("FROM effects").is_empty() and run.unfinished() == []
    assert len(Reader(run.root).query("FROM selected_features")) == 3


def test_a_damaged_file_is_recomputed(run, tiny_study):
    next(run.root.glob("tables/activations/*/*/*.parquet")).write_bytes(b"broken")
    assert run_study(load_study(tiny_study()), run.root) == 1
    assert problems(run) == []


def test_provenance_names_the_weights_and_no_path(run, tiny_model, tiny_folder):
    manifest = run.manifest()
    assert manifest.provenance["model"]["weights"] == tiny_model().source.identity["weights"]
    assert manifest.provenance["model"]["bos"] is False
    assert set(manifest.provenance["inputs"]) >= {"prompts.csv", "tasks.csv"}
    assert str(tiny_folder().parent) not in run.manifest_file.read_text()
    assert {unit.environment["device"] for unit in run.units() if unit.stage == "causal"} == {"cpu"}
    assert Reader(run.root).query("FROM effects").filter(pl.col("unit").is_null()).is_empty()


def test_an_imported_run_is_never_overwritten(tiny_study, tmp_path):
    make_run(tmp_path / "store", {}, "tiny", origin="import")
    with pytest.raises(TwinLensError, match="was imported"):
        run_study(load_study(tiny_study()), tmp_path / "store")


def test_another_study_under_the_same_name_says_first_what_it_sets_aside(
    run, tiny_study, caplog, monkeypatch
):
    with monkeypatch.context() as patched:
        patched.delattr(LanguageModel, "load")
        with pytest.raises(AttributeError):
            run_study(load_study(tiny_study(causal={"controls": 4})), run.root)
    for words in (
        "differs in causal.controls",
        f"Set aside in {run.cache}",
        "concepts (1 unit)",
        "To compute: ",
    ):
        assert words in caplog.text
    assert "run the earlier study again" in caplog.text and run.state() == "complete"

    run_study(load_study(tiny_study(causal=None)), run.root)
    settings = Path(re.findall(r"settings are in (\S+json)", caplog.text)[-1])
    assert json.loads(settings.read_text())["study"]["causal"]["controls"] == 9
    assert run_study(load_study(tiny_study()), run.root) == 0


def test_a_study_that_only_adds_to_a_run_sets_nothing_aside(run, tiny_study, caplog):
    run_study(load_study(tiny_study()), run.root)
    assert "Set aside" not in caplog.text


def test_stages_that_do_not_use_the_model_do_not_load_it(tiny_study, tmp_path, monkeypatch):
    monkeypatch.delattr(LanguageModel, "load")
    assert run_study(load_study(tiny_study()), tmp_path / "store", only="prompts") > 0
