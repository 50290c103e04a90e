import pytest
import torch
from safetensors.torch import load_file

import twinlens
from compute.builtin import DATA
from compute.experiments.screens import ablations as screen
from compute.experiments.tests.stages import TESTS
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.query.reader import Reader
from tests.hypotheses import by_hooks, topk_codes, write_test_study
from tests.studies import LAYERS, K


@pytest.fixture
def context(tiny_folder, tmp_path):
    study = write_test_study(tmp_path, tiny_folder(), {"layer": 0, "features": [1]})
    return UnitContext(PreparedStudy(load_study(study)), Reader(tmp_path))


def brute_force(oracle, folder, prompt, target, foil):
    ids, found = oracle.ids(prompt), {}
    for layer in LAYERS:
        rows = torch.load(folder / f"layer{layer}.sae.pt")["W_enc"]
        codes = topk_codes(rows, oracle.value(ids, "resid", layer))
        for position, feature in codes.nonzero().tolist():
            if position:
                deltas = {
                    ("resid", layer): lambda _, delta=-codes[position, feature] * rows[feature]: delta[None]
                }
                found[layer, feature, position] = oracle.effect(ids, target, foil, [position], deltas)
    return found


def by_key(rows, column):
    return {(row["layer"], row["feature"], row["position"]): row[column] for row in rows if column in row}


def test_a_short_task_has_every_ablation_measured(context, tiny_folder):
    case = TESTS.in_study(context.prepared)[0].cases[1]
    expected = brute_force(
        by_hooks(tiny_folder()), context.study.path("sae"), case.prompt, case.target.text, case.foil.text
    )
    rows = screen.screen_rows(context, [case])
    assert len(rows) == len(LAYERS) * K * (len(case.ids) - 1) and not by_key(rows, "estimate")
    assert by_key(rows, "effect") == pytest.approx(expected, abs=1e-4)


def test_a_long_task_has_its_largest_measured_and_the_rest_only_estimated(context, monkeypatch):
    case = TESTS.in_study(context.prepared)[0].cases[2]
    exact = by_key(screen.screen_rows(context, [case]), "effect")
    monkeypatch.setattr(screen, "STRONGEST", 20)
    monkeypatch.setattr(screen, "LONGEST", 5)
    rows = screen.screen_rows(context, [case], exact_up_to=10)
    measured = by_key(rows, "effect")
    assert 20 <= len(measured) <= 25 < len(exact) and by_key(rows, "estimate").keys() == exact.keys()
    assert measured == pytest.approx({key: exact[key] for key in measured}, abs=1e-5)
    assert len(set(sorted(exact, key=lambda key: -abs(exact[key]))[:10]) & measured.keys()) >= 9


def test_the_estimates_of_a_group_add_up_to_the_effect_of_ablating_all_of_it(
    context, tiny_folder, monkeypatch
):
    """Integrated gradients are complete, which a gradient at one point is not."""
    monkeypatch.setattr(screen, "STEPS", 64)
    case, oracle = TESTS.in_study(context.prepared)[0].cases[1], by_hooks(tiny_folder())
    rows = torch.load(context.study.path("sae") / "layer0.sae.pt")["W_enc"]
    estimates = by_key(screen.screen_rows(context, [case], exact_up_to=0), "estimate")
    for group in range(1, screen.GROUPS):
        positions = list(range(group, len(case.ids), screen.GROUPS))
        deltas = {("resid", 0): lambda h: -topk_codes(rows, h) @ rows}
        whole = oracle.effect(list(case.ids), case.target.text, case.foil.text, positions, deltas)
        total = sum(value for (layer, _, p), value in estimates.items() if layer == 0 and p in positions)
        assert total == pytest.approx(whole, abs=2e-3) and abs(whole) > 0.01


def test_the_best_predictors_are_also_ablated_where_they_fire_most(tiny_store):
    results = twinlens.open(tiny_store)
    rows = results.sql(
        """WITH sums AS (
               SELECT edit_id, a.position, sum(activation) AS total FROM peak_set_effects s JOIN activations a
               ON source = 'task' AND text_id = task AND a.layer = s.layer AND list_contains(features, feature)
               GROUP BY ALL
           )
           SELECT s.position, active, arg_max(sums.position, total) AS expected
           FROM peak_set_effects s LEFT JOIN sums USING (edit_id) GROUP BY edit_id, s.position, active"""
    ).to_dicts()
    assert all(
        row["position"] == row["expected"] if row["active"] else row["expected"] is None for row in rows
    )
    at_the_end = results.sql(
        "SELECT sum(active::INTEGER) FROM set_effects WHERE experiment = 'top_set'"
    ).item()
    assert sum(row["active"] for row in rows) > at_the_end


def test_a_features_mean_is_of_the_measured_effects_at_its_peaks(tiny_store):
    results = twinlens.open(tiny_store)
    top = results.sql("FROM screen_features WHERE rank = 1 ORDER BY concept").row(0, named=True)
    own = results.view("screen_effects").filter(
        **{name: top[name] for name in ("concept", "layer", "feature")}
    )
    peaks = own.sort("activation", descending=True).unique("task", keep="first")
    assert (top["n_active"], top["mean_estimate"]) == (len(peaks), None)
    assert top["mean_effect"] == pytest.approx(peaks["effect"].mean())


@pytest.mark.real_model
def test_the_screen_finds_the_effect_that_saturation_hides_from_a_gradient(smollm, tmp_path):
    prepared = PreparedStudy(load_study("example"))
    context = UnitContext(prepared, Reader(tmp_path))
    context.lm = smollm
    case = TESTS.in_study(prepared)[0].cases[0]
    assert case.prompt == "The keys near the cabinet"
    rows = screen.screen_rows(
        context, [type(case)("keys", None, case.prompt, case.ids, case.target)], exact_up_to=0
    )
    [row] = [row for row in rows if (row["layer"], row["feature"], row["position"]) == (4, 1498, 1)]
    weights, oracle = (
        load_file(DATA / "example/dictionaries/layer_4/sae_weights.safetensors"),
        by_hooks(smollm.source.name),
    )

    weights = {name: tensor.float() for name, tensor in weights.items()}

    def ablation(h):
        code = ((h - weights["b_dec"]) @ weights["W_enc"] + weights["b_enc"])[:, 1498, None]
        return -code * weights["W_dec"][1498]

    expected = oracle.effect(list(case.ids), " are", None, [1], {("resid", 4): ablation})
    assert row["effect"] == pytest.approx(expected, abs=1e-4) and expected < -4
    ids = torch.tensor([case.ids])
    clean = oracle.value(list(case.ids), "resid", 4)[None].clone().requires_grad_()
    with oracle.blocks[4].register_forward_hook(lambda *_: clean):
        score = oracle.model(ids).logits[0, -1].log_softmax(-1)[case.target.ids[0]]
    first_order = (torch.autograd.grad(score, clean)[0][0, 1] * ablation(clean[0, 1:2])[0]).sum().item()
    assert row["estimate"] < -1 < first_order
