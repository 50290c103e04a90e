"""The parts that all commands share: the --store option, and the display of progress on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from compute.progress import Progress

if TYPE_CHECKING:
    import rich.progress

STORE_VARIABLE = "TWINLENS_STORE"
DEFAULT_STORE = Path("twinlens-store")
StoreOption = Annotated[
    Path, typer.Option("--store", envvar=STORE_VARIABLE, metavar="DIR", help="The folder that holds results.")
]

_SECONDS_BETWEEN_LINES, _SECONDS_BEFORE_FIRST_LINE = 10, 2


class _Bars(Progress):
    def __init__(self, bars: "rich.progress.Progress") -> None:
        self._bars = bars

    def start(self, label: str, total: int) -> None:
        self._task = self._bars.add_task(label, total=total)

    def advance(self, steps: int = 1) -> None:
        self._bars.advance(self._task, steps)


class _Lines(Progress):
    """A progress display that prints a line now and then, for log files, in which a bar cannot be redrawn."""

    def __init__(self, if_long: bool) -> None:
        self._if_long = if_long

    def start(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._began = self._printed = time.monotonic()
        if self._if_long:
            self._printed -= _SECONDS_BETWEEN_LINES - _SECONDS_BEFORE_FIRST_LINE
        else:
            print(f"{label}: 0/{total}", file=sys.stderr)

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        now = time.monotonic()
        if 0 < self._done < self._total and now - self._printed >= _SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round((now - self._began) * (self._total / self._done - 1)))
            print(f"{self._label}: {self._done}/{self._total}, about {left} left", file=sys.stderr)
            self._printed = now


@contextmanager
def show_progress(if_long: bool = False) -> Iterator[Progress]:
    """Yield a `Progress` that reports on stderr: as bars in a terminal, and as lines otherwise.

    With `if_long`, work that finishes quickly leaves nothing in the terminal.
    """
    if not sys.stderr.isatty():
        yield _Lines(if_long)
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        speed_estimate_period=3600,
        transient=if_long,
    ) as bars:
        yield _Bars(bars)
