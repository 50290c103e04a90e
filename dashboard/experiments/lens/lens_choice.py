"""The control that chooses the lens of a live job."""

from dashboard.components import controls
from dashboard.components.context import current_run
from dashboard.experiments.lens.figures.parts import LOGIT_LABEL
from store.disk.weights import is_lacking, usable_lenses


def choose_lens(label: str, key: str) -> str | None:
    """Draw a choice among the lenses that a job can use, and return its name, or None for the logit lens."""
    run = current_run()
    names = [name for name in usable_lenses(run) if not is_lacking(run, name)]
    chosen = controls.choose(label, [*names, LOGIT_LABEL], key, label_visibility="collapsed", width=160)
    return chosen if chosen in names else None
