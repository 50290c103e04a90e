"""TwinLens: does what can be read in a language model's residual stream also drive its behaviour?"""

from store.errors import TwinLensError
from twinlens.api import load, open, probe, run

__all__ = ["TwinLensError", "load", "open", "probe", "run"]
