"""Report cards, against ranks that are worked out here from the model's hidden states."""

import json

import polars as pl
import pytest
import torch

from compute.lens import card
from compute.lens.items.files import read_items
from compute.lens.lens import Lens
from compute.model.streamed import StreamedModel
from store.findings import lens_cards
from tests.interventions import random_matrices

ITEMS = [
    {"name": "pet", "prompt": "The dog ran to the cta", "intermediates": ["cat"]},
    {"name": "land", "prompt": "The capital of it is ", "target": "Paris", "intermediates": ["France"]},
    {"name": "unspelled", "prompt": "The dog ran", "intermediates": ["refrigerator"]},
]


@pytest.fixture(autouse=True)
def items(tmp_path, monkeypatch):
    (tmp_path / "set.json").write_text(json.dumps({"items": ITEMS}))
    monkeypatch.setattr(card, "shipped_items", lambda _: read_items(tmp_path / "set.json"))


def logits(lm, prompt, matrices):
    """[layer, vocab] at the last token, for the layers that have a matrix."""
    states = lm.hf(
        lm.source.tokenizer(prompt, return_tensors="pt").input_ids, output_hidden_states=True
    ).hidden_states
    return torch.stack(
        [lm.hf.lm_head(lm.hf.model.norm(m @ states[n + 1][0, -1])) for n, m in matrices.items()]
    )


def test_ranks_and_agreement_are_over_the_layers_that_a_lens_transports(tiny_model):
    lm, matrices = tiny_model(), random_matrices()
    opposite = {1: -matrices[1], 2: 3 * matrices[2]}
    rows = card.card_rows(lm, {"a": Lens(matrices, 1), "b": Lens(opposite, 1)}, False)
    expected = []
    for name, own in (("a", matrices), ("b", opposite)):
        for item, prompt, word in (
            ("pet", ITEMS[0]["prompt"], " cat"),
            ("land", "The capital of it is", " France"),
        ):
            [token] = lm.source.tokenizer(word).input_ids
            read = (logits(lm, prompt, each) for each in (own, dict.fromkeys(own, torch.eye(lm.d_model))))
            expected.append((name, "set", item, *(1 + int((x > x[:, [token]]).sum(1).min()) for x in read)))
    assert [tuple(row.values()) for row in rows["lens_card_ranks"]] == expected
    found = [
        (row["layer"], round(row["cosine_off_identity"], 5), row["same_top"])
        for row in rows["lens_card_agreement"]
    ]
    assert found == [(1, -1, 0), (2, 1, 1)]


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])
def test_a_streamed_model_has_the_same_card(tiny_model, architecture):
    lm, lenses = tiny_model(architecture), {"a": Lens(random_matrices(), 1)}
    assert card.card_rows(StreamedModel(lm.source, device="cpu"), lenses, False) == card.card_rows(
        lm, lenses, False
    )


@pytest.mark.parametrize(
    ("typo", "two_hop", "warning"),
    [
        ((9, 1), (5, 5), None),
        ((8, 2), (5, 5), "reads the shipped items no better than"),
        ((10, 0), (1, 9), "reads the shipped two_hop items worse than"),
    ],
)
def test_a_lens_is_warned_of_unless_it_wins_a_set_and_loses_none(typo, two_hop, warning):
    # Of ten, nine wins have p = 0.021 and eight have p = 0.109.
    ranks = pl.DataFrame(
        {"lens": "mine", "item_set": name, "rank": rank, "logit_rank": 4}
        for name, (wins, losses) in (("typo", typo), ("two_hop", two_hop))
        for rank in [1] * wins + [16] * losses
    )
    warnings = lens_cards.warnings_about(ranks)
    assert [warning in text for text in warnings] == ([True] if warning else [])
    assert f"({typo[0]} won, {typo[1]} lost" in lens_cards.sentences(ranks)[1]
    assert lens_cards.scores(ranks)["typical"][1] == pytest.approx(16 ** (typo[1] / 10))
