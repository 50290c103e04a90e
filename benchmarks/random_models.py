"""Models with random weights in the shapes of published ones. Nothing is downloaded."""

import copy
import tempfile
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from compute.model.language_model import LanguageModel, dtype_named
from compute.model.source import ModelSource
from tests.tiny import tokenizer

Shape = dict[str, Any]

QWEN3_1_7B: Shape = {
    "model_type": "qwen3",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "tie_word_embeddings": True,
}
QWEN3_6_27B_START: Shape = {
    "model_type": "qwen3_5_text",
    "hidden_size": 5120,
    "intermediate_size": 17_408,
    "num_hidden_layers": 4,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "vocab_size": 248_320,
    "tie_word_embeddings": True,
}
"""The first four blocks of Qwen3.6-27B, of which three are recurrent. Tied embeddings save memory."""


def narrowed(shape: Shape) -> Shape:
    """Return a tiny shape of the same architecture, for trying a script out."""
    widths = {name: 16 if name.endswith("_dim") else 32 for name in shape if name.endswith(("_size", "_dim"))}
    heads = {name: 2 for name in shape if name.endswith("_heads")}
    return shape | widths | heads | {"vocab_size": 512, "num_hidden_layers": 4}


def random_model(shape: Shape, dtype: str, device: str) -> LanguageModel:
    """Build a model on a device, with the tests' small tokenizer."""
    with tempfile.TemporaryDirectory() as folder:
        AutoConfig.for_model(**copy.deepcopy(shape), bos_token_id=0, eos_token_id=0).save_pretrained(folder)
        tokenizer().save_pretrained(folder)
        source = ModelSource(folder)
        _ = source.stop_ids  # they are read from the folder
    torch.manual_seed(0)
    with torch.device(device):
        return LanguageModel(
            source, AutoModelForCausalLM.from_config(source.config, dtype=dtype_named(dtype))
        )
