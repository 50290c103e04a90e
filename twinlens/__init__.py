"""TwinLens: does what can be read in a language model's residual stream also drive its behaviour?"""

from store.errors import TwinLensError
from twinlens.api import open, run

__all__ = ["TwinLensError", "open", "run"]
