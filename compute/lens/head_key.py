"""What a result that reads through the model's head hashes of it. No weights are loaded.

The usual head, with no scale and the cap that the configuration names, adds nothing to a hash. So stored reads of
such a model keep their names.
"""

from functools import lru_cache

from compute.model.head import Scaling, find_scaling
from compute.model.language_model import LanguageModel, no_head
from compute.model.source import ModelSource


def unusual_head(source: ModelSource) -> dict[str, str]:
    """For a run's provenance, on which its live answers rest."""
    found = _described(_scaling(source))
    usual = _described(Scaling(cap=getattr(source.config, "final_logit_softcapping", None)))
    return {} if found == usual else {"head": found}


def read_key(source: ModelSource) -> list[str]:
    """For reads of whole residuals. Refuses a model that no lens can be read through."""
    _readable(source)
    return list(unusual_head(source).values())


def direction_key(source: ModelSource) -> list[str]:
    """The same for reads of directions, which take the scale and not the cap."""
    scale = _readable(source).scale
    return [] if scale == 1 else [_described(Scaling(scale))]


def _readable(source: ModelSource) -> Scaling:
    if (scaling := _scaling(source)) is None:
        raise no_head(source)
    return scaling


@lru_cache(maxsize=1)
def _scaling(source: ModelSource) -> Scaling | None:
    shell = LanguageModel.shell(source)
    return find_scaling(shell.hf, shell.backbone, source.d_model)


def _described(scaling: Scaling | None) -> str:
    """In few digits, since the last ones differ between processors."""
    return f"scale {scaling.scale:.4g}, cap {scaling.cap or 0:.4g}" if scaling else "of another kind"
