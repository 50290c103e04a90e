import json

import polars as pl
import pytest
import torch
from scipy import stats

import twinlens
from compute.running.live.worker import Worker
from store.errors import TwinLensError
from store.experiments.lens.sentences import near_answers
from store.experiments.swaps import sentences as words
from store.jobs.queue import Queue
from store.jobs.request import request
from store.query.reader import Reader
from tests.hypotheses import by_hooks
from tests.interventions import (
    FIELDS,
    PLANTED_SWAPS,
    SWAPS,
    plant_two_hops,
    random_matrices,
    write_swap_study,
)
from tests.jobs import answered
from tests.studies import write_csv

BANDS = [[1, 1], [1, 2], [0, 2]]


def clamped(hooks, ids, pairs):
    """Block -> the change that sets the two coordinates to the clean pass's, exchanged."""

    def change_at(layer, pair):
        def coordinates(h):
            return torch.linalg.solve((pair @ pair.T).double(), (pair @ h.T).double()).T.float()

        clean = coordinates(hooks.value(ids, "resid", layer)[1:])

        def change(value):
            value = value.clone()
            value[1 : len(ids)] += (clean[:, [1, 0]] - coordinates(value[1 : len(ids)])) @ pair
            return value

        return change

    return {("resid", layer): change_at(layer, pair) for layer, pair in pairs.items()}


def pair_of(hooks, row, layer, matrices):
    def direction(word):
        own = hooks.model.get_output_embeddings().weight.detach()[hooks.ids(" " + word)[0]]
        return own if row["lens"] == "logit" else own @ matrices[layer]

    second = row["other_word"] if row["condition"] == "other_word" else row["swap_to"]
    pair = torch.stack([direction(row["intermediate"]), direction(second)])
    if row["condition"] == "answer_free":
        basis = torch.linalg.qr(torch.stack([direction(row["answer"]), direction(row["swap_answer"])]).T).Q
        pair = pair - pair @ basis @ basis.T
    return pair


@pytest.fixture(scope="module")
def given(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swaps")
    return twinlens.load(
        write_swap_study(folder, tiny_folder(), {}), store=folder / "store"
    ), folder / "store"


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2", "gpt_neox", "qwen3_5_text"])
def test_effects_are_those_of_plain_hooks_over_even_and_odd_bands(tiny_folder, tmp_path, architecture):
    hooks, matrices = by_hooks(tiny_folder(architecture)), random_matrices()
    listed = [{"name": str(band), "layers": band} for band in BANDS]
    results = twinlens.run(
        write_swap_study(tmp_path, tiny_folder(architecture), *listed), tmp_path / "store", only="swaps"
    )
    rows = results.sql("FROM swap_effects JOIN (SELECT * EXCLUDE (lens) FROM swap_items) USING (swap, item)")
    assert len(rows) == len(BANDS) * len(SWAPS) * 4
    for row in rows.to_dicts():
        ids, answers = hooks.ids(row["prompt"].rstrip()), (" " + row["swap_answer"], " " + row["answer"])
        band = range(row["first_layer"], row["last_layer"] + 1)
        changes = clamped(hooks, ids, {layer: pair_of(hooks, row, layer, matrices) for layer in band})
        expected = hooks.score(ids, *answers, changes) - hooks.score(ids, *answers)
        assert row["effect"] == pytest.approx(expected, abs=1e-4)
    assert rows["effect"].abs().median() > 0.01
    claimed = results.sql(
        """SELECT name AS swap, task AS item, effect AS claimed, control_index
           FROM claim_effects JOIN claim_settings USING (claim) WHERE condition <> 'reference'"""
    ).join(rows.filter(condition="answer_free"), on=["swap", "item"])
    edits, first_controls = claimed.filter(pl.col("control_index").is_null()), claimed.filter(control_index=0)
    assert len(edits) == len(first_controls) == len(BANDS) * len(SWAPS)
    assert edits["claimed"].to_list() == pytest.approx(edits["effect"].to_list(), abs=1e-4)
    for row in first_controls.to_dicts():  # another word, with the same answers projected out
        ids, answers = hooks.ids(row["prompt"].rstrip()), (" " + row["swap_answer"], " " + row["answer"])
        band, control = range(row["first_layer"], row["last_layer"] + 1), row | {"swap_to": row["other_word"]}
        changes = clamped(hooks, ids, {layer: pair_of(hooks, control, layer, matrices) for layer in band})
        assert row["claimed"] == pytest.approx(
            hooks.score(ids, *answers, changes) - hooks.score(ids, *answers), abs=1e-4
        )


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_hops")
    model, lens = plant_two_hops(folder / "model")
    wrong = ("The cat plus", "three", "Katze", "four", "Garten")
    listed = [{"name": str(band), "layers": band, "sweep": len(band) == band[1]} for band in BANDS]
    study = write_swap_study(folder, model, *listed, items=[*PLANTED_SWAPS, wrong], matrices=lens)
    return twinlens.run(study, folder / "store"), Reader(folder / "store", "tiny")


def test_in_a_two_hop_model_the_swap_flips_the_answer_and_another_word_does_not(planted):
    results, reader = planted
    found = results.sql(
        "SELECT DISTINCT lens, condition, flipped, echoed FROM swap_effects WHERE correct ORDER BY ALL"
    )
    assert found.rows() == [
        ("given", "answer_free", True, False),
        ("given", "other_word", False, False),
        ("given", "swap", True, False),
        ("logit", "swap", False, False),
    ]
    assert results.sql("SELECT DISTINCT item FROM swap_effects WHERE NOT correct").item() == "12"
    for sentence in words.sentences(reader):
        assert "follows in 12 of the 12 items that the model answers" in sentence
        assert "13 items in all" in sentence


def test_rates_have_exact_intervals_and_sign_tests(planted):
    rates = planted[0].view("swap_rates").filter(~pl.col("exploratory"), swap="[1, 2]", lens="given")
    own, other = (rates.filter(condition=name).row(0, named=True) for name in ("swap", "other_word"))
    assert (own["ci_low"], own["ci_high"]) == pytest.approx((stats.beta.ppf(0.025, 12, 1), 1))
    assert (other["wins"], other["losses"], other["p_value"]) == (12, 0, pytest.approx(2 / 2**12))
    assert own["p_value"] is None


def test_a_sweep_is_kept_apart_and_repeats_the_band_that_it_contains(planted):
    results, _ = planted
    bands = results.sql(
        "SELECT DISTINCT first_layer, last_layer FROM swap_rates WHERE exploratory ORDER BY ALL"
    )
    assert bands.rows() == [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)]
    sql = """SELECT count(*), max(abs(a.effect - b.effect)) FROM swap_effects a JOIN swap_sweep b
             USING (swap, item, lens, condition) WHERE swap = '[1, 2]' AND first_layer = 1 AND last_layer = 2"""
    assert results.sql(sql).row(0) == (52, pytest.approx(0, abs=1e-5))


def test_an_items_cosine_shows_a_word_that_lies_along_its_answer(tmp_path):
    """This lens reads each bridge along its answer's own axis."""
    model, lens = plant_two_hops(tmp_path / "model")
    direct = torch.eye(len(lens[0]))
    direct[range(8, 12), range(12, 16)] = 100
    matrices = {0: direct, 1: direct, 2: direct}
    session = twinlens.load(
        write_swap_study(tmp_path, model, {}, matrices=matrices), store=tmp_path / "store"
    )
    cosines = session.swap(PLANTED_SWAPS).view("swap_items")["swap_cosine"]
    assert cosines.to_list() == pytest.approx([100 / (1 + 100**2) ** 0.5] * 12)


def test_the_planted_swap_beats_every_other_word(planted):
    for claim in planted[0].sql("FROM claim_grades").to_dicts():
        assert claim["p_value"] == pytest.approx(1 / (1 + claim["n_controls"])) and claim["n_controls"] > 5
        assert claim["mean_effect"] > 1 and claim["n_tasks"] == 4  # items with one prompt count as one


def test_a_word_of_several_tokens_is_counted_and_loses_no_other_item(given):
    session, _ = given
    result = session.swap(
        [*SWAPS, ("The cat sat", "Zebra", "mat", "dog", "park"), ("The cat", "cat", "1", "cat", "2")]
    )
    assert result.rows["effect"].equals(session.swap(SWAPS).rows["effect"])
    assert "items leaves out 2 items, such as 3: ' Zebra' is" in str(result)
    assert "no item counts towards a rate" in str(result)
    assert result.chart().to_dict()
    with pytest.raises(TwinLensError, match=r"No item can be swapped.*single tokens"):
        session.swap([("The cat sat", "Zebra", "mat", "dog", "park")])


def test_an_answer_is_right_or_flipped_only_if_the_greedy_text_gives_all_of_it(tmp_path):
    model, lens = plant_two_hops(tmp_path / "model")
    session = twinlens.load(write_swap_study(tmp_path, model, {}, matrices=lens), store=tmp_path / "store")
    hooks, (prompt, intermediate, answer, swap_to, swap_answer) = by_hooks(model), PLANTED_SWAPS[0]

    def second_token(first):
        return hooks.tokenizer.decode([int(hooks.logprobs(hooks.ids(f"{prompt} {first}"))[-1].argmax())])

    whole = answer + second_token(answer)
    assert hooks.ids(f" {whole}")[0] == hooks.ids(f" {answer}")[0] and second_token(answer) != " Paris"
    items = [
        (prompt, intermediate, *words)
        for words in (
            (answer, swap_to, swap_answer),
            (f"{answer} Paris", swap_to, f"{swap_answer} Paris"),
            (whole, swap_to, swap_answer),
        )
    ]
    rows = session.swap(items, layers=[1, 2]).rows.filter(lens="given", condition="swap")
    assert rows["correct", "flipped"].rows() == [(True, True), (False, False), (True, True)]


def test_a_word_that_is_its_own_answer_leaves_nothing_free_of_it(given):
    rows = given[0].swap([("The cat sat", "cat", "cat", "dog", "dog")]).rows
    assert rows.filter(condition="answer_free")["effect"].item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"layers": [1, 3]}, "The band 1 to 3 reaches outside the lens given, which has the layers 0 to 2"),
        ({"layers": [-1, 10**12]}, "outside the lens given"),
        ({"layers": [2, 1]}, "first layer comes before its last"),
        ({"layers": [0, 1, 2]}, "give the band's first and last layer"),
        ({"lens": "other"}, "Choose from 'given', 'chained', 'logit'"),
    ],
)
def test_a_band_or_lens_that_is_not_there_is_refused(given, asked, message):
    with pytest.raises(TwinLensError, match=message):
        given[0].swap(SWAPS, **asked)


def test_the_upstream_shape_a_table_and_a_list_are_one_set(given, tmp_path):
    session, _ = given
    items = [dict(zip(FIELDS, item, strict=True)) | {"category": "x"} for item in SWAPS]
    (tmp_path / "a.json").write_text(json.dumps({"description": "x", "items": items}))
    spaced = [(prompt.strip(), *(" " + word for word in rest)) for prompt, *rest in SWAPS]
    write_csv(
        tmp_path / "b.csv", ["Prompt", "Intermediate", "Answer", "Swap To", "swapAnswer"], [*spaced, SWAPS[0]]
    )
    expected = session.swap(SWAPS).rows["effect"]
    for each in (tmp_path / "a.json", tmp_path / "b.csv", {"items": items}, pl.DataFrame(items)):
        assert session.swap(each).rows["effect"].equals(expected)


def test_a_live_swap_reads_the_grid_before_and_after(given, tiny_folder):
    _, store = given
    hooks, matrices, prompt = by_hooks(tiny_folder()), random_matrices(), "The cat sat on the"
    asked = request(
        "lens_swap", prompt=prompt, lens="given", token_id=hooks.ids(" cat")[0], swap_to="dog", layers=[0, 1]
    )
    job = answered(Worker(store), Queue(store).submit("tiny", asked))
    assert job.error is None
    grid = Reader(store, "tiny", job.id).query("FROM lens_grid WHERE lens = 'given' AND position = 4")
    row = {"lens": "given", "condition": "swap", "intermediate": "cat", "swap_to": "dog"}
    changes = clamped(
        hooks, hooks.ids(prompt), {layer: pair_of(hooks, row, layer, matrices) for layer in (0, 1)}
    )
    for variant, own in (("as_given", {}), ("swapped", changes)):
        top = hooks.logprobs(hooks.ids(prompt), own)[-1].exp().topk(8)
        ids, probs = grid.filter(variant=variant, layer=3)["top_ids", "top_probs"].row(0)
        assert (ids, probs) == (top.indices.tolist(), pytest.approx(top.values.tolist(), abs=1e-5))
    first = grid.filter(layer=0)["top_probs"].to_list()
    assert first[0] != pytest.approx(first[1], abs=1e-4)  # a block is read after it is written to


def test_each_lens_edit_has_its_cosine_with_the_answer(both_store, tiny_folder):
    hooks, reader = by_hooks(tiny_folder()), Reader(both_store, "tiny")
    head = hooks.model.lm_head.weight.detach()
    matrices = torch.load(next(both_store.glob("weights/*/lens-*.pt")))["J"]
    rows = reader.records(
        """SELECT label, layers[1] AS layer, target, cosine FROM claim_settings JOIN claim_tasks USING (claim)
           LEFT JOIN lens_overlaps ON edit_id = claim WHERE source = 'lens'"""
    )
    assert rows
    for row in rows:
        [word], target = hooks.ids(row["label"].removeprefix("own:")), hooks.ids(row["target"])
        answer = next(token for token in target if hooks.tokenizer.decode([token]).strip())
        own, other = head[[word, answer]] @ matrices[row["layer"]].float()
        assert row["cosine"] == pytest.approx(float(torch.cosine_similarity(own, other, dim=0)), abs=1e-4)


def test_a_live_edit_of_the_answers_own_direction_is_warned_of(given, tiny_folder):
    _, store = given
    [token] = by_hooks(tiny_folder()).ids(" mat")
    for target, warned in ((" mat", True), (" park", False)):
        asked = request(
            "lens_edit", prompt="The cat sat", targets=[target], lens="given", layer=1, token_id=token
        )
        job = answered(Worker(store), Queue(store).submit("tiny", asked))
        assert bool(near_answers(Reader(store, "tiny", job.id))) is warned
