import shutil

import numpy as np
import pytest
import torch
from scipy import stats

import twinlens
from compute.experiments.lens.predictions import predictors
from compute.lens.directions import direction_logits, token_direction
from compute.lens.fitting.fit import fit
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import plan_fit
from compute.lens.stored import stored_lens
from compute.model.gradients import gradients as gradients_at
from compute.model.language_model import LanguageModel
from compute.model.metrics import Metric
from compute.model.places import Place
from compute.model.source import ModelSource
from store.disk.runs import Run
from tests.tiny import D_MODEL, save_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(both_store):
    return twinlens.open(both_store)


@pytest.fixture(scope="module")
def lens(both_store):
    return stored_lens(Run(both_store, "tiny"), "own")


def test_the_prediction_is_first_order_when_later_blocks_are_linear_and_per_token(tmp_path):
    lm = LanguageModel.load(ModelSource(str(save_model(tmp_path / "model"))), device="cpu")
    generator = torch.Generator().manual_seed(0)
    for block in lm.blocks[1:]:
        matrix = torch.eye(D_MODEL) + 0.3 * torch.randn(D_MODEL, D_MODEL, generator=generator)
        block.forward = lambda hidden, *_, matrix=matrix, **__: hidden @ matrix.T
    plan = plan_fit(lm.source, ["one two three four five six"], None, 1, 8, False, "float32")
    fitted = fit(Jacobians(lm), plan, tmp_path / "checkpoint", notify=print).lens
    ids = lm.source.encode("The cat sat on the", False)
    by_place = gradients_at(lm, ids, Metric((lm.source.encode_target(" mat")[:1],)), [Place(0), Place(3)])
    gradients = {place.layer: each[0] for place, each in by_place.items()}
    vectors = predictors(fitted, 0, gradients)
    torch.testing.assert_close(vectors["predicted"], vectors["first_order"], rtol=1e-4, atol=1e-5)
    assert not torch.allclose(vectors["predicted_logit"], vectors["first_order"], atol=1e-2)


def test_stored_predictions_and_effects_equal_a_plain_pass(results, lens, tiny_model, both_store):
    lm = tiny_model()
    row = results.sql(
        "FROM lens_predictions JOIN tasks USING (task) WHERE task = '1' AND layer = 0 ORDER BY feature"
    ).row(0, named=True)
    decoder = torch.load(both_store.parent / "study/sae/layer0.sae.pt")["W_dec"]
    delta, token = -row["activation"] * decoder[:, row["feature"]], row["target_ids"][0]

    def logprob(layer, nudge):
        last = torch.zeros(len(row["token_ids"]), 1)
        last[-1] = 1
        with lm.tap(layer, lambda h: h + last * nudge):
            return lm.hf(torch.tensor([row["token_ids"]])).logits[0, -1].log_softmax(-1)[token]

    zero = torch.zeros(D_MODEL)
    u = torch.autograd.functional.jacobian(lambda nudge: logprob(3, nudge), zero)
    assert len(row["target_ids"]) > 1
    assert row["measured"] == pytest.approx(float(logprob(0, delta) - logprob(0, zero)), abs=1e-4)
    assert row["predicted"] == pytest.approx(float((lens.matrix(0) @ delta) @ u), abs=1e-4)
    assert row["predicted_logit"] == pytest.approx(float(delta @ u), abs=1e-4)


def test_the_summary_is_the_median_of_each_tasks_spearman(results):
    tasks = results.sql("FROM lens_predictions WHERE layer = 2").partition_by("task")
    expected = np.median([stats.spearmanr(rows["predicted"], rows["measured"]).statistic for rows in tasks])
    summary = results.sql("FROM lens_agreement_summary WHERE layer = 2").row(0, named=True)
    assert (summary["n_tasks"], summary["spearman"]) == (6, pytest.approx(expected))


def test_a_features_tokens_are_the_lenses_own_read_of_its_direction(results, lens, tiny_model, both_store):
    lm = tiny_model()
    direction = torch.load(both_store.parent / "study/sae/layer2.sae.pt")["W_dec"][:, 5]
    for name, carried in (("own", lens.matrix(2) @ direction), ("logit", direction)):
        row = results.sql("FROM feature_reads WHERE layer = 2 AND feature = 5 AND lens = ?", [name]).row(
            0, named=True
        )
        order = lm.unembed(carried).argsort(descending=True).tolist()
        assert row["promoted"] == lm.source.tokens(order[:8])
        assert row["suppressed"] == lm.source.tokens(order[::-1][:8])


def test_the_norms_bias_does_not_pass_for_a_features_tokens(tiny_model):
    lm, direction = tiny_model("gpt2"), torch.randn(1, D_MODEL, generator=torch.Generator().manual_seed(0))
    assert lm.final_norm.bias.any()
    torch.testing.assert_close(
        direction_logits(lm, None, 0, -direction), -direction_logits(lm, None, 0, direction)
    )


def test_a_lens_ablation_projects_the_tokens_direction_out(results, lens, tiny_model):
    lm = tiny_model()
    edits = results.sql(
        """SELECT label, layers[1] AS layer, features, t.target, t.token_ids, positions[1] AS position, effect,
                  positions[1] IN (SELECT position FROM lens_prompts p WHERE p.token_ids = t.token_ids) AS is_read
           FROM claim_effects JOIN claim_tasks t USING (claim, task) JOIN claim_settings USING (claim)
           WHERE source = 'lens' AND condition = 'edit'"""
    ).to_dicts()
    assert len(edits) >= 2
    for row in edits:
        [token] = lm.source.encode_target(row["label"].removeprefix("own:"))
        v = lens.matrix(row["layer"]).T @ lm.head.weight[token]
        torch.testing.assert_close(token_direction(lm, lens, row["layer"], token), v / v.norm())
        target = lm.source.encode_target(row["target"])
        ids = torch.tensor([[*row["token_ids"], *target]])

        def project(h, v=v, position=row["position"]):
            h = h.clone()
            h[0, position] -= (h[0, position] @ v) * v / (v @ v)
            return h

        def mean_logprob(ids=ids, target=target):
            logprobs = lm.hf(ids).logits[0, -len(target) - 1 : -1].log_softmax(-1)
            return float(logprobs[range(len(target)), target].mean())

        with lm.tap(row["layer"], project):
            edited = mean_logprob()
        assert row["effect"] == pytest.approx(edited - mean_logprob(), abs=1e-4)
        assert (row["is_read"], row["features"]) == (True, [])


def test_lens_directions_meet_both_nulls_and_are_a_family_of_their_own(results):
    counts = results.sql(
        """SELECT DISTINCT null_kind, count(*) FROM claim_effects JOIN claim_settings USING (claim)
           WHERE source = 'lens' AND condition = 'control' GROUP BY claim, task, null_kind"""
    )
    assert set(counts.rows()) == {("isotropic", 9), ("covariance", 9)}
    verdicts = results.sql("FROM verdicts WHERE experiment = 'lens_edit'")
    reason = f"it has 9 controls for each null, and a grade needs {20 * len(verdicts) - 1}"
    assert set(verdicts["untested_because"]) == {reason}


def test_the_page_shows_the_stored_predictions(open_page, both_store, results, tmp_path):
    app = open_page(
        shutil.copytree(both_store, tmp_path / "store"),
        "lens_results",
        view="Does it predict ablations?",
        layer=0,
    )
    stored = results.sql("SELECT measured FROM lens_predictions WHERE layer = 0")["measured"]
    assert sorted(app.tables[1]["measured"]) == sorted(stored)
