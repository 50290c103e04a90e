"""The Python API. Heavy modules are imported on use, so that importing `twinlens` is quick."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from store.errors import TwinLensError
from twinlens.console import DEFAULT_STORE, STORE_VARIABLE, show_progress
from twinlens.extras import naming_missing_extras

if TYPE_CHECKING:
    from twinlens.results import Results


def open(store: str | Path | None = None) -> "Results":
    """The views of a store: by default `$TWINLENS_STORE`, else `./twinlens-store`. Needs no torch."""
    from twinlens.results import Results

    return Results(existing_store(store))


def run(
    study: str | Path,
    store: str | Path | None = None,
    *,
    only: str | None = None,
    analysis_only: bool = False,
) -> "Results":
    """Run a study file or a built-in study, resuming where it stopped, and return that run's views.

    `only` runs one stage and what it needs. `analysis_only` rebuilds the summaries from stored rows, without
    torch; `study` may then also be the name of a run.
    """
    from twinlens.results import Results

    root = _store(store)
    name, _ = bring_up_to_date(study, root, only, analysis_only)
    return Results(root, name)


def bring_up_to_date(study: str | Path, root: Path, only: str | None, analysis_only: bool) -> tuple[str, int]:
    """The run's name, and the number of units that were computed."""
    from compute.study import load_study

    if analysis_only:
        from compute.summaries import rebuild
        from store.runs import find_run, list_runs
        from store.writer import writing

        if only is not None:
            raise TwinLensError("--analysis-only rebuilds every summary, so it takes no --only. Drop one.")
        is_run = not Path(study).exists() and study in [known.name for known in list_runs(root)]
        stored = find_run(root, str(study) if is_run else load_study(study).name)
        with writing(stored) as writer, show_progress() as progress:
            return stored.name, rebuild(writer, progress)

    loaded = load_study(study)
    with naming_missing_extras(), show_progress() as progress:
        from compute.runner import run_study

        return loaded.name, run_study(loaded, root, only, progress)


def existing_store(store: str | Path | None) -> Path:
    if not (root := _store(store)).is_dir():
        raise TwinLensError(f"There is no store at {root}. Name another folder, or run a study to make one.")
    return root


def _store(store: str | Path | None) -> Path:
    return Path(store or os.environ.get(STORE_VARIABLE) or DEFAULT_STORE).expanduser()
