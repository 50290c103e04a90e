"""Signed inference and verdicts, on rows whose answers are worked out on paper or published."""

import csv

import numpy as np
import pytest
from scipy import stats

from tests.stores import analysed, edit_rows


def ablation(effect, isotropic, covariance=(), **columns):
    """One edit's rows as our engine writes them: with a reference."""
    rows = edit_rows(effect, isotropic, **columns)
    harder = edit_rows(effect, covariance, null_kind="covariance", **columns)[1:]
    return [rows[0] | {"condition": "reference", "effect": 0.0}, *rows, *harder]


def feature(n, effect, isotropic, covariance=(), **columns):
    return ablation(effect, isotropic, covariance, task=f"t{n}", concept=f"c{n}", features=[n], **columns)


def finished(root, rows):
    return analysed(root, {"causal": {"effects": rows}, "nulls": {}})


def test_controls_are_averaged_over_tasks_with_their_signs(tmp_path):
    # Control 0 is larger than the edit on each task, but its mean is 0. Control 1 ties.
    rows = ablation(-1.0, [5.0, 1.0, 0.5], task="a") + ablation(-3.0, [-5.0, 3.0, 0.5], task="b")
    rows += ablation(0.0, [0.0] * 3, task="c", active=False)
    rows += ablation(9.0, [0.0] * 3, task="a", mode="scale")
    rows += ablation(9.0, [0.0] * 3, task="a", policy="final_token")
    rows += edit_rows(0.25, task="a", target=" other", own_target=False)
    rows += edit_rows(-1.0, [2.0, 0.5], task="a", null_kind="active_feature")[1:]
    reader = finished(tmp_path, rows)
    assert reader.query("SELECT mean_effect, p_value FROM verdict_tests").rows() == [(-2.0, 2 / 4)]
    [row] = reader.records("FROM verdicts")
    expected = {
        "n_tasks": 3,
        "n_active": 2,
        "n_lowered": 2,
        "mean_without_one_low": -3.0,
        "mean_without_one_high": -1.0,
        "other_targets_effect": 0.25,
        "active_rank": 2.0,
        "n_ranked": 3.0,
        "verdict": "untested",
        "untested_because": "too few controls",
        "controls_needed": 19,
    }
    assert {name: row[name] for name in expected} == expected


@pytest.mark.parametrize("seed", range(3))
def test_the_correction_equals_scipys(tmp_path, seed):
    rng = np.random.default_rng(seed)
    effects, controls = 2 * rng.standard_normal(6), rng.standard_normal((6, 119))
    rows = [row for n in range(6) for row in feature(n, effects[n], controls[n])]
    found = finished(tmp_path, rows).query("FROM verdict_tests ORDER BY feature")
    p = (1 + (abs(controls) >= abs(effects[:, None])).sum(1)) / 120
    assert found["p_value"].to_list() == pytest.approx(p)
    assert found["q_value"].to_list() == pytest.approx(stats.false_discovery_control(p))


def test_the_ladder_is_climbed_in_order(tmp_path):
    weak, strong = [0.1] * 79, [2.0] * 79
    rows = feature(0, -1.0, weak, weak) + feature(1, 1.0, weak, strong) + feature(2, -1.0, strong, weak)
    rows += feature(3, -1.0, strong, strong) + feature(4, 0.0, [0.0] * 79, active=False)
    sql = "SELECT verdict, last_null_beaten, untested_because FROM verdicts ORDER BY feature"
    assert finished(tmp_path, rows).query(sql).rows() == [
        ("supports", "covariance", None),
        ("opposes", "isotropic", None),
        ("no better than chance", None, None),
        ("no better than chance", None, None),
        ("untested", None, "never active"),
    ]
    under_way = analysed(tmp_path, {"causal": {"effects": rows}}, "under-way")
    assert under_way.query(sql).row(0) == ("supports", "isotropic", None)


@pytest.mark.parametrize(("controls", "verdict"), [(59, "supports"), (58, "untested")])
def test_a_lone_effect_passes_with_just_enough_controls(tmp_path, controls, verdict):
    rows = [row for n in range(3) for row in feature(n, -0.5 if n else -2.0, [1.0] * controls)]
    sql = "SELECT verdict, controls_needed FROM verdicts WHERE feature = 0"
    assert finished(tmp_path, rows).query(sql).row() == (verdict, 59)


def test_each_experiment_is_corrected_on_its_own_and_labels_tell_directions_apart(tmp_path):
    lens = {"experiment": "other", "direction": "lens", "dictionary": None, "features": [], "concept": None}
    rows = feature(0, -1.0, [0.1] * 19)
    rows += [row for label in "ab" for row in ablation(-1.0, [0.1] * 19, label=label, **lens)]
    signs = {"signed_tests": [{"experiment": "other", "mode": "ablate"}]}
    reader = analysed(tmp_path, {"causal": {"effects": rows}, "other_signs": signs})
    assert reader.query("SELECT label, verdict, controls_needed FROM verdicts ORDER BY label").rows() == [
        ("a", "untested", 39),
        ("b", "untested", 39),
        (None, "supports", 19),
    ]


def test_a_task_with_no_other_active_feature_leaves_the_ratio_but_not_the_count(tmp_path):
    rows = ablation(-4.0, [1.0], task="a") + ablation(-9.0, [1.0], task="b")
    rows += edit_rows(-4.0, [2.0], task="a", null_kind="active_feature")[1:]
    sql = "SELECT n_tasks, ratio, p_value FROM causal_summary WHERE null_kind = 'active_feature'"
    assert finished(tmp_path, rows).query(sql).rows() == [(2, 2.0, None)]


def test_the_published_headline_under_signed_and_clustered_inference(published, tmp_path):
    rows = []
    with (published / "featurelens/artifacts/causal_results_max_active.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            [ours] = edit_rows(
                float(row["target_mean_logprob_delta"]),
                task=row["task_id"],
                concept=row["concept"],
                layer=int(row["layer"]),
                features=[int(row["feature_id"])],
                mode="ablate" if row["intervention"] == "ablate" else "scale",
                active=row["feature_active_at_intervention"] == "1",
            )
            index = int(row["control_id"])
            control = {"condition": "control", "null_kind": "isotropic", "control_index": index}
            rows.append(ours if row["condition"] == "sae_feature" else ours | control)
    reader = analysed(tmp_path, {"causal": {"effects": rows}})
    signs = reader.query("SELECT n_raised, n_active FROM signed_summary WHERE mode = 'ablate'")
    assert signs.row() == (12, 23)
    [row] = reader.records("FROM causal_robustness")
    assert [row["ratio_without_largest"], row["largest_share"]] == pytest.approx([1.85, 0.43], abs=0.005)
    assert row["clustered_p"] == 0.0625
    assert set(reader.query("SELECT verdict FROM verdicts")["verdict"]) == {"untested"}
    assert reader.query("SELECT p_value FROM verdict_tests").drop_nulls().is_empty()
