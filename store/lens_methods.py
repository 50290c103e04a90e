"""The two ways to fit a lens. They stand apart from the tables, since the fitting code runs without those libraries."""

from typing import Final, Literal

FitMethod = Literal["jacobian", "chained"]
JACOBIAN: Final = "jacobian"
CHAINED: Final = "chained"
"""The method that approximates the Jacobian lens in seconds. Any run can make a lens of this name by it."""
