"""The families of models on which a chained lens can be fitted."""

from compute.model.source import ModelSource
from store.errors import TwinLensError

FAMILIES = {
    "GPT-2": ("gpt2",),
    "NeoX": ("gpt_neox",),
    "Llama": ("llama",),
    "Mistral": ("mistral",),
    "Mixtral": ("mixtral",),
    "Gemma 2 and 3": ("gemma2", "gemma3_text"),
    "Qwen 2 to 3.6": ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"),
}
"""The families whose sublayers `chained/sublayers.py` knows, with the `model_type`s of each."""


def check_family(source: ModelSource) -> None:
    """Raise an error unless a chained lens can be fitted on this family of models. No weights are read."""
    if not any(source.config.model_type in types for types in FAMILIES.values()):
        raise TwinLensError(
            f"No chained lens can be fitted on {source.name}: TwinLens does not know the sublayers of its type, "
            f"{source.config.model_type!r}. It knows those of {', '.join(FAMILIES)}. Fit a Jacobian lens, "
            "which works on any model."
        )
