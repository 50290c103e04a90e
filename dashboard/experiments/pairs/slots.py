"""The places at which other experiments add to the Pairs page."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dashboard.slots import Slot
from store.jobs.task_request import TaskRequest


class View(NamedTuple):
    """One of the things that the Pairs page can show of pairs. A row of radio buttons chooses among them."""

    label: str
    request: type[TaskRequest]
    """The kind of request whose results it shows. A link that names such a result, or such a job, opens this view."""
    names: str
    """A query that lists the study's own results."""
    explanation: str
    draw: Callable[[Any], None]
    """Draws the view. It is given the title's row, for its own choices."""


VIEWS: Slot[[], View] = Slot()
"""The page's further views, after that of patches."""
PAIR_SET_LINKS: Slot[[str], None] = Slot()
"""Above the figures of one of the study's pair sets. An addition is given the set's name."""
