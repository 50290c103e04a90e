"""Where units are done: in this process. A cluster takes its place with the same two methods."""

import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from compute.model.products import quick_linears
from compute.pipeline.context import Lab
from compute.pipeline.stages import Stage, Step, Work
from compute.running.summaries import analysis_environment
from compute.study.lenses import GivenLens
from store.disk.writer import stage_unit


class Workplace:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    def load(self) -> None:
        """Raise now if any weights cannot be loaded."""
        given = (each for each in self.lab.setup.lenses.values() if isinstance(each, GivenLens))
        _ = self.lab.dictionaries, [each.lens for each in given], self.lab.lm

    def do(self, step: Step, units: Mapping[str, Work]) -> Iterator[str]:
        """Leave each unit whole in the run's cache, and yield its name. Only the writer touches the ledger."""
        for name, work in units.items():
            began = time.perf_counter()
            with quick_linears(self.lab.lm) if isinstance(step, Stage) else nullcontext():
                rows = work.run(self.lab)
            environment = self.lab.environment() if isinstance(step, Stage) else analysis_environment()
            stage_unit(self.lab.run, name, step.name, rows, time.perf_counter() - began, environment)
            yield name
