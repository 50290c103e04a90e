"""A session's reads of the model's own continuation, and the lens words of vectors and features."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch

import twinlens
from store.errors import TwinLensError
from tests.compute.study.test_chat import with_template
from tests.hypotheses import write_test_study
from tests.interventions import random_matrices, write_lens
from tests.lens_studies import FIT, write_lens_study
from tests.studies import unit_names
from tests.tiny import D_MODEL, tokenizer

CHAINED = FIT | {"name": "chained", "method": "chained"}
TASKS = [("The cat sat on the", " mat"), ("one two three", " four")]


@pytest.fixture(scope="module")
def store(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    test = {"tasks": "tasks.csv", "layer": 2, "features": [5, 9], "controls": 1}
    study = write_lens_study(folder / "study", tiny_folder(), sae={}, concepts={}, readout=None, test=[test])
    twinlens.run(study, folder / "store", only="feature_words")
    return folder / "store"


@pytest.fixture(scope="module")
def session(store):
    return twinlens.load("tiny", store)


@pytest.mark.parametrize("chat", [False, True])
def test_the_very_ids_that_were_generated_are_read(tiny_folder, tiny_model, tmp_path, chat):
    lm, folder = tiny_model(), with_template(tiny_folder(), tmp_path / "model")
    session = twinlens.load(model=folder, chat=chat, store=tmp_path / "store")
    alone, grid = (session.read("The cat sat", generate=n).filter(layer=3) for n in (0, 12))
    prompt = alone["token_id"].to_list()
    expected = lm.hf.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    written = expected[0, len(prompt) :].tolist()
    if chat:  # here the text of the continuation has other tokens than those that wrote it
        assert list(lm.source.encode_target(lm.source.decode(written))) != written
    assert grid["token_id"].to_list() == prompt + written
    assert grid["generated"].to_list() == [False] * len(prompt) + [True] * len(written)
    assert grid["template"].to_list() == alone["template"].to_list() + [False] * len(written)
    assert alone["template"].any() == chat
    assert grid["top_ids"].to_list() == lm.hf(expected).logits[0].topk(8).indices.tolist()


def test_a_study_stores_the_words_of_its_selected_and_tested_features_as_a_session_finds_them(store, session):
    results = twinlens.open(store)
    wanted = {*results.sql("SELECT layer, feature FROM selected_features").rows(), (2, 5), (2, 9)}
    stored = results.sql("SELECT layer, feature, lens FROM feature_words").rows()
    assert len(wanted) > 2
    assert sorted(stored) == sorted((*each, lens) for each in wanted for lens in ("own", "logit"))
    decoder = torch.load(store.parent / "study/sae/layer2.sae.pt")["W_dec"][:, 5]
    [row] = results.sql("FROM feature_words WHERE (layer, feature, lens) = (2, 5, 'own')").to_dicts()
    for words in (session.words(5, 2), session.words(3 * decoder, 2, lens="own")):
        assert words.rows["token"].to_list() == row["tokens"]
        assert (words.share, words.random_share) == pytest.approx(
            (row["share"], row["random_share"]), abs=1e-5
        )
        np.testing.assert_allclose(words.inside + words.outside, decoder / decoder.norm(), atol=1e-5)
    assert session.words(5, 2, lens="logit").token_ids != row["token_ids"]


def test_random_vectors_are_told_from_a_word(session, tiny_model):
    vectors = np.random.default_rng(1).standard_normal((40, D_MODEL))
    found = [session.words(vector, 1, n_words=2) for vector in vectors]
    assert sum("within the range" in str(words) for words in found) >= 34
    assert np.median([words.share for words in found]) == pytest.approx(found[0].random_share, abs=0.04)
    word = session.words(tiny_model().head.weight[40], 1, lens="logit", n_words=2)
    assert word.token_ids[0] == 40 and "above the range" in str(word)


def test_each_part_can_be_tested_as_a_direction(session):
    words = session.words(5, 2)
    tested = [
        session.test(TASKS, layer=2, direction=part, controls=1) for part in (words.inside, words.outside)
    ]
    inside, outside = (each.view("claim_grades")["mean_effect"].item() for each in tested)
    assert inside and outside and inside != outside


def test_a_named_lens_is_read_beside_the_logit_lens_and_the_chained_one_is_made_on_first_use(session):
    for lens, expected in [(None, {"own"}), ("logit", set()), ("chained", {"chained"})]:
        grid = session.read("The cat", lens=lens, generate=1).filter(layer=0)
        assert set(grid["lens"]) == {*expected, "logit"}
    assert grid.filter(lens="chained")["top_ids"].to_list() != grid.filter(lens="logit")["top_ids"].to_list()
    assert session.words(5, 2, lens="chained").weights != session.words(5, 2, lens="logit").weights


def test_a_read_makes_the_runs_chained_lens_and_starts_no_full_fit_unless_that_lens_is_named(
    tiny_folder, tmp_path, caplog
):
    study = write_lens_study(tmp_path / "study", tiny_folder(), lens=[FIT, CHAINED], readout=None)
    twinlens.run(study, store := tmp_path / "store")
    before = twinlens.load("tiny", store).read("The cat")
    shutil.rmtree(store / "weights")
    session = twinlens.load("tiny", store)
    assert session.read("The cat")["lens", "top_ids"].equals(
        before["lens", "top_ids"].filter(pl.col("lens") != "own")
    )
    assert "The lens own is left out" in caplog.text and "chained is left out" not in caplog.text
    session.read("The cat", lens="own")
    assert session.read("The cat")["lens", "top_ids"].equals(before["lens", "top_ids"])


def test_a_test_of_a_token_edits_its_row_of_the_head_through_the_lens(tiny_folder, tiny_model, tmp_path):
    matrices, [token] = random_matrices(), tokenizer().encode(" cat")
    row = tiny_model().head.weight[token].detach()
    tests = [
        {"name": "token", "token": " cat", "layer": "all", "controls": 1},
        {"name": "vectors", "direction": "rows.npy", "layer": list(matrices), "controls": 1},
    ]
    (folder := tmp_path / "study").mkdir()
    np.save(folder / "rows.npy", np.stack([row @ matrix for matrix in matrices.values()]))
    study = write_test_study(folder, tiny_folder(), *tests, lens=[write_lens(folder / "lens.pt", matrices)])
    results = twinlens.run(study, tmp_path / "store", only="tests")
    [(effect, subject), (expected, _)] = results.sql(
        "SELECT mean_effect, subject FROM claims ORDER BY name"
    ).rows()
    assert effect == pytest.approx(expected, abs=1e-4) and abs(effect) > 1e-3
    assert subject == "the direction of ' cat' under the lens given at layers 0, 1, 2"


def test_only_a_test_of_a_token_waits_for_the_lenses(tiny_folder, tmp_path):
    for subject, waits in (({"token": " cat", "layer": 1}, True), ({"heads": [[0, 1]]}, False)):
        study = write_lens_study(tmp_path, tiny_folder(), test=[{"tasks": "tasks.csv", **subject}])
        stages = list(unit_names(study))
        assert (stages.index("lenses") < stages.index("tests")) == waits


def test_bad_arguments_are_refused(session, tiny_model):
    for call, message in [
        (lambda: session.read("The cat", generate=-1), "generate = -1"),
        (lambda: session.read("The cat", generate=True), "generate = True"),
        (lambda: session.read("The cat", generate=tiny_model().source.max_tokens), "Generate at most"),
        (lambda: session.read("The cat", lens="other"), "no lens"),
        (lambda: session.test(TASKS, token=" cat", layer=3), "outside the lens own"),
        (lambda: session.test(TASKS, token=" cat dog", layer=1), "single tokens only"),
        (lambda: session.test(TASKS, heads=[(0, 1)], lens="own"), "only a token has a lens"),
        (lambda: session.words(10**6, 2), "feature = 1000000"),
        (lambda: session.words(5, 1), "no dictionary for layer 1"),
        (lambda: session.words(np.ones(D_MODEL), 3), "outside the lens own"),
        (lambda: session.words(np.zeros(D_MODEL), 1), "all zeros"),
        (lambda: session.words([1, 2], 1), "the width"),
        (lambda: session.words(5, 2, n_words=0), "n_words = 0"),
        (lambda: session.words(5, 2, lens="other"), "no lens"),
    ]:
        with pytest.raises(TwinLensError, match=message):
            call()
