"""`session.attribute` and `session.attention`, against hooks on a model that transformers loaded."""

from functools import cache

import polars as pl
import pytest
import torch

import twinlens
from store.errors import TwinLensError
from tests.hypotheses import HEADS, by_hooks, topk_codes, write_pair_study
from tests.tiny import N_LAYERS

PROMPT, TARGET, FOIL = "The cat sat on the mat and the", " dog", " park"


@pytest.fixture(scope="module")
def session_on(tiny_folder, tmp_path_factory):
    return cache(
        lambda family: twinlens.load(model=str(tiny_folder(family)), store=tmp_path_factory.mktemp(family))
    )


@torch.no_grad()
def logit(reference, foil=FOIL):
    """Before any soft cap."""
    logits = reference.model(torch.tensor([reference.ids(PROMPT)])).logits[0, -1].double()
    if cap := getattr(reference.model.config, "final_logit_softcapping", None):
        logits = cap * torch.atanh(logits / cap)
    return float(logits[reference.ids(TARGET)] - (logits[reference.ids(foil)] if foil else 0))


@pytest.mark.parametrize(
    "family", ["gpt2", "gpt_neox", "llama", "qwen3", "gemma2", "granite", "qwen3_5_text", "opt"]
)
def test_attributions_sum_to_the_logit(session_on, tiny_folder, family):
    session, reference = session_on(family), by_hooks(tiny_folder(family))
    layers = session.attribute(PROMPT, TARGET, by="layer")
    assert layers["attribution"].sum() == pytest.approx(logit(reference, None), abs=1e-4)
    assert layers.columns == ["kind", "layer", "index", "attribution"] and len(layers) == 2 + 2 * N_LAYERS
    for by in ("head", "neuron"):
        rows = session.attribute(PROMPT, TARGET, FOIL, by)
        assert rows["attribution"].sum() == pytest.approx(logit(reference), abs=1e-4) and by in rows["kind"]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_heads_share_is_its_output_through_the_held_norm(session_on, tiny_folder, family):
    reference = by_hooks(tiny_folder(family))
    ids, body = reference.ids(PROMPT), reference.model.base_model
    norm, centred = (body.ln_f, lambda x: x - x.mean()) if family == "gpt2" else (body.norm, lambda x: x)
    scale = (centred(reference.value(ids, "resid", N_LAYERS - 1)[-1]).square().mean() + 1e-5).sqrt()
    rows_of = reference.model.lm_head.weight
    [direction] = (rows_of[reference.ids(TARGET)] - rows_of[reference.ids(FOIL)]) * norm.weight / scale
    z = reference.value(ids, "head", 2)[-1]
    alone = (
        reference.after_projection("head", 2, z * (torch.arange(len(z)) // 8 == n)) for n in range(HEADS)
    )
    expected = [float(centred(output) @ direction.detach()) for output in alone]
    rows = session_on(family).attribute(PROMPT, TARGET, FOIL).filter(kind="head", layer=2).sort("index")
    assert rows["attribution"].to_list() == pytest.approx(expected, abs=1e-4)


def test_features_and_what_their_dictionary_misses_stand_for_all_earlier_parts(tiny_folder, tmp_path):
    study, reference = write_pair_study(tmp_path, tiny_folder()), by_hooks(tiny_folder())
    session, ids = twinlens.load(study, tmp_path / "store"), reference.ids(PROMPT)
    rows = session.attribute(PROMPT, TARGET, FOIL, "feature")
    assert rows["attribution"].sum() == pytest.approx(logit(reference), abs=1e-4)
    assert set(rows.filter(pl.col("layer") <= 2)["kind"]) == {"feature", "bias", "missed"}

    decoder = torch.load(tmp_path / "sae" / "layer0.sae.pt")["W_enc"]
    [codes] = topk_codes(decoder, reference.value(ids, "resid", 0)[-1:])
    scale = (reference.value(ids, "resid", N_LAYERS - 1)[-1].square().mean() + 1e-6).sqrt()
    rows_of = reference.model.lm_head.weight.detach()
    [direction] = (rows_of[reference.ids(TARGET)] - rows_of[reference.ids(FOIL)]) / scale
    expected = codes * (decoder @ (direction * reference.model.model.norm.weight.detach()))
    first = session.attribute(PROMPT, TARGET, FOIL, "feature", layer=0).filter(kind="feature").sort("index")
    assert first["index"].to_list() == codes.nonzero()[:, 0].tolist()
    assert first["attribution"].to_list() == pytest.approx(expected[codes > 0].tolist(), abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_attention_is_the_models_own(session_on, tiny_folder, family):
    reference = by_hooks(tiny_folder(family))
    ids = reference.ids(PROMPT)
    with torch.no_grad():
        [expected] = reference.model(torch.tensor([ids]), output_attentions=True).attentions[2]
    rows = session_on(family).attention(PROMPT, layer=2)
    assert rows.columns == ["head", "position", "source", "weight"]
    assert len(rows) == HEADS * len(ids) * (len(ids) + 1) // 2
    cells = tuple(rows[name].to_list() for name in rows.columns[:3])
    assert rows["weight"].to_list() == pytest.approx(expected[cells].tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "ask", "said"),
    [
        ("llama", lambda s: s.attribute(PROMPT, " dog ran"), "has 2 tokens.*Give its first token"),
        ("llama", lambda s: s.attribute(PROMPT, TARGET, TARGET), "both"),
        ("llama", lambda s: s.attribute(PROMPT, 7), "Give the text of one token"),
        ("llama", lambda s: s.attribute(PROMPT, TARGET, by="heads"), "choose from head, layer"),
        ("llama", lambda s: s.attribute(PROMPT, TARGET, by="feature"), "needs a dictionary"),
        ("llama", lambda s: s.attribute(PROMPT, TARGET, layer=1), "goes with"),
        ("llama", lambda s: s.attention(PROMPT, 4), "layers 0 to 3"),
        ("llama", lambda s: s.attention(PROMPT, -1), "no attention heads"),
        ("qwen3_5_text", lambda s: s.attention(PROMPT, 0), "no attention heads"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(session_on, family, ask, said):
    with pytest.raises(TwinLensError, match=said):
        ask(session_on(family))
