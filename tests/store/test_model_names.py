import random
from itertools import product

import pytest

from store.model_names import public_name, same_model

# Each row is one model: its hub id, then its names in SAELens, TransformerLens and Neuronpedia, or as a folder.
MODELS = [
    ["openai-community/gpt2", "gpt2", "gpt2-small"],
    ["openai-community/gpt2-medium"],
    ["google/gemma-2-2b", "gemma-2-2b"],
    ["google/gemma-2-2b-it"],
    ["google/gemma-2b"],
    ["google/gemma-3-1b-pt", "gemma-3-1b", "gemma-v3-1b-pt"],
    ["google/gemma-3-1b-it"],
    ["Qwen/Qwen3-1.7B", "qwen3-1.7b"],
    ["Qwen/Qwen3-1.7B-Base", "/cache/models--Qwen--Qwen3-1.7B-Base/snapshots/abc/"],
    ["Qwen/Qwen3.5-2B-Base", "qwen3.5-2b-pt"],
    ["Qwen/Qwen3.6-27B", "models/qwen36-27b"],
    ["meta-llama/Llama-3.1-8B", "llama3.1-8b", "meta-llama/Meta-Llama-3.1-8B"],
    ["meta-llama/Llama-3.1-8B-Instruct", "llama3.1-8b-it"],
    ["meta-llama/Llama-2-7b-hf", "Llama-2-7b"],
    ["meta-llama/Llama-2-7b-chat-hf"],
    ["mistralai/Mistral-7B-v0.1", "mistral-7b"],
    ["mistralai/Mistral-7B-v0.3"],
    ["EleutherAI/pythia-70m"],
    ["EleutherAI/pythia-70m-deduped", "EleutherAI_pythia-70m-deduped"],
    ["facebook/opt-1.3b", "facebook--opt-1.3b"],
    ["facebook/opt-13b"],
    ["HuggingFaceTB/SmolLM2-135M", r"C:\models\smollm2_135m"],
    ["HuggingFaceTB/SmolLM2-135M-Instruct"],
]


def test_names_are_equal_within_a_model_and_never_across_in_any_case():
    draw = random.Random(0)
    for first, second in product(MODELS, MODELS):
        for name in second:
            written = draw.choice([str.upper, str.lower, "/data/{}/".format])(first[0])
            assert same_model(first[0], name) == same_model(name, first[0]) == (first is second), name
            assert same_model(written, second[0]) == (first is second), written


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("lab/m", "lab/m"),
        ("/home/me/m", "m"),
        ("../m", "m"),
        ("~/m", "m"),
        ("models--a--b/snapshots/c", "a/b"),
    ],
)
def test_a_public_name_holds_no_folders(written, name):
    assert public_name(written) == name
