"""Making a chained lens when a live request first needs it, and keeping it in the store with its report card.

That is the lens `chained` of a run that declares none, or a run's own chained lens whose file the store lacks, as after
an import.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from compute.lens.card import card_rows
from compute.lens.files import as_saved, load_lens, save_lens
from compute.lens.fitting.chained.fit import fit_chained
from compute.lens.fitting.plan import FitPlan
from compute.lens.lens import Lens
from compute.lens.stored import stored_plan
from compute.model.language_model import LanguageModel
from compute.model.saved_passes import saving_passes
from compute.progress import Progress
from compute.study.lenses import FittedLens
from compute.study.prepared import PreparedStudy
from store.disk.runs import Run
from store.disk.weights import is_made_on_use, lens_entries, refit_file, set_aside_weights
from store.findings.lens_cards import warnings_about

log = logging.getLogger(__name__)

Fitting = Callable[[], AbstractContextManager[Progress]]
"""A function whose `with` block surrounds a fit, and gives what is told of its progress."""


class LensesMadeOnUse:
    """The chained lenses that one run's live requests have needed."""

    def __init__(self, prepared: PreparedStudy, run: Run) -> None:
        self._prepared, self._run = prepared, run
        self._unsaved: dict[str, Lens] = {}
        self._cards: dict[str, list[dict[str, Any]]] = {}
        self._used: set[str] = set()

    def get(self, name: str, lm: LanguageModel, fitting: Fitting) -> Lens | None:
        """Return the lens of this name, fitting it unless it was kept before. It is None for any other kind of lens.

        The first time, any warning of its report card is logged.
        """
        if not is_made_on_use(self._run, name):
            return None
        path = self._path(name)
        if name not in self._unsaved and not path.exists():
            with fitting() as progress, saving_passes(None):
                self._keep(name, _with_card(lm, self._plan(name), progress), path)
        lens = self._unsaved.get(name) or load_lens(path)
        if name not in self._cards:
            self._cards[name] = [row | {"lens": name} for row in lens.provenance.get("report_card", [])]
            for text in warnings_about(pl.DataFrame(self._cards[name])) if self._cards[name] else ():
                log.warning("%s", text)
        self._used.add(name)
        return lens

    def take_cards(self) -> list[dict[str, Any]]:
        """Return the rows of `lens_card_ranks` for the lenses that were asked for since the last call."""
        used, self._used = self._used, set()
        return [row for name in used for row in self._cards[name]]

    def _path(self, name: str) -> Path:
        if entry := lens_entries(self._run).get(name):
            return refit_file(self._run, entry)
        return set_aside_weights(self._run) / self._prepared.chained_lens.entry()["weights"]

    def _plan(self, name: str) -> FitPlan:
        if isinstance(declared := self._prepared.lenses.get(name), FittedLens):
            return declared.plan
        if name in lens_entries(self._run):
            return stored_plan(self._prepared.source, self._run, name)
        return self._prepared.chained_lens.plan

    def _keep(self, name: str, lens: Lens, path: Path) -> None:
        try:
            save_lens(lens, path)
        except OSError as error:
            log.warning("The lens %s is not kept, and will be fitted again next time. %s", name, error)
            self._unsaved[name] = lens


def _with_card(lm: LanguageModel, plan: FitPlan, progress: Progress) -> Lens:
    """Fit a chained lens, round it as its file will be, and record its report card in its provenance."""
    lens = as_saved(fit_chained(lm, plan, progress=progress).lens)
    progress.start("Scoring the chained lens", 1)
    card = card_rows(lm, {"": lens}, plan.bos)["lens_card_ranks"]
    progress.advance()
    return replace(lens, provenance=lens.provenance | {"report_card": card})
