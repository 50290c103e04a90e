import copy
import random

import numpy as np
import pytest
import torch

from compute.experiments.lens.reading import clean_residuals
from compute.lens import readout
from compute.lens.lens import Lens
from compute.lens.readout import Query, exact_ranks, read, read_all
from compute.model.capture import capture
from compute.model.language_model import LanguageModel
from store.errors import TwinLensError

PROMPTS = [(5, 9, 200, 31, 7), (8,), (90, 4, 17)]
CANDIDATES = [[3, 250, 3, 11], [], [40]]
POSITIONS = [-1, 0, 1]
LENS = Lens(dict(enumerate(torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)))), 1)


def queries(lm):
    captured = capture(lm, PROMPTS, range(lm.n_layers))
    return [Query(*parts) for parts in zip(captured, POSITIONS, CANDIDATES, strict=True)]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2", "gpt_neox", "qwen3_5_text"])
def test_the_last_block_reads_as_the_models_own_output(tiny_model, architecture):
    lm = tiny_model(architecture)
    expected = lm.hf(torch.tensor(PROMPTS[:1])).logits[0].softmax(-1).topk(8)
    grid = read(lm, LENS, queries(lm), grid=True)[0].grid
    np.testing.assert_array_equal(grid.ids[-1], expected.indices)
    np.testing.assert_allclose(grid.probs[-1], expected.values, rtol=1e-4)


@pytest.mark.parametrize("lens", [LENS, None])
def test_a_batch_equals_each_cell_read_alone(tiny_model, monkeypatch, lens):
    monkeypatch.setattr(readout, "UNEMBED_ROWS", 5)
    lm, held = tiny_model(), []
    asked = queries(lm)
    with lm.head.register_forward_hook(lambda module, args, output: held.append(len(output))):
        results = read(lm, lens, asked, grid=True)
    assert max(held) == 5
    for query, result in zip(asked, results, strict=True):
        for layer, h in query.residuals.items():
            if lens is not None and layer < 2:
                h = torch.einsum("oi,pi->po", lens.stored[layer], h)
            probs = lm.unembed(h).softmax(-1)
            here = probs[query.position]
            np.testing.assert_array_equal(result.grid.ids[layer], probs.topk(8).indices)
            np.testing.assert_array_equal(result.top.ids[layer], here.topk(64).indices)
            np.testing.assert_allclose(result.top.probs[layer], here.topk(64).values, rtol=1e-4)
            assert result.ranks[layer].tolist() == [1 + (here > here[i]).sum() for i in query.candidates]


@pytest.mark.parametrize("seed", range(4))
def test_shared_cells_are_unembedded_once_and_equal_plain_passes(tiny_model, monkeypatch, seed):
    monkeypatch.setattr(readout, "UNEMBED_ROWS", 3)
    lm, draw, unembedded = tiny_model(), random.Random(seed), []
    prompts = [tuple(draw.choices([5, 9], k=draw.randint(1, 5))) for _ in range(8)]
    asked = [
        Query(residuals, draw.randrange(-len(ids), len(ids)), [7, 9], ids)
        for ids, residuals in zip(prompts, clean_residuals(lm, prompts), strict=True)
    ]
    halved = Lens({1: LENS.stored[1].half()}, 2, divisor=2)
    lenses, grids = {"two": LENS, "one": halved, "logit": None}, draw.sample(range(8), 5)
    read(lm, None, asked[:1])  # the first read checks the model's head
    with lm.head.register_forward_hook(lambda module, args, output: unembedded.append(len(output))):
        results = read_all(lm, lenses, asked, grids)
    scored = {q.ids[: q.position % len(q.ids) + 1] for q in asked}
    in_grids = {prompts[n][: p + 1] for n in grids for p in range(len(prompts[n]))}
    assert sum(unembedded) == (4 + 2 + 1) * (8 + len(in_grids - scored))
    for n, query in enumerate(asked):
        states = lm.hf(torch.tensor([query.ids]), output_hidden_states=True).hidden_states
        for name, lens in lenses.items():
            found = results[name][n]
            assert (found.grid is not None) == (n in grids)
            for layer in range(3):
                h = states[layer + 1][0]
                h = h @ lens.stored[layer].float().T / lens.divisor if lens and layer in lens.stored else h
                probs = lm.hf.lm_head(lm.hf.model.norm(h)).softmax(-1)
                here = probs[query.position]
                assert found.ranks[layer].tolist() == [1 + (here > here[i]).sum() for i in (7, 9)]
                np.testing.assert_allclose(found.top.probs[layer], here.topk(64).values, rtol=1e-4)
                if found.grid:
                    np.testing.assert_array_equal(found.grid.ids[layer], probs.topk(8).indices)


def test_a_lens_that_is_not_finite_is_named(tiny_model):
    broken = Lens({0: LENS.stored[0], 1: LENS.stored[1] * torch.inf}, 1, name="overflowed")
    with pytest.raises(TwinLensError, match="overflowed is not finite at layer 1"):
        read(tiny_model(), broken, queries(tiny_model()))


def test_the_readout_position_alone_gives_the_same_ranks(tiny_model):
    lm = tiny_model()
    one_token_queries = [
        Query({layer: h[[query.position]] for layer, h in query.residuals.items()}, 0, query.candidates)
        for query in queries(lm)
    ]
    alone = read(lm, LENS, one_token_queries)
    for found, expected in zip(alone, read(lm, LENS, queries(lm), grid=True), strict=True):
        assert found.grid is None
        np.testing.assert_array_equal(found.ranks, expected.ranks)
    assert read(lm, LENS, [queries(lm)[1]])[0].ranks.shape == (4, 0)


@pytest.mark.parametrize("ranks", [exact_ranks, readout._ranks_by_counting])
def test_tied_tokens_share_a_rank(ranks):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randint(6, (50, 20), generator=generator).float()
    candidates = torch.randint(20, (50, 7), generator=generator)
    expected = 1 + (logits[:, None] > logits.gather(1, candidates)[..., None]).sum(-1)
    assert ranks(logits, candidates).equal(expected)


def test_bad_queries_are_refused(tiny_model):
    lm = tiny_model()
    query = queries(lm)[0]
    broken = {layer: h * torch.nan for layer, h in query.residuals.items()}
    for change, named in [
        ({"position": 5}, "Position 5"),
        ({"candidates": [-1]}, "id -1"),
        ({"residuals": broken}, "not finite"),
    ]:
        with pytest.raises(TwinLensError, match=named):
            read(lm, None, [query._replace(**change)])


def test_a_final_norm_of_another_name_is_an_error_and_never_skipped(tiny_model):
    shared = tiny_model()
    lm = LanguageModel(shared.source, copy.deepcopy(shared.hf))
    lm.backbone.closing = lm.backbone.norm
    del lm.backbone.norm
    with pytest.raises(TwinLensError, match="final norm"):
        read(lm, None, queries(shared))
