"""A study with only a lens and a readout, on a tiny random model."""

import json

from tests.studies import write_study

TEXTS = [
    "The cat",
    "The cat sat on the mat and the dog ran in the park.",
    "one two three four five six seven eight nine ten",
    "Der Hund und die Katze sind im Garten. The capital",
    "def add(a, b): return a + b. The capital of France",
]
SUMS = [
    {"name": "a", "prompt": "(2 + 3) * 4 = ", "target": "20", "intermediates": ["5", "multiplication"]},
    {"name": "b", "prompt": "2 * 3 + 1 = ", "target": "7", "intermediates": ["6", "addition"]},
    {"name": "c", "prompt": "9 * 9 - 1 = ", "target": "80", "intermediates": ["81", "subtraction"]},
]
WORDS = [
    {"name": "city", "prompt": "The capital of France is ", "target": "Paris", "intermediates": ["France"]},
    {"name": "**pet**", "prompt": "The <b>cta</b>\nsat on", "intermediates": ["cat", "mat"]},
]
FIT = {
    "name": "own",
    "prompts": "texts.txt",
    "min_tokens": 8,
    "n_prompts": 3,
    "max_tokens": 8,
    "skip_first": 1,
}


def write_lens_study(folder, model_folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "texts.txt").exists():
        (folder / "texts.txt").write_text("\n".join(TEXTS))
        (folder / "sums.json").write_text(json.dumps({"items": SUMS}))
        (folder / "words.json").write_text(json.dumps({"items": WORDS}))
    sections = {"lens": [FIT], "readout": {"items": ["sums.json", "words.json"]}}
    return write_study(
        folder, model_folder, **{"sae": None, "concepts": None, "causal": None} | sections | changes
    )
