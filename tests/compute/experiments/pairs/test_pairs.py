"""Patches equal plain hooks, and a planted circuit is found."""

import json
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from polars.testing import assert_frame_equal

import twinlens
from compute.experiments.pairs import differences
from compute.experiments.pairs.summary import shares
from store.experiments.pairs import sentences as words
from tests.hypotheses import HEADS, PAIRS, by_hooks, topk_codes, write_pair_study
from tests.marks import quick_for_llama
from tests.studies import write_csv
from tests.tiny import D_MODEL, FAST, save_model, tokenizer


def lined_up(oracle, row, patch):
    """The ids that are run, and those of the source."""
    both = oracle.ids(row["prompt"]), oracle.ids(row["counterfactual"])
    return both if patch == "break" else both[::-1]


@pytest.mark.parametrize("architecture", quick_for_llama([*FAST, "longrope"]))
@pytest.mark.parametrize("patch", ["break", "restore"])
def test_every_sites_patch_equals_hooks(tiny_folder, tmp_path, architecture, patch):
    session, oracle = (
        twinlens.load(model=tiny_folder(architecture), store=tmp_path),
        by_hooks(tiny_folder(architecture)),
    )
    tasks = [
        ("The cat sat on the", "The dog sat on the", " mat and", " park"),
        (" one plus two equals", " ten plus six equals", " four", " three"),
    ]
    tasks = tasks if patch == "break" else [task[:3] for task in tasks]
    rows = session.patch(tasks, sites=["resid", "attn", "mlp", "head"], patch=patch, layers=[1]).rows
    attending = 2 if architecture == "qwen3_5_text" else 4
    assert dict(rows["site"].value_counts().rows()) == {
        "resid": 32,
        "attn": 32,
        "mlp": 32,
        "head": 2 * attending * HEADS,
    }
    for row in rows.to_dicts():
        (run, source), place = lined_up(oracle, row, patch), (row["site"], row["layer"])
        positions = list(range(len(run))) if row["site"] == "head" else [row["position"]]
        values = oracle.value(source, *place)[positions]
        size = values.shape[-1] // HEADS
        own = torch.tensor([row["head"] in (None, column // size) for column in range(values.shape[-1])])
        deltas = {place: partial(lambda values, own, h: (values - h) * own, values, own)}
        assert row["effect"] == pytest.approx(
            oracle.effect(run, row["target"], row["foil"], positions, deltas), abs=1e-4
        )
    assert rows.group_by("site").agg(pl.col("effect").abs().max())["effect"].min() > 0.01


@pytest.fixture(scope="module")
def traced(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differences, "STEPS", 32)
        return twinlens.run(write_pair_study(folder, tiny_folder()), folder / "store"), folder


def residuals(oracle, row, layer):
    return (oracle.value(oracle.ids(row[name]), "resid", layer) for name in ("prompt", "counterfactual"))


def test_a_pair_stays_with_its_mirror_and_unequal_ones_are_counted(traced, tiny_folder):
    results, oracle = traced[0], by_hooks(tiny_folder())
    pairs = results.view("patch_pairs")
    assert pairs.filter(pl.col("left_out").is_not_null())["left_out"].to_list() == ["unequal token counts"]
    half = {
        (row["prompt"], row["counterfactual"]): row["chooses"]
        for row in pairs.drop_nulls("chooses").to_dicts()
    }
    assert all(half[a, b] == half[b, a] for a, b in half) and sum(half.values()) == len(half) / 2 == 6
    for row in pairs.drop_nulls("chooses").to_dicts():
        both = [
            oracle.score(oracle.ids(row[n]), row["target"], row["foil"]) for n in ("prompt", "counterfactual")
        ]
        assert [row["score"], row["counterfactual_score"], row["whole_effect"]] == pytest.approx(
            [*both, both[1] - both[0]], abs=1e-4
        )
    [whole] = results.view("patch_sets").to_dicts()
    assert (whole["n_pairs"], whole["n_left_out"], whole["n_wrong"]) == (12, 1, (pairs["score"] < 0).sum())


def test_attributions_are_integrated_gradients_and_sum_to_the_exact_effect(traced, tiny_folder):
    (results, folder), oracle = traced, by_hooks(tiny_folder())
    decoder, expected = torch.load(folder / "sae/layer0.sae.pt")["W_enc"], 0
    choosing = results.view("patch_pairs").filter("chooses").to_dicts()
    for row in choosing:
        h, other = residuals(oracle, row, 0)
        line = torch.stack([h + (step + 0.5) / 32 * (other - h) for step in range(32)]).requires_grad_()
        with oracle.blocks[0].register_forward_hook(lambda *_, line=line: line):
            logits = oracle.model(torch.tensor([oracle.ids(row["prompt"])] * 32)).logits[:, -1]
        (target,), (foil,) = oracle.ids(row["target"]), oracle.ids(row["foil"])
        gradient = torch.autograd.grad((logits[:, target] - logits[:, foil]).sum(), line)[0].mean(0)
        expected += ((topk_codes(decoder, other) - topk_codes(decoder, h)) * (gradient @ decoder.T))[1:].sum(
            0
        )
    found = results.view("patch_attributions").filter(layer=0).drop_nulls("feature").sort("rank")
    assert found["attribution"].to_list() == pytest.approx(
        (expected[found["feature"]] / len(choosing)).tolist(), abs=1e-4
    )
    assert set(found["feature"]) == set(expected.nonzero()[:, 0].tolist()) and found[
        "attribution"
    ].abs().is_sorted(descending=True)
    blocks = results.view("patch_blocks")
    assert blocks["attributed"].to_list() == pytest.approx(blocks["exact"].to_list(), abs=2e-3)
    assert blocks["ceiling"].to_list() == pytest.approx([1, 1], abs=1e-3)


def test_each_curve_is_exact_patches_on_the_other_half(traced, tiny_folder):
    (results, folder), oracle = traced, by_hooks(tiny_folder())
    decoder, pairs = torch.load(folder / "sae/layer2.sae.pt")["W_enc"], results.view("patch_pairs")
    first = torch.cat(
        [torch.sub(*residuals(oracle, row, 2))[1:] for row in pairs.filter("chooses").to_dicts()]
    )
    bases = {"coordinate": torch.eye(D_MODEL), "principal": torch.linalg.svd(first).Vh}
    held_out = pairs.filter(~pl.col("chooses"))
    curve = results.view("patch_curve").filter(pl.col("k").is_in([1, 4]), layer=2)
    assert len(curve) == 8
    for point in curve.to_dicts():
        effects, members = [], point["members"]
        for row in held_out.to_dicts():
            h, other = residuals(oracle, row, 2)
            if point["basis"] in bases:
                delta = (other - h) @ bases[point["basis"]][members].T @ bases[point["basis"]][members]
            else:
                delta = (topk_codes(decoder, other) - topk_codes(decoder, h))[:, members] @ decoder[members]
            deltas = {("resid", 2): lambda _, delta=delta: delta[1:]}
            effects.append(
                oracle.effect(
                    oracle.ids(row["prompt"]), row["target"], row["foil"], list(range(1, len(h))), deltas
                )
            )
        assert point["share"] == pytest.approx(sum(effects) / held_out["whole_effect"].sum(), abs=2e-3)


def test_an_edge_is_the_later_features_measured_move(traced, tiny_folder):
    (results, folder), oracle = traced, by_hooks(tiny_folder())
    early, late = (torch.load(folder / f"sae/layer{layer}.sae.pt")["W_enc"] for layer in (0, 2))
    edges = results.view("patch_edges").to_dicts()
    assert len(edges) > 4
    for edge in edges[:4]:
        moved, between, i, j = [], [], edge["from_feature"], edge["to_feature"]
        for row in results.view("patch_pairs").filter(~pl.col("chooses")).to_dicts():
            before, after = (topk_codes(early, h)[:, i, None] for h in residuals(oracle, row, 0))
            with oracle.hook("resid", 0, partial(torch.add, (after - before) * early[i])):
                patched = oracle.value(oracle.ids(row["prompt"]), "resid", 2)
            own, other, now = (topk_codes(late, h)[1:, j] for h in (*residuals(oracle, row, 2), patched))
            moved, between = [*moved, *(now - own)], [*between, *(other - own)]
        assert edge["share"] == pytest.approx(np.dot(moved, between) / np.dot(between, between), abs=1e-3)


def test_the_map_sums_each_group_of_tokens_over_the_whole_effect(traced):
    results = traced[0]
    cells, whole = (
        results.view("patch_map").filter(layer=1),
        results.view("patch_pairs")["whole_effect"].sum(),
    )
    groups = {"differing": [1], "between": [2, 3], "last": [4]}
    found = dict(results.view("patch_shares").filter(layer=1)["tokens", "share"].rows())
    expected = {
        name: cells.filter(pl.col("position").is_in(at))["effect"].sum() / whole
        for name, at in groups.items()
    }
    assert found == pytest.approx(expected)


def test_a_mirror_image_does_not_narrow_an_interval():
    def interval(copies):
        pairs = pl.DataFrame({"mirror_group": list("abcd") * copies, "effect": [1.0, 0, 2, 0.5] * copies})
        pairs = pairs.with_columns(task=pl.int_range(pl.len()), whole_effect=2.0, key=0)
        [row] = shares(pairs.select("task", "key", "effect"), ["key"], pairs, 0)
        return row["share"], row["ci_low"], row["ci_high"]

    assert interval(2) == pytest.approx(interval(1)) and interval(1) == pytest.approx(
        (0.4375, 0.125, 0.8125), abs=0.07
    )


@pytest.mark.slow
def test_a_session_gives_the_batchs_rows_and_the_store_verifies(tiny_folder, tmp_path, cli):
    batch = twinlens.run(write_pair_study(tmp_path, tiny_folder()), tmp_path / "store")
    result = twinlens.load("tiny", tmp_path / "store").patch(PAIRS, name="mine")
    frames = {
        "map": result.rows,
        "curve": result.summary,
        "attributions": result.view("patch_attributions"),
        "edges": result.view("patch_edges"),
    }
    for name, frame in frames.items():
        found, expected = (
            f.drop("unit").sort(pl.selectors.integer() | pl.selectors.string())
            for f in (frame, batch.view(f"patch_{name}"))
        )
        assert len(found)
        assert_frame_equal(found, expected, abs_tol=1e-4)
    assert "data:image/svg+xml" in result._repr_html_() and "On 12 pairs" in str(result)
    assert cli("verify", "--store", tmp_path / "store")[0] == 0


def test_without_a_dictionary_there_are_the_map_and_two_rivals(tiny_folder, tmp_path):
    result = twinlens.load(model=tiny_folder(), store=tmp_path).patch(PAIRS, sites=["mlp", "head"])
    assert set(result.summary["basis"]) == {"coordinate", "principal"} and set(result.summary["layer"]) == {
        0,
        1,
        2,
        3,
    }
    assert (
        result.view("patch_attributions").is_empty()
        and result.view("patch_edges").is_empty()
        and "svg" in result._repr_html_()
    )
    assert result.summary.filter(basis="coordinate", k=D_MODEL)["share"].to_list() == pytest.approx(
        [1] * 4, abs=1e-3
    )


def plant_two_steps(folder):
    """` cat` has axis 0 where ` dog` has axis 1. Block 1 copies axis 0 into axis 3, which the head reads."""
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model(folder, num_key_value_heads=4))
    for name, parameter in model.model.named_parameters():
        if "embed" not in name:
            parameter.data.fill_("norm" in name)
    embedding, head, attention = (
        model.model.embed_tokens.weight.data,
        model.lm_head.weight.data,
        model.model.layers[1].self_attn,
    )
    (cat,), (dog,), (four,), (six,) = map(tokenizer().encode, (" cat", " dog", " four", " six"))
    embedding *= 40
    embedding[:, :4] = head[:, :4] = 0
    embedding[dog], head[six] = embedding[cat], head[four]
    embedding[cat, 0] = embedding[dog, 1] = 3
    attention.v_proj.weight.data[0, 0], attention.o_proj.weight.data[3, 0], head[four, 3] = 1, 10, 10
    model.save_pretrained(folder)
    return folder


def test_a_planted_circuit_of_two_steps_is_found_with_no_other_edge(tmp_path):
    fillers = [
        "one",
        "two",
        "three",
        "five",
        "seven",
        "eight",
        "nine",
        "ten",
        "eleven",
        "twelve",
        "minus",
        "times",
    ]
    pairs = [(f"The cat plus {word}", f"The dog plus {word}", " four", " six") for word in fillers]
    study = write_pair_study(
        tmp_path, plant_two_steps(tmp_path / "model"), pairs, sae={"k": D_MODEL}, sites=["resid", "head"]
    )
    axes, zero = torch.eye(D_MODEL), torch.zeros(D_MODEL)
    for layer in (0, 2):
        torch.save(
            {"W_enc": axes, "W_dec": axes, "b_enc": zero, "b_dec": zero},
            tmp_path / f"sae/layer{layer}.sae.pt",
        )
    results = twinlens.run(study, tmp_path / "store")
    [edge] = results.sql(
        "SELECT from_layer, from_feature, to_layer, to_feature, share FROM patch_edges"
    ).rows()
    assert edge == pytest.approx((0, 0, 2, 3, 1), abs=0.01)
    carried = results.sql(
        "SELECT layer, coalesce(tokens, head::VARCHAR) FROM patch_shares WHERE abs(share) > 0.01 ORDER BY ALL"
    )
    assert carried.rows() == [(0, "differing"), (1, "0"), (1, "last"), (2, "last"), (3, "last")]
    assert results.sql("SELECT layer, feature, grade FROM patch_grades ORDER BY ALL").rows() == [
        (0, 0, "robust"),
        (2, 3, "robust"),
    ]
    # The dictionary is the axes, so coordinates are just as good, and the sentence must say so.
    assert "do about as well or better" in words.sentences(results._reader)[0]


def test_check_lines_the_tokens_up_and_warns(tiny_folder, tmp_path, cli, caplog):
    code, out, _ = cli("check", write_pair_study(tmp_path, tiny_folder()))
    cat, dog = (tokenizer().encode(word)[0] for word in (" cat", " dog"))
    assert (
        code == 0
        and f'[" cat"={cat} | " dog"={dog}] " sat"=' in out
        and "left out, unequal token counts" in out
    )
    blind = [("The one plus two", "The six plus two", "four", " six")]
    out = cli(
        "check",
        write_pair_study(tmp_path, plant_two_steps(tmp_path / "model"), [(*blind[0][:2], " four", " six")]),
    )[1]
    assert "does not tell the two prompts apart" in out
    cli("check", write_pair_study(tmp_path, tiny_folder(), blind))
    assert "has no leading space" in caplog.text


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ([(" cat sat on", " dog sat on", " four", " six")], "differ at the first token"),
        ([("The cat sat ", "The dog sat ", "four", "six")], "end in a space"),
        ([PAIRS[0], (*PAIRS[1][:2], *PAIRS[0][2:])], "Is each target its own prompt's answer?"),
    ],
)
def test_pairs_that_would_mislead_are_pointed_out(tiny_folder, tmp_path, tasks, words):
    said = str(twinlens.load(model=tiny_folder(), store=tmp_path).patch(tasks, layers=[1]))
    assert words in said and "no other pair can be held out" in said


def test_pair_files_are_read_as_people_have_them(tiny_folder, tmp_path):
    session, given = twinlens.load(model=tiny_folder(), store=tmp_path / "store"), PAIRS[:2]
    expected = session.patch(given, layers=[1]).rows["effect"].to_list()
    names = ("clean_prefix", "patch_prefix", "clean_answer", "patch_answer")
    (tmp_path / "a.json").write_text(
        "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in given)
    )
    columns = dict(zip(("prompt", "counterfactual", "target", "foil"), names, strict=True))
    with pytest.raises(twinlens.TwinLensError) as refusal:
        session.patch(tmp_path / "a.json")
    assert all(f'{field} = "{name}"' in str(refusal.value) for field, name in columns.items())
    write_csv(tmp_path / "b.csv", ["Prompt", "Counterfactual", "Target", "Counterfactual target"], given)
    for file, mapped in (("a.json", columns), ("b.csv", None)):
        assert session.patch(tmp_path / file, columns=mapped, layers=[1]).rows["effect"].to_list() == expected


@pytest.mark.parametrize(
    ("tasks", "settings", "words"),
    [
        ([PAIRS[-1]], {}, "unequal token counts .* no pair is left"),
        ([("The cat", "The cat", " sat")], {}, "the same tokens"),
        ([("The cat", "The dog", " sat", " sat")], {}, "the foil is the target"),
        ([("The cat", " sat")], {}, "prompt, counterfactual, target, foil"),
        (PAIRS, {"layers": [4]}, "out of range"),
        (PAIRS, {"sites": ["residual"]}, "'resid', 'attn', 'mlp' or 'head'"),
    ],
)
def test_bad_pairs_are_refused(tiny_folder, tmp_path, tasks, settings, words):
    with pytest.raises(twinlens.TwinLensError, match=words):
        twinlens.load(model=tiny_folder(), store=tmp_path).patch(tasks, **settings)
