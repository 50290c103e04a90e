"""Every page on every kind of run, and the reason that it gives for what the run lacks."""

import shutil

import pytest

import twinlens
from compute.published.importing import import_path
from compute.running.declared import STEPS
from dashboard.figures.figure import Figure, declared_with_figures
from dashboard.navigation import all_pages
from store.disk.runs import Run
from store.findings.absence import NOT_IN_SOURCE, StudyNeeds, why_not_run
from store.findings.declared import declared_in_sentences
from tests.hypotheses import write_test_study
from tests.lens_studies import write_lens_study
from tests.published_files import ITEMS, write_evidence, write_json
from tests.stores import make_run

OFF, NOT_YET = "Switched off: this run's study has no ", "Not run yet"
SAID = {
    "empty": {"concepts": OFF + "[sae], and no [concepts], and no [causal].", "tests": OFF + "[[test]]."},
    "half": {
        "overview": NOT_YET,
        "concepts?view=Claims": NOT_YET,
        "lens_explorer": NOT_YET,
        "steering": NOT_YET,
        "swaps": NOT_YET,
        "features?layer=0&feature=1": "Not run yet: the stage corpus",
    },
    "lens": {
        "features": OFF + "[sae]",
        "swaps": OFF + "[[swap]].",
        "lens_results?view=Does it predict ablations?": OFF + "[sae]",
    },
    "tests": {"lens_results": OFF + "[readout].", "pairs": OFF + "[[pairs]].", "concepts": OFF + "[sae]"},
    "featurelens": {
        "lens_explorer": NOT_IN_SOURCE,
        "steering": NOT_IN_SOURCE,
        "workbench": "name no exact weights",
    },
    "order-ops": {"concepts": NOT_IN_SOURCE, "features": NOT_IN_SOURCE, "workbench": "name no exact weights"},
    "bare": {"workbench": "is not here", "runs?view=Source checks": "computed from a study file"},
}
NEVER_SAID = {"half": (OFF, NOT_IN_SOURCE), "bare": (OFF, NOT_YET, NOT_IN_SOURCE)}
TABS = {
    "concordance": ("One task", "One concept"),
    "concepts": (
        "Claims",
        "Reading against cause",
        "Strongest features",
        "FeatureLens's protocol",
        "Detection",
    ),
    "lens_results": ("Report card", "Is it used?", "Does it predict ablations?"),
    "runs": ("Provenance", "Source checks"),
    "claim": ("Python", "Methods"),
    "compare": ("Firing", "Ablations", "Settings"),
}
MORE = (
    "features?layer=0&feature=1",
    "features?layer=0&feature=1&view=Where it fires",
    *(f"{page}?view={tab}" for page, tabs in TABS.items() for tab in tabs),
)
FORMS = ("tests?form=true", "pairs?form=true", "steering?form=true")


@pytest.fixture(scope="module")
def store(full_store, tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    store = shutil.copytree(full_store, folder / "store")
    make_run(store, {}, "empty")
    study = shutil.copytree(full_store.parent / "study", folder / "half") / "study.toml"
    study.write_text(study.read_text().replace('name = "tiny"', 'name = "half"'))
    twinlens.run(study, store, only="selection")
    twinlens.run(write_lens_study(folder / "lens", tiny_folder(), name="lens"), store)
    test = {"layer": 1, "direction": "u.npy", "controls": 1}
    twinlens.run(write_test_study(folder / "tests", tiny_folder(), test, name="tests", sae=None), store)
    import_path(
        write_evidence(folder / "evidence"), store, "order-ops", [write_json(folder / "paper.json", ITEMS)]
    )
    return store


@pytest.mark.parametrize("run", SAID)
def test_every_page_opens_and_gives_the_true_reason(open_page, store, run):
    never = NEVER_SAID.get(
        run, (OFF, NOT_YET) if run in ("featurelens", "order-ops") else (NOT_YET, NOT_IN_SOURCE)
    )
    assert SAID[run].keys() <= {*all_pages(), *MORE}
    for address in (*all_pages(), *MORE, *FORMS):
        page, _, query = address.partition("?")
        app = open_page(store, page, run=run, **dict(part.split("=") for part in query.split("&") if part))
        assert app.title and not app.error, address
        assert SAID[run].get(address, "") in app.text, address
        assert not [reason for reason in never if reason in app.text], address


def test_a_stage_that_a_figure_names_exists_and_is_on_when_its_sections_are(full_store):
    named = {stage for figure in declared_with_figures(Figure) for stage in figure.stages}
    assert len(named) > 30 and named <= {step.name for step in STEPS}
    assert named <= {stage for needs in declared_in_sentences(StudyNeeds) for stage in needs.stages}
    off = [stage for stage in named if why_not_run(Run(full_store, "tiny"), [stage])]
    not_asked_for = {
        "test_screens",
        "fits",
        "fit_scores",
        "sweeps",
        "sweep_means",
        "sweep_claims",
        "sweep_grades",
    }
    assert set(off) == not_asked_for


@pytest.mark.parametrize(
    ("page", "given", "said"),
    [
        ("overview", {"run": "gone"}, "the run “gone”, which this store lacks"),
        ("interventions", {"task": "nope"}, "gives “nope” for “Task”, which is not here"),
        ("tests", {"job": "x"}, "no live job"),
        ("workbench", {"layer": 7, "features": 1}, "This run lacks what the address names"),
    ],
)
def test_what_an_address_names_and_the_store_lacks_is_said(open_page, full_store, page, given, said):
    assert said in open_page(full_store, page, **{"run": "tiny"} | given).text


def test_an_address_without_a_run_comes_to_name_the_one_that_is_shown(open_page, full_store):
    assert open_page(full_store, "sql").query_params == {"run": "bare"}
