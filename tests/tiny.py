"""Tiny random models of real architectures, built offline."""

import copy
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

D_MODEL, N_LAYERS = 32, 4
END = "<|endoftext|>"

_TEXT = (
    "The capital of France is Paris. The cat sat on the mat and the dog ran in the park. "
    "one two three four five six seven eight nine ten eleven twelve plus minus times equals "
    "def add(a, b): return a + b. Der Hund und die Katze sind im Garten. 1 2 3 4 5 6 7 8 9 10 11 12 "
)
_COMMON = {
    "hidden_size": D_MODEL,
    "num_hidden_layers": N_LAYERS,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_GATED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}
_CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 8}
_LINEAR = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    "head_dim": 32,
}
_EXPERTS = {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
ARCHITECTURES = {
    "gpt2": {},
    "llama": _GATED,
    "mistral": _GATED | {"sliding_window": 4},
    "qwen2": _GATED,
    "qwen3": _GATED,
    "gemma2": _GATED | _CAPS | {"sliding_window": 4},
    "gemma3_text": _GATED | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "gpt_neox": {"intermediate_size": 48},
    "qwen3_5_text": _GATED | _LINEAR,
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": D_MODEL, "init_std": 0.15},
    "cohere": _GATED,
    "granite": _GATED,
    "minicpm3": _GATED
    | {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8},
    "recurrent_gemma": _GATED | {"lru_width": D_MODEL, "attention_window_size": 4},
    "gpt_oss": _GATED | {"intermediate_size": 32, "num_local_experts": 2, "num_experts_per_tok": 2},
    "llama4_text": _GATED | {"intermediate_size_mlp": 48, "num_local_experts": 2, "moe_layers": [1]},
    "olmo2": _GATED,
    "olmo3": _GATED | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "phi3": _GATED | {"sliding_window": 4},
    "qwen3_moe": _GATED | _EXPERTS,
    "qwen2_moe": _GATED | _EXPERTS | {"shared_expert_intermediate_size": 24, "mlp_only_layers": [2]},
    "qwen3_5_moe_text": _GATED | _LINEAR | _EXPERTS | {"shared_expert_intermediate_size": 24},
    "mixtral": _GATED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "longrope": _GATED
    | {"model_type": "phi3", "original_max_position_embeddings": 128, "rope_parameters": _LONGROPE},
}
FAST = [
    *("gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"),
    *("olmo2", "olmo3", "phi3", "qwen2", "qwen3", "qwen3_5_text", "qwen3_moe"),
]
"""Those that must keep the fast path for edits, at every site. `longrope` runs on the plain twin."""


def tokenizer():
    """Byte-level BPE, so any text encodes. Id 0 is both BOS and end of text."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([_TEXT], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token=END, eos_token=END)


def save_model(folder: Path, architecture: str = "llama", seed: int = 0, **overrides) -> Path:
    tokens = tokenizer()
    own = copy.deepcopy(ARCHITECTURES[architecture])
    settings = {"model_type": architecture} | _COMMON | own | {"vocab_size": len(tokens)} | overrides
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # gains of one and biases of zero would hide a forgotten term
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder


def save_with_image_model(folder: Path) -> Path:
    """Qwen3.5 as it is published: the text model's settings and tensors lie within those of a larger one."""
    text = transformers.AutoConfig.from_pretrained(save_model(folder, "qwen3_5_text"))
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": D_MODEL,
    }
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text.to_dict(), vision_config=vision)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def tune(model, config=None, seed=0, size=0.1):
    """The model under a PEFT adapter, by default a LoRA, whose weights have moved as training would move them."""
    import peft

    torch.manual_seed(seed)
    config = config or peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    tuned = peft.get_peft_model(model, config)
    with torch.no_grad():
        for parameter in tuned.parameters():
            if parameter.requires_grad:
                parameter += size * torch.randn_like(parameter)
    return tuned.eval()


def save_adapter(folder: Path, base: Path, config=None, seed=0):
    """Returns the tuned model, unmerged."""
    tuned = tune(transformers.AutoModelForCausalLM.from_pretrained(base), config, seed)
    tuned.save_pretrained(folder)
    return tuned
