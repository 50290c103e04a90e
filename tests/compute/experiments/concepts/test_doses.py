"""Dose curves, against edits by plain hooks."""

import polars as pl
import pytest
import torch

import twinlens
from compute.experiments.concepts.corpus import around_peaks
from compute.experiments.concepts.doses import DOSES
from tests.hypotheses import PAIRS, TASKS, by_hooks, topk_codes, write_test_study
from tests.studies import write_csv


def test_only_robust_claims_get_a_curve_and_it_is_their_own_edit_in_other_sizes(
    tiny_folder, tmp_path, monkeypatch
):
    from compute.running import steps

    def robust_unless_named_weak(table, seed):
        names = dict(table("claim_settings")["claim", "name"].rows())
        rows = pl.DataFrame(grade_claims(table, seed), infer_schema_length=None).to_dicts()
        return [row | {"grade": "chance" if names[row["claim"]] == "weak" else "robust"} for row in rows]

    grade_claims = steps.grade_claims
    monkeypatch.setattr(steps, "grade_claims", robust_unless_named_weak)
    folder, hooks = tmp_path / "study", by_hooks(tiny_folder())
    write_test_study(folder, tiny_folder())
    rows = torch.load(folder / "sae" / "layer0.sae.pt")["W_enc"]
    prompt, target, foil = TASKS[0]
    feature = int(topk_codes(rows, hooks.value(hooks.ids(prompt), "resid", 0))[-1].argmax())
    write_csv(folder / "pairs.csv", ["prompt", "counterfactual", "target", "foil"], PAIRS[:8])
    test = {"layer": 0, "features": [feature], "controls": 2}
    tests = [
        test | {"name": "last", "positions": [-1]},
        test | {"name": "weak"},
        test | {"name": "mean", "mode": "mean", "screen": True},
    ]
    study = write_test_study(folder, tiny_folder(), *tests, pairs=[{"tasks": "pairs.csv", "layers": [0]}])
    results = twinlens.run(study, tmp_path / "store")

    curves = results.sql("FROM claim_doses JOIN claims USING (claim) ORDER BY task, dose")
    assert set(curves["source"]) == {"test", "screen", "pairs"} and "weak" not in curves["name"]
    whole = curves.filter(dose=1).group_by("claim", "counts_as").agg(pl.mean("effect", "mean_effect"))
    means = whole.group_by("claim").agg(pl.mean("effect", "mean_effect"))
    assert means["effect"].to_list() == pytest.approx(means["mean_effect"].to_list(), abs=1e-4)

    def removing(dose):
        return {("resid", 0): lambda h: -dose * topk_codes(rows, h)[:, [feature]] * rows[feature]}

    ids = hooks.ids(prompt)
    expected = [hooks.effect(ids, target, foil, [len(ids) - 1], removing(dose)) for dose in DOSES]
    assert curves.filter(name="last")["effect"][: len(DOSES)].to_list() == pytest.approx(expected, abs=1e-4)


def test_a_context_keeps_its_own_features_activations_within_its_window():
    places = [(7, 0, position) for position in (7, 8, 20, 26, 27)] + [(7, 1, 19), (8, 0, 19)]
    codes = pl.DataFrame(places, ["feature", "passage", "position"], orient="row")
    assert sorted(around_peaks(codes, codes[2]).rows()) == [(7, 0, 8), (7, 0, 26)]
