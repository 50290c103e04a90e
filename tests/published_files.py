"""Small made-up files in the two published formats, whose answers are worked out on paper."""

import csv
import json

from compute.lens.items.spellings import spellings

CONCEPTS = ("birds", "boats")
# Task -> (concept, the edit's effect where the feature peaks, and at the final token). Every control is ±0.1.
TASKS = {
    0: ("birds", -0.4, -0.3),
    1: ("birds", 0.2, None),
    2: ("boats", -0.3, None),
    3: ("boats", None, None),
}
SELECTED = {"birds": (2, 11), "boats": (5, 21)}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(map(json.dumps, value)) if path.suffix == ".jsonl" else json.dumps(value)
    path.write_text(text, encoding="utf-8")
    return path


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def write_featurelens(folder):
    prompts = [
        {"concept": concept, "pair_id": f"{concept}-{pair}", "text": f"On {concept}, {pair}.{wording}"}
        for concept in CONCEPTS
        for pair in range(4)
        for wording in range(2)
    ]
    write_json(folder / "data/prompts.jsonl", prompts)
    tasks = [
        {"id": n, "concept": c, "prompt": f"Task {n}:", "target": " nan"} for n, (c, *_) in TASKS.items()
    ]
    write_json(folder / "data/causal_tasks.jsonl", tasks)
    test = [4, 5, 14, 15]
    out = folder / "artifacts"
    write_json(
        out / "split.json", {"seed": 42, "test_indices": test, "train_indices": [*{*range(16)} - {*test}]}
    )
    shared = (
        "task_id concept prompt target_text layer condition control_id random_control_count "
        "target_mean_logprob_delta js_divergence"
    )
    for file, policy, place in (
        ("max_active", "max_feature_activation", 1),
        ("final_token", "final_token", 2),
    ):
        write_csv(
            out / f"causal_results_{file}.csv",
            f"{shared} feature_id position_policy intervention feature_activation "
            "feature_active_at_intervention intervention_token_index intervention_token_text perturbation_l2",
            [
                [
                    *row,
                    SELECTED[task[0]][1],
                    policy,
                    mode,
                    2.0 * on,
                    int(on),
                    *([1, " 0"], [-1, ""])[place - 1],
                    "nan",
                ]
                for n, task in TASKS.items()
                for on in [task[place] is not None]
                for mode in ("ablate", "amplify_2x")
                for row in _edit(n, task[place], "sae_feature")
            ],
        )
    write_csv(
        out / "feature_set_results.csv",
        f"{shared} set_size feature_ids active_selected_features",
        [[*row, 3, "7,8,9", 1] for n in TASKS for row in _edit(n, 0.5, "sae_feature_set")],
    )
    write_csv(
        out / "feature_catalog.csv",
        "layer concept feature_id train_auroc auroc f1 activation_rate_pos activation_rate_neg",
        [
            [2, "birds", 11, 0.9, 0.75, 0.5, 1, 0],
            [5, "birds", 12, 0.8, 1.0, 1.0, 1, 0],
            [2, "boats", 20, 0.95, 0.5, 0.5, 1, 0.5],
            [5, "boats", 21, 0.95, 0.85, 0.5, 1, 0.25],
        ],
    )
    write_csv(
        out / "layer_metrics.csv",
        "layer linear_probe_macro_auroc reconstruction_cosine reconstruction_nmse mean_active_features",
        [[2, 0.99, 0.9, 0.2, 8], [5, 1, 0.8, 0.3, 8]],
    )
    write_csv(
        out / "stability.csv",
        "layer pair_id concept topk_jaccard sparse_cosine",
        [
            [layer, f"{c}-{pair}", c, pair / 10, 0.9]
            for layer in (2, 5)
            for c in CONCEPTS
            for pair in range(4)
        ],
    )
    write_csv(
        out / "selection_stability.csv",
        "layer concept feature_id resample_support median_resample_rank",
        [[2, "birds", 11, 0.75, 2.5], [5, "boats", 30, 0, ""]],
    )
    return folder


def _edit(n, effect, condition):
    concept, on = TASKS[n][0], effect is not None
    task = [n, concept, f"Task {n}:", " nan", SELECTED[concept][0]]
    controls = [
        [*task, "random_norm_matched", j, 2, sign * 0.1 * on, 0.01 * on] for j, sign in enumerate((1, -1))
    ]
    return [[*task, condition, -1, 2, effect or 0.0, 0.02 * on], *controls]


ITEMS = [
    {"name": "a", "prompt": "(1 + 2) * 4 = ", "target": "12", "intermediates": ["3", "multiplication"]},
    {"name": "b", "prompt": "3 * 4 - 5 = ", "target": "7", "intermediates": ["12", "subtraction"]},
    {"name": "c", "prompt": "(8 - 1) * 2 = ", "target": "14", "intermediates": ["7", "multiplication"]},
]
N_BLOCKS = 4
# Item -> block -> the head of the list with the trailing space. Block 3 is the model's own output.
HOSTED = {"a": {1: [" Three", "9"]}, "b": {2: ["6", "?", "十二"], 3: ["12"]}, "c": {0: ["5"], 3: ["7"]}}
LOCAL = HOSTED | {"a": {1: ["9", " Three"]}}
GREEDY = {"a": "12\n", "b": "7.5", "c": "7 * 2"}


def capture(item, variant, heads, item_set="paper"):
    """A hosted capture. Only the last token, with the trailing space, has anything but filler in its lists."""
    prompt = item["prompt"] if variant != "nospace" else item["prompt"].rstrip()
    ids = [ord(letter) for letter in prompt]

    def result(position):
        own = heads if variant != "nospace" and position == len(ids) - 1 else {}
        tokens = [(own.get(block, []) + ["…"] * 8)[:8] for block in range(N_BLOCKS)]
        return {"type": "JACOBIAN_LENS", "top_tokens": tokens, "top_probs": [[0.5] + [0] * 7] * N_BLOCKS}

    return {
        "meta": {"model": "made/up", "layers_by_type": {"JACOBIAN_LENS": list(range(N_BLOCKS))}},
        "tokens": [
            {"position": p, "token": chr(id), "id": id, "is_generated": False, "results": [result(p)]}
            for p, id in enumerate(ids)
        ],
        "_item": {
            "set": item_set,
            "name": item["name"],
            "variant": variant,
            "prompt": prompt,
            "input_ids": ids,
        },
    }


def local_capture(item, variant, heads, lens):
    record = capture(item, variant, heads)
    lists = record["tokens"][-1]["results"][0]["top_tokens"]
    decoy = {"a": "8", "c": "2"}.get(item["name"])

    def sought(synonyms):
        tokens = {t for listed in lists for t in listed if t.strip().lower() in synonyms} | {synonyms[0]}
        ids = [
            {"str": t, "ranks": [c.index(t) + 1 if t in c else 500 for c in lists]} for t in sorted(tokens)
        ]
        return {"synonyms": synonyms, "ids": ids}

    concepts = {"intermediate": item["intermediates"][0], "target": item["target"], "decoy": decoy}
    keys = {role: sought([s.text for s in spellings(key)]) for role, key in concepts.items() if key}
    record["meta"] |= {"model": "/home/someone/model", "lens_sha256": lens, "layers_with_jacobian": [0, 1]}
    record["_item"] |= {name: item[name] for name in ("target", "intermediates")}
    record["_item"] |= {"model_input_ids": record["_item"]["input_ids"]}
    record["_item"] |= {"decoy": decoy, "decoy_source": decoy and "derived"}
    digits = {digit: sought([digit]) for digit in "0123456789"}
    exact = {"position": len(record["tokens"]) - 1, "keys": keys | {"plain": ["a list"]}, "digits": digits}
    return record | {"rank_exact": exact}


def continuation(item, variant, sampled):
    """As a parser that reads no decimals records it: item b's "7.5" counts as the answer 7."""
    text, leaks = GREEDY[item["name"]], item["name"] == "c"
    flags = {"ids": [1], "text": text, "first_number": 12 if item["name"] == "a" else 7, "leaks": leaks}
    samples = [flags | {"seed": seed, "asserts_target": not leaks} for seed in range(10 * sampled)]
    return capture(item, variant, {})["_item"] | {
        "target": item["target"],
        "intermediate": item["intermediates"][0],
        "greedy": flags | {"correct": not leaks},
        "samples": samples,
        "assert_rate": float(not leaks) if sampled else None,
        "leak_any": leaks,
        "admissible": sampled and not leaks,
    }


def write_evidence(folder):
    for item in ITEMS:
        for variant in ("space", "nospace"):
            name = f"paper_{item['name']}_{variant}.json"
            write_json(folder / "v2_api/raw_A" / name, capture(item, variant, HOSTED[item["name"]]))
            local = local_capture(item, variant, LOCAL[item["name"]], "1" * 64)
            write_json(folder / "v2_box/hosted_n1000" / name, local)
            write_json(folder / "v2_box/pile5" / name, local_capture(item, variant, {}, "2" * 64))
            write_json(folder / "v2_box/continuations" / name, continuation(item, variant, False))
        name = f"paper_{item['name']}_space.json"
        write_json(folder / "v2_box_full/continuations" / name, continuation(item, "space", True))
        # Were it scored, every item would be a hit.
        write_json(folder / "v2_api/raw_B" / name, capture(item, "space", {0: item["intermediates"][:1]}))
    return folder
