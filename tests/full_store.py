"""A store with something on every page."""

import shutil

import twinlens
from compute.published.importing import import_path
from store.disk.bundle import export_bundle, import_bundle
from store.disk.runs import Run
from tests import interventions
from tests.hypotheses import PAIRS
from tests.lens_studies import write_lens_study
from tests.published_files import write_featurelens
from tests.studies import write_csv


def build(folder, both_store, model_folder):
    store = shutil.copytree(both_store, folder / "store")
    study = shutil.copytree(both_store.parent / "study", folder / "study")
    write_csv(study / "pairs.csv", ["prompt", "counterfactual", "target", "foil"], PAIRS)
    sections = interventions.sections(study) | {
        "sae": {},
        "concepts": {"corpus": "texts.txt"},
        "causal": {},
        "test": [{"tasks": "tasks.csv", "controls": 39, "concept": name} for name in ("german", "animals")],
        "pairs": [{"tasks": "pairs.csv", "sites": ["resid", "head"]}],
        "circuit": [{"tasks": "pairs.csv", "metric": "kl", "steps": 2}],
    }
    twinlens.run(write_lens_study(study, model_folder, **sections), store)
    export_bundle(Run(store, "tiny"), folder / "tiny.zip")
    import_bundle(folder / "tiny.zip", store, "bare")
    import_path(write_featurelens(folder / "featurelens"), store)
    return store
