"""The commands `export` and `report`, which write a run as one file to give to others."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from store.errors import TwinLensError
from twinlens.console import DEFAULT_STORE, StoreOption

app = typer.Typer()

_IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
RunArgument = Annotated[str, typer.Argument(metavar="RUN")]


@app.command()
def export(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="Such as my-study.zip.")],
    with_weights: Annotated[
        bool, typer.Option("--with-weights", help="Add the dictionaries and lenses that are on no hub.")
    ] = False,
    with_live: Annotated[
        bool, typer.Option("--with-live", help="Add the rows of finished live jobs.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a run as one bundle, which `twinlens import` reads."""
    from store.disk.bundle import done_jobs, export_bundle, is_bundle
    from store.disk.migrations.opening import store_to_read
    from store.disk.runs import find_run
    from store.findings.words import counted

    stored = find_run(store_to_read(store), run)
    _spare(file, "bundle", is_bundle)
    n_left_out = 0 if with_live else len(done_jobs(stored))
    if n_left_out and not stored.units():
        raise TwinLensError(
            f"All results of run {run} were asked from Python or a page, so its bundle would be empty. "
            "Add --with-live."
        )
    export_bundle(stored, file, with_weights, with_live)
    if n_left_out:
        logging.warning(
            "Left out: %s from Python or a page. --with-live adds them.", counted(n_left_out, "result")
        )
    if unfinished := stored.unfinished():
        logging.warning("The run is unfinished (%s), and so is its bundle.", ", ".join(unfinished))
    print(f"Wrote run {run} to {file} ({file.stat().st_size / 1e6:.1f} MB).")


@app.command()
def report(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="Such as my-study.html.")],
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a run's findings, figures, caveats and provenance as one HTML file that opens offline."""
    from dashboard.report import is_report
    from dashboard.report import report as html
    from store.disk.atomic import write_text
    from store.disk.migrations.opening import store_to_read
    from store.disk.runs import find_run

    _spare(file, "report", is_report)
    write_text(file, html(find_run(store_to_read(store), run)))
    print(f"Wrote the report on run {run} to {file}.")


def _spare(file: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to overwrite a file unless it is an earlier TwinLens file of the same kind, and warn if its name is that
    of an image.
    """
    if file.suffix.lower() in _IMAGES:
        logging.warning(
            "A %s is no image, whatever its name. For a figure, use “Data, SQL and image” under a chart of "
            "`twinlens serve`, or chart().save() on a result in Python.",
            kind,
        )
    if file.is_file() and file.stat().st_size and not is_ours(file):
        raise TwinLensError(
            f"{file} exists and is no TwinLens {kind}, so it is kept. Choose another name, or delete it."
        )
