"""A vector's lens words, against mixes that are known beforehand and against a search in plain NumPy."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear

from compute.lens import words
from compute.lens.lens import Lens
from compute.lens.words import LensWords
from compute.model.language_model import LanguageModel
from tests.tiny import D_MODEL

MATRIX = torch.eye(D_MODEL) + 0.1 * torch.randn(D_MODEL, D_MODEL, generator=torch.Generator().manual_seed(0))
LENS = Lens({1: MATRIX}, 1)


def directions(lm, matrix):
    rows = lm.head.weight[: len(lm.source.tokenizer)].double().numpy() @ matrix.double().numpy()
    rows -= rows.mean(0)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("lens", "matrix"), [(LENS, MATRIX), (None, torch.eye(D_MODEL))])
def test_a_mix_of_two_words_gives_just_those(tiny_model, lens, matrix):
    lm = tiny_model()
    vector = np.array([2.0, 5.0]) @ directions(lm, matrix)[[40, 7]]
    mix, opposite, nothing = LensWords(lm, lens, 1).mixes(np.stack([vector, -vector, 0 * vector]), 8)
    assert mix.token_ids == [7, 40] and mix.share == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(mix.weights, np.array([5, 2]) / np.linalg.norm(vector), rtol=1e-4)
    assert not {7, 40} & set(opposite.token_ids) and min(opposite.weights) > 0
    assert (nothing.token_ids, nothing.share) == ([], 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_words_are_those_of_a_plain_search_and_the_parts_are_orthogonal(tiny_model, monkeypatch, seed):
    monkeypatch.setattr(words, "_VOCABULARY_SLICE", 37)
    lm, vectors = tiny_model(), np.random.default_rng(seed).standard_normal((4, D_MODEL))
    atoms = directions(lm, MATRIX)
    for vector, mix in zip(vectors, LensWords(lm, LENS, 1).mixes(vectors, 5), strict=True):
        rest = unit = vector / np.linalg.norm(vector)
        chosen = []
        for _ in range(5):
            chosen.append(int((atoms @ rest).argmax()))
            rest = unit - lsq_linear(atoms[chosen].T, unit, (0, np.inf), "bvls").x @ atoms[chosen]
        assert set(mix.token_ids) == set(chosen) and mix.weights == sorted(mix.weights, reverse=True)
        assert mix.share == pytest.approx(1 - rest @ rest, abs=1e-5)
        np.testing.assert_allclose(mix.inside, mix.weights @ atoms[mix.token_ids], atol=1e-5)
        np.testing.assert_allclose(mix.inside + mix.outside, unit, atol=1e-9)
        np.testing.assert_allclose(atoms[mix.token_ids] @ mix.outside, 0, atol=1e-5)


def test_a_shift_of_the_unembedding_that_changes_no_probability_changes_no_word(tiny_model):
    lm, vectors = tiny_model(), np.random.default_rng(0).standard_normal((3, D_MODEL))
    shifted = LanguageModel(lm.source, copy.deepcopy(lm.hf))
    shifted.head.weight = torch.nn.Parameter(lm.head.weight + 0.5, requires_grad=False)
    before, after = (LensWords(each, LENS, 1).mixes(vectors, 4) for each in (lm, shifted))
    assert [mix.token_ids for mix in before] == [mix.token_ids for mix in after]
