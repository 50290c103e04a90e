"""Circuits and tests of edges from end to end, against a slow reference."""

import json
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import twinlens
from compute.claims.edges import Edges, n_other_circuits
from compute.claims.nulls import gaussians
from compute.experiments.circuits.summary import choose_size
from store.errors import TwinLensError
from store.hashing import stable_hash, stable_seed
from tests.edges import slow_cuts
from tests.hypotheses import write_pair_study
from tests.tiny import D_MODEL

WORDS = ["cat", "dog", "two", "six", "park", "mat", "Hund", "Katze", "ten", "five", "plus", "minus", "ran"]


@pytest.fixture(scope="module")
def slow(tiny_folder):
    return slow_cuts(tiny_folder())


@pytest.fixture(scope="module")
def pairs(slow):
    """Twelve pairs, each with the answers that the tiny model tells apart best, and one pair of unequal length."""
    words, found = [f" {word}" for word in WORDS], []
    answers = [slow.ids(word)[0] for word in words]
    for first, second in pairwise(words):
        prompts = [f"The{word} sat" for word in (first, second)]
        gains = (slow.logprobs(slow.ids(prompts[0])) - slow.logprobs(slow.ids(prompts[1])))[-1, answers]
        found.append((*prompts, words[gains.argmax()], words[gains.argmin()]))
    return [*found, ("The cat sat", "The cat sat on", " two", " six")]


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    return twinlens.load(model=str(tiny_folder()), store=tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def result(session, pairs):
    return session.circuit(pairs, steps=2, name="mine")


def half(result, pairs, chooses):
    return [pairs[int(task)] for task in result.view("circuit_pairs").filter(chooses=chooses)["task"]]


def test_edges_are_estimated_and_measured_on_the_pairs_that_choose(result, pairs, slow):
    choosing, rows = half(result, pairs, True), result.rows
    assert result.view("circuits")["n_choosing", "n_held_out", "n_left_out"].row(0) == (6, 6, 1)
    by_pair = [slow.estimates(pair, 2) for pair in choosing]
    expected = [np.mean([each[edge] for each in by_pair]) for edge in rows["writer", "reader"].rows()]
    assert rows["estimate"].to_list() == pytest.approx(expected, abs=1e-4) and len(rows) == len(slow.edges)
    assert rows["estimate"].abs().is_sorted(descending=True) and rows["effect"].count() == 100
    for row in rows[[0, 57]].to_dicts():
        edge = row["writer"], row["reader"]
        effects = [
            slow.cut_score(pair, [edge]) - slow.score(slow.ids(pair[0]), *pair[2:]) for pair in choosing
        ]
        assert row["effect"] == pytest.approx(np.mean(effects), abs=1e-4)
        assert row["ci_low"] < row["effect"] < row["ci_high"]


def test_the_curve_and_the_claim_are_of_the_held_out_pairs(result, pairs, slow):
    k, [claim] = result.view("circuits")["k"].item(), result.claims.to_dicts()
    cut, held_out = result.rows[k:]["writer", "reader"].rows(), half(result, pairs, False)
    kept = np.mean([slow.cut_score(pair, cut) for pair in held_out])
    ours, theirs = (np.mean([slow.score(slow.ids(pair[n]), *pair[2:]) for pair in held_out]) for n in (0, 1))
    [point] = result.summary.filter(kind="found", k=k).to_dicts()
    assert point["faithfulness"] == pytest.approx((kept - theirs) / (ours - theirs), abs=1e-4)
    assert claim["mean_effect"] == pytest.approx(kept - theirs, abs=1e-4)
    assert (claim["source"], claim["n_tasks"], claim["grade"], claim["verdict"]) == (
        "circuit",
        6,
        "robust",
        "supports",
    )
    assert f"keeping the top {k} edges while cutting all others" in str(result)
    assert result.summary["kind"].value_counts()["count"].n_unique() == 1


def test_a_test_that_keeps_the_found_edges_repeats_the_claim(session, result, pairs):
    edges = result.rows.head(result.view("circuits")["k"].item())["writer", "reader"].rows()
    tested = session.test(half(result, pairs, False), edges=edges, keep=True, controls=19)
    columns, order = ("condition", "control_index", "effect"), ("prompt", "condition", "control_index")
    found = tested.rows.sort(order).select(columns)
    expected = (
        result.view("claim_effects").join(result.view("claim_tasks"), on="task").sort(order).select(columns)
    )
    assert_frame_equal(found, expected, abs_tol=1e-4)
    assert tested.claims["grade"].item() == "robust" and "random circuits" in str(tested)


def test_it_saves_as_json_and_svg(result, tmp_path):
    for name in ("c.json", "c.svg"):
        result.save(tmp_path / name)
    saved = json.loads((tmp_path / "c.json").read_text())
    kept = [(edge["writer"], edge["reader"]) for edge in saved["edges"] if edge["in_circuit"]]
    assert kept == result.rows.head(saved["k"])["writer", "reader"].rows()
    assert {"name": "logits", "layer": None} in saved["nodes"]
    assert ">logits<" in (tmp_path / "c.svg").read_text() and "<img" in result._repr_html_()
    with pytest.raises(TwinLensError, match="names no format"):
        result.save(tmp_path / "c.txt")


def test_a_function_finds_what_the_same_built_in_metric_does(session, result, pairs, slow):
    def difference(logits, clean, task):
        return logits[:, slow.ids(task["target"])[0]] - logits[:, slow.ids(task["foil"])[0]]

    found = session.circuit(pairs, steps=2, metric=difference, controls=0)
    columns = ("writer", "reader", "estimate", "effect")
    assert_frame_equal(
        found.rows.head(30).select(columns), result.rows.head(30).select(columns), abs_tol=1e-4
    )
    assert "units of difference" in str(found)


def test_a_divergence_needs_no_target(session, pairs):
    found = session.circuit([pair[:2] for pair in pairs[:4]], metric="kl", steps=2, controls=0)
    [row] = found.view("circuits").to_dicts()
    assert row["score"] == pytest.approx(0, abs=1e-5) and row["counterfactual_score"] < -0.01
    assert (found.rows["effect"].drop_nulls() <= 0).all() and found.rows["estimate"][0] < 0


@pytest.mark.parametrize(
    ("whole", "shares", "expected"),
    [
        (2.0, (0.5, 0.8, 0.9), (True, 20, 0.8)),
        (2.0, (0.5, 0.7, 0.6), (True, None, 0.7)),
        (0.01, (0.9, 0.9, 0.9), (False, None, None)),
    ],
)
def test_the_size_is_the_smallest_faithful_one_on_the_pairs_that_choose(whole, shares, expected):
    pairs = pl.DataFrame({"task": ["a", "b"], "counts_as": ["a", "b"], "chooses": [True, False]})
    rows = [
        {
            "task": task,
            "kind": "found",
            "k": k,
            "whole": whole,
            "recovered": whole * (share if task == "a" else 1),
        }
        for task in "ab"
        for k, share in zip((10, 20, 30), shares, strict=True)
    ]
    assert choose_size(pairs, pl.DataFrame(rows), "logprob", 0) == expected


def test_prompts_that_are_not_told_apart_get_no_claim_and_a_warning(session, pairs):
    found = session.circuit(pairs[:2], steps=1, metric=lambda logits, clean, task: 0 * logits[:, 0])
    assert (
        found.claims.is_empty()
        and str(found).startswith("Warning: The model does not tell")
        and found.chart()
    )


def test_random_circuits_match_the_layers_of_the_writers_and_never_repeat(tiny_model):
    context = SimpleNamespace(lm=tiny_model(), study=SimpleNamespace(seed=0))
    graph = Edges(context, ()).graph

    def layers(mask):
        writers = (graph.named(number)[0] for number in mask.nonzero()[:, 0].tolist())
        return Counter(name.removeprefix("mlp").partition(".")[0] for name in writers)

    subject = Edges(context, tuple(range(0, graph.n_edges, 9)), keep=True)
    drawn = subject.random_circuits(5)
    assert all(layers(mask) == layers(subject.mask) for mask in drawn)
    assert drawn[:2].equal(subject.random_circuits(2))
    # The last layer's four heads reach its MLP and the logits, and its MLP reaches the logits.
    last = Edges(context, (graph.number("3.1", "logits"),), keep=True)
    every = last.random_circuits(19)
    assert len(every.unique(dim=0)) == len(every) == n_other_circuits(graph, last.mask, 19) == 8
    assert not (every & last.mask).any()


@pytest.mark.parametrize(("positions", "at"), [("all", None), ("last", [-1])])
def test_a_cut_is_path_patching(session, pairs, slow, positions, at):
    edges = [("0.1", "1.2.v"), ("1.3", "mlp2"), ("mlp1", "logits")]
    rows = session.test(pairs[:2], edges=edges, positions=positions, controls=0).rows.filter(condition="edit")
    assert rows["score"].to_list() == pytest.approx(
        [slow.cut_score(pair, edges, at) for pair in pairs[:2]], abs=1e-4
    )


def test_a_cuts_controls_add_its_lengths_to_the_same_reader(session, pairs, slow):
    edge, pair = ("mlp0", "2.1.q"), pairs[0]
    tested = session.test([pair], edges=[edge], controls=2, stop_early=False)
    graph = Edges(session._latest.context, ()).graph
    seed = stable_seed(
        session._latest.prepared.study.seed,
        "test",
        "isotropic",
        ("edges", stable_hash((graph.number(*edge),))),
    )
    direction = torch.nn.functional.normalize(gaussians(seed, 2, D_MODEL))[1]
    ids, other, [target], [foil] = map(slow.ids, pair)
    lengths = (slow.written(tuple(other))["mlp0"] - slow.written(tuple(ids))["mlp0"]).norm(
        dim=-1, keepdim=True
    )
    logprobs = slow.run(ids, lambda *ends: ends[2] + lengths * direction if ends[:2] == edge else ends[2])[0][
        -1
    ]
    [control] = tested.rows.filter(null_kind="isotropic", control_index=1).to_dicts()
    assert control["score"] == pytest.approx(float(logprobs[target] - logprobs[foil]), abs=1e-4)
    assert control["norm"] == pytest.approx(float(lengths.norm()), rel=1e-4) and abs(control["effect"]) > 1e-3
    assert "covariance" in tested.rows[
        "null_kind"
    ] and "Cutting edge mlp0 → 2.1.q at every token changes" in str(tested)


@pytest.mark.parametrize(
    "settings", [{"positions": [0]}, {"positions": [0], "keep": True}, {"positions": "last"}]
)
def test_a_cut_where_the_writer_does_not_differ_is_untested(session, pairs, settings):
    [claim] = session.test(pairs[:2], edges=[("embed", "mlp1")], **settings).claims.to_dicts()
    assert (claim["grade"], claim["n_active"]) == ("untested", 0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"edges": [("2.1", "1.0.q")]}, "no edge from 2.1 to 1.0.q"),
        ({"edges": [("2.4", "logits")]}, "no writer '2.4'.*0.0 to 3.3"),
        ({"edges": [("embed", "2.1")]}, "no reader '2.1'.*0.0.q"),
        ({"edges": [(1.1, "logits")]}, "as texts"),
        ({"edges": [("embed", "logits")] * 2}, "only once"),
        ({"edges": [("embed", "logits")], "mode": "ablate"}, "delete mode"),
        ({"edges": [("embed", "logits")], "positions": "peak"}, "no peak"),
        ({"edges": [("embed", "logits")], "tasks": [("The cat", " sat")]}, "has no counterfactual"),
    ],
)
def test_a_bad_test_of_edges_is_refused(session, pairs, settings, said):
    with pytest.raises(TwinLensError, match=said):
        session.test(**{"tasks": pairs} | settings)


def test_a_bad_circuit_is_refused(session, pairs):
    mirrored = [pairs[0], (pairs[0][1], pairs[0][0], pairs[0][3], pairs[0][2]), pairs[-1]]
    with pytest.raises(TwinLensError, match=r"unequal token counts.*mirror image count as one"):
        session.circuit(mirrored)
    with pytest.raises(TwinLensError, match="kl needs steps of 2"):
        session.circuit(pairs, metric="kl", steps=1)


def test_a_study_in_smaller_units_gives_the_sessions_rows(
    result, pairs, tiny_folder, tmp_path, monkeypatch, cli
):
    monkeypatch.setattr("compute.experiments.circuits.stages._PAIRS_ESTIMATED_TOGETHER", 4)
    section = {"name": "mine", "tasks": "pairs.csv", "steps": 2}
    study = write_pair_study(tmp_path, tiny_folder(), pairs, sae=None, circuit=[section])
    study.write_text(
        "".join(line for line in study.read_text().splitlines(True) if not line.startswith("pairs"))
    )
    assert "343 edges are ranked on 6 pairs" in cli("check", study)[1]
    results = twinlens.run(study, tmp_path / "store")
    assert len(results.view("circuit_estimates")) == 2
    found = results.sql("SELECT * EXCLUDE (run, unit) FROM circuit_curve ORDER BY kind, k")
    assert_frame_equal(found, result.summary.drop("run", "unit"), abs_tol=1e-4)
