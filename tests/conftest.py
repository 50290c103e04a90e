"""Fixtures for all tests. Only torch and transformers are needed, and only by those who ask for a model."""

import gc
import os
import sys
from functools import cache, partial
from pathlib import Path

import pytest

from tests.once import built_once

# Tiny models gain nothing from threads, and idle ones that spin slow everything else down.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

SLOW_FOLDERS = {"acceptance", "app_pages", "published", "running", "workbench"}
PAGES_OF_EXPERIMENTS = Path(__file__).parent / "dashboard" / "experiments"
"""Their tests draw whole pages, or run and import whole studies."""
LONGEST_FILES = [
    "test_browsing.py",
    "test_live_jobs.py",
    "test_repeating.py",
    "test_graded.py",
    "test_kinds_of_run.py",
    "test_sites.py",
    "test_placement.py",
    "test_edits.py",
    "test_pairs.py",
    "test_cluster.py",
]
"""A file goes whole to one worker. These begin first, so that none is left running alone at the end."""


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/acceptance on the real model and in full")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A real model and a browser are slow wherever they are used."""
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        in_slow_folder = item.path.parent.name in SLOW_FOLDERS or item.path.is_relative_to(
            PAGES_OF_EXPERIMENTS
        )
        if marks & {"real_model", "browser"} or in_slow_folder:
            item.add_marker(pytest.mark.slow)
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    """Each pass of the garbage collector would otherwise walk through all of torch and transformers."""
    gc.freeze()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """(name, a function that fills a folder) -> that folder, built once for all workers."""
    return partial(built_once, tmp_path_factory)


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def tiny_folder(once):
    """Architecture -> the folder of a tiny random model. Shared: copy it before changing it."""
    from tests.tiny import save_model

    return lambda architecture="llama": once(architecture, lambda folder: save_model(folder, architecture))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    """Architecture -> a loaded tiny random model. Shared: leave it as you found it."""
    return cache(lambda architecture="llama": _load(str(tiny_folder(architecture))))


@pytest.fixture(scope="session")
def smollm():
    return _load("HuggingFaceTB/SmolLM2-135M")


@pytest.fixture(scope="session")
def published():
    """Other people's data, which is kept beside the repository and never in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "published"
    if not folder.is_dir():
        pytest.skip("the published reference data (../shared/published) is absent")
    return folder


def _load(location):
    from compute.model.language_model import LanguageModel
    from compute.model.source import ModelSource

    return LanguageModel.load(ModelSource(location), device="cpu")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub in a folder: write repositories under `root`; `fetched` lists what was downloaded."""
    from tests.hub import mock_hub

    return mock_hub(tmp_path, monkeypatch)


@pytest.fixture
def tiny_study(tiny_folder, tmp_path):
    """Changes -> the path of a study file on the tiny Llama; see `tests.studies.write_study`."""
    from tests.studies import write_study

    return lambda **changes: write_study(tmp_path / "study", tiny_folder(), **changes)


@pytest.fixture(scope="session")
def tiny_store(tiny_folder, once):
    """A store with the finished run `tiny`, whose study lies in `../study`. Shared: copy it before changing it."""
    import twinlens
    from tests.studies import write_study

    def build(folder):
        twinlens.run(write_study(folder / "study", tiny_folder()), folder / "store")

    return once("finished", build) / "store"


@pytest.fixture(scope="session")
def lens_store(tiny_folder, once):
    """As `tiny_store`, with only a fitted lens `own` and a readout."""
    import twinlens
    from tests.lens_studies import write_lens_study

    def build(folder):
        twinlens.run(write_lens_study(folder / "study", tiny_folder()), folder / "store")

    return once("lens", build) / "store"


@pytest.fixture(scope="session")
def both_store(tiny_folder, once):
    """As `tiny_store`, with a fitted lens `own` and a readout as well."""
    import twinlens
    from tests.lens_studies import write_lens_study

    def build(folder):
        study = write_lens_study(folder / "study", tiny_folder(), sae={}, concepts={}, causal={})
        twinlens.run(study, folder / "store")

    return once("both", build) / "store"


@pytest.fixture(scope="session")
def full_store(both_store, tiny_folder, once):
    """The run `tiny` with every experiment, its bundle without weights as `bare`, and the import `featurelens`."""
    from tests.full_store import build

    return once("full", lambda folder: build(folder, both_store, tiny_folder())) / "store"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Arguments -> (exit code, stdout, stderr) of the `twinlens` command, run in this process."""
    from twinlens.cli import main

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["twinlens", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return (stopped.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def open_page(monkeypatch):
    """(store, page name, URL parameters) -> that page after one run under Streamlit's AppTest."""
    from dashboard.navigation import all_pages
    from tests.pages import Page, by_address_key, wait_for_script

    # Streamlit makes its script the main module, which any process that is spawned later would run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("dashboard.components.table.ROWS_PER_PAGE", 1000)
    # Each new AppTest would read every installed package's metadata, and the dashboard uses no installed component.
    monkeypatch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", list)
    monkeypatch.setattr("streamlit.testing.v1.local_script_runner.require_widgets_deltas", wait_for_script)
    monkeypatch.setattr("streamlit.testing.v1.element_tree.WidgetList.__call__", by_address_key)

    def render(store, page, **parameters):
        monkeypatch.setenv("TWINLENS_STORE", str(store))
        app = Page(Path(__file__).parents[1] / "dashboard" / "app.py", default_timeout=120)
        app.switch_page(str(all_pages()[page].script))
        app.query_params.update({name: str(value) for name, value in parameters.items()})
        app.run()
        assert not app.exception, app.exception[0].stack_trace
        return app

    return render


@pytest.fixture
def browser():
    from tests.browser import CHROMIUM, browsing

    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    with browsing() as context:
        yield context
