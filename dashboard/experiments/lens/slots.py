"""The places at which other experiments add to the lens's pages."""

from collections.abc import Mapping

from dashboard.experiments.lens.grid import ChosenToken
from dashboard.slots import Slot

WORD_ACTIONS: Slot[[ChosenToken, Mapping[str, str]], None] = Slot()
"""Below the chosen cell of a lens grid, in the Lens explorer and in the Workbench. An addition is given the chosen
word, and the URL parameters that name the grid's item, which it keeps in the address when it asks for a job."""
INSTEAD_OF_AN_ITEM: Slot[[], bool] = Slot()
"""In the Lens explorer, when the URL names no item. An addition returns True if it has drawn a result of its own, and
then no item is shown."""
