"""The study `qwen3-1.7b` as it ships, on random weights and random dictionaries of the published shapes.

With a CUDA device it runs whole. On a CPU that would take hours, so it takes a part of each input, and prints an
estimate for the whole. It needs 11 GB of memory. Without --full, the model and the dictionaries are narrow.
"""

import csv
import multiprocessing
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from transformers import AutoTokenizer

import twinlens
from benchmarks.measure import peak_gigabytes
from benchmarks.random_models import QWEN3_1_7B, narrowed, random_model
from compute.builtin import DATA
from compute.running.declared import STEPS
from compute.running.plan import plan
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.disk.runs import Run
from tests.studies import write_csv

pytestmark = pytest.mark.real_model

MODEL, DICTIONARIES = "Qwen/Qwen3-1.7B-Base", "Qwen/SAE-Res-Qwen3-1.7B-Base-W32K-L0_50"
LAYERS, WIDTH = (4, 14, 26), 32_768
TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
"""A real tokenizer gives the prompts about their real lengths."""
CONCEPTS, PROMPTS_EACH, TASKS, PASSAGES = ("factual_entities", "german"), 12, 2, 2


def write_weights(folder, shape, width):
    lm = random_model(shape, "bfloat16", "cpu")  # as published; the study runs it in float32
    lm.hf.save_pretrained(folder / MODEL)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder / MODEL)
    (folder / DICTIONARIES).mkdir()
    for layer in LAYERS:
        rows = torch.nn.functional.normalize(torch.randn(width, lm.d_model))
        biases = {"b_enc": torch.zeros(width), "b_dec": torch.zeros(lm.d_model)}
        torch.save(
            {"W_enc": rows, "W_dec": rows.T.contiguous(), **biases},
            folder / DICTIONARIES / f"layer{layer}.sae.pt",
        )


def write_study(folder, name, is_whole):
    """The shipped study, with the weights in `folder` and, unless it is whole, a part of each input."""
    (own := folder / name).mkdir()
    shipped = DATA / "qwen3-1.7b"
    text = (shipped / "study.toml").read_text().replace('"Qwen/', f'"{folder}/Qwen/')
    (own / "study.toml").write_text(text.replace("../example/", ""))
    passages = (DATA / "example/corpus.jsonl").read_bytes().splitlines(keepends=True)
    (own / "corpus.jsonl").write_bytes(b"".join(passages if is_whole else passages[:PASSAGES]))
    for file, counts in {
        DATA / "example/prompts.csv": dict.fromkeys(CONCEPTS, PROMPTS_EACH),
        shipped / "tasks.csv": {CONCEPTS[0]: TASKS},
    }.items():
        with file.open(encoding="utf-8-sig", newline="") as opened:
            header, *rows = csv.reader(opened)
        column = header.index("concept")
        part = [row for c, n in counts.items() for row in [r for r in rows if r[column] == c][:n]]
        write_csv(own / file.name, header, rows if is_whole else part)
    return own / "study.toml"


def measured_run(study, store):
    """Run a study, and return its seconds, those of the processor, and its peak memory here and on a GPU, in GB."""
    began = time.monotonic()
    twinlens.run(study, store)
    used = resource.getrusage(resource.RUSAGE_SELF)
    on_the_gpu = peak_gigabytes(torch.device("cuda")) if torch.cuda.is_available() else 0
    return time.monotonic() - began, used.ru_utime + used.ru_stime, peak_gigabytes(), on_the_gpu


def in_a_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def sequences_by_stage(study):
    planned = plan(STEPS, PreparedStudy(load_study(study)))
    return {entry.step.name: sum(unit.sequences for unit in entry.units) for entry in planned}


def test_the_study_runs_end_to_end_at_its_real_shape(tmp_path, full):
    small = narrowed(QWEN3_1_7B) | {"num_hidden_layers": 28, "vocab_size": 49_152}
    in_a_process(write_weights, tmp_path, QWEN3_1_7B if full else small, WIDTH if full else 256)
    whole = write_study(tmp_path, "whole", is_whole=True)
    study = whole if full and torch.cuda.is_available() else write_study(tmp_path, "part", is_whole=False)
    seconds, of_processor, memory, on_the_gpu = in_a_process(measured_run, study, tmp_path / "store")

    run, results = Run(tmp_path / "store", "qwen3-1.7b"), twinlens.open(tmp_path / "store")
    by_stage, planned, in_whole = Counter(), sequences_by_stage(study), sequences_by_stage(whole)
    for unit in run.units():
        by_stage[unit.stage] += unit.seconds
    estimate = sum(
        spent * (in_whole[stage] / planned[stage] if planned[stage] else 1)
        for stage, spent in by_stage.items()
    )
    print(
        f"\n{seconds:.0f} s, {of_processor:.0f} s of CPU; peak {memory:.1f} GB, {on_the_gpu:.1f} GB on a GPU"
    )
    print(", ".join(f"{stage} {spent:.0f} s" for stage, spent in by_stage.most_common(10)))
    print(f"Scaling each stage by the sequences that it plans, the whole takes {estimate / 3600:.1f} hours.")

    assert not run.unfinished() and by_stage.keys() == in_whole.keys()
    assert {(d["format"], d["k"]) for d in run.manifest().provenance["dictionaries"]} == {("qwen-scope", 50)}
    assert {"concept", "baseline", "screen"} <= set(results.view("claim_settings")["source"])
    effects = results.view("effects")
    assert effects["drift"].abs().max() < 1e-4 < effects["effect"].abs().max()
