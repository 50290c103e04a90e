"""Sweeps against single tests, plain hooks and scipy."""

from collections import Counter

import polars as pl
import pytest
import torch
from scipy.stats import false_discovery_control

import twinlens
from compute.claims import positions
from compute.experiments.tests.sweeps import best_members
from compute.model import clean_passes
from dashboard.experiments.tests.sweep_charts import sweep_chart
from dashboard.figures.images import image
from store.errors import TwinLensError
from store.experiments.tests.sweep_words import sweep_says
from tests.hypotheses import HEADS, PAIRS, TASKS, by_hooks, drawn, write_test_study
from tests.studies import write_csv
from tests.tiny import D_MODEL

ONE_WAY = [*PAIRS[:-1:2], PAIRS[-1]]
"""Six pairs, and one whose prompts differ in length."""


@pytest.fixture(scope="module")
def session(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    study = write_test_study(folder, tiny_folder(), {"heads": [[0, 0]], "controls": 0})
    twinlens.run(study, folder / "store")
    return twinlens.load("tiny", folder / "store")


@pytest.fixture(scope="module")
def screen(session):
    return session.test(ONE_WAY, heads="all", over="heads", positions="last", controls=3)


@pytest.mark.parametrize(
    ("tasks", "shared", "over", "members"),
    [
        (TASKS, {"direction": drawn(2, D_MODEL), "rank": 2, "mode": "mean"}, "layer", [2, -1]),
        (ONE_WAY, {"metric": "kl"}, "heads", [[1, 0], [1, 2]]),
        (TASKS, {"layer": 2, "metric": "prob"}, "features", [3, 5]),
        (TASKS, {"mode": "scale", "coefficient": 3}, "neurons", [[0, 1], [0, 7]]),
        (TASKS, {"direction": drawn(D_MODEL), "layer": [0, 1], "mode": "scale"}, "coefficient", [1, -2]),
    ],
)
def test_a_member_is_the_same_edit_as_a_single_test(session, tasks, shared, over, members):
    sweep = session.test(tasks, over=over, controls=2, **shared, **{over: members})
    alone = members[1] if over == "coefficient" else members[1:]
    single = session.test(tasks, controls=2, **shared, **{over: alone})
    expected, member = single.summary.row(0, named=True), sweep.summary.row(1, named=True)
    edits = single.rows.filter(condition="edit")
    assert sweep.rows.filter(member=1)["effect"].to_list() == pytest.approx(
        edits["effect"].to_list(), abs=1e-4
    )
    for name in ("mean_effect", "ci_low", "share", "n_active", "n_tasks", "n_left_out"):
        assert member[name] == pytest.approx(expected[name], abs=1e-4), name
    controls = sweep.view("claim_effects").filter(claim=member["claim"])["effect"]
    assert sorted(controls) == pytest.approx(sorted(single.rows["effect"]), abs=1e-4)
    assert sweep.summary["claim"].n_unique() == 2 and b"<svg" in image(sweep.chart(), "svg")


def test_every_head_equals_plain_hooks(screen, tiny_folder):
    oracle, width = by_hooks(tiny_folder()), D_MODEL // HEADS
    effects = screen.rows.join(screen.summary, on="member")
    for number, (prompt, counterfactual, target, foil) in enumerate(ONE_WAY):
        task, ids = screen.rows["task"].unique(maintain_order=True)[number], oracle.ids(prompt)
        for layer, head, effect in effects.filter(task=task)["layer", "index", "effect"].rows():
            other = oracle.value(oracle.ids(counterfactual), "head", layer)[-1:]
            mask = torch.arange(D_MODEL) // width == head
            deltas = {("head", layer): lambda value, other=other, mask=mask: (other - value) * mask}
            assert effect == pytest.approx(oracle.effect(ids, target, foil, [len(ids) - 1], deltas), abs=1e-4)
    assert len(effects) == len(oracle.blocks) * HEADS * len(ONE_WAY)


def test_the_best_ten_of_one_half_are_graded_on_the_other_alone(screen):
    choosing, grading = (screen.rows.filter(part=part) for part in ("choosing", "grading"))
    assert set(screen.view("claim_tasks")["task"]) == set(grading["task"])
    assert set(choosing["counts_as"]).isdisjoint(grading["counts_as"])
    sizes = choosing.group_by("member").agg(pl.mean("effect").abs()).sort("effect", descending=True)
    graded = screen.summary.drop_nulls("grade")
    assert set(graded["member"]) == set(sizes["member"][:10])
    held_out = grading.group_by("member").agg(pl.mean("effect")).join(graded, on="member")
    assert held_out["graded_effect"].to_list() == pytest.approx(held_out["effect"].to_list(), abs=1e-5)
    by_member = pl.when(part="grading").then(1e3 * pl.col("member")).otherwise("effect")
    assert best_members(screen.rows.with_columns(effect=by_member)) == best_members(screen.rows)
    n_others = len(screen.summary) - 10
    assert screen.summary["claim"].null_count() == n_others and len(screen.claims) == 10
    assert f"The other {n_others} had no controls and have no grade." in str(screen)


def test_a_map_marks_only_the_graded_heads_and_a_mark_means_one_grade_in_any_chart(screen):
    def points(summary):
        return sweep_chart(summary).vconcat[0].layer[-1]

    assert sorted(points(screen.summary).data["name"]) == sorted(screen.claims["subject"])
    regraded = screen.summary.with_columns(pl.col("grade").replace("untested", "robust"))
    first, second = (points(rows).encoding.fill.to_dict() for rows in (screen.summary, regraded))
    assert first["scale"] == second["scale"] and second["legend"]["values"] == ["robust"]


def test_the_members_are_corrected_as_one_family(session):
    sweep = session.test(TASKS, direction=drawn(D_MODEL), layer="all", over="layer", positions="last")
    grades = sweep.view("claim_grades")
    assert grades["q_value"].to_list() == pytest.approx(false_discovery_control(grades["p_value"]))
    assert set(grades["controls_needed"]) == {20 * len(sweep.summary) - 1} and len(grades) > 2
    assert sweep.summary["layer"].to_list() == list(range(len(grades)))


def test_each_clean_prompt_runs_once(tiny_folder, tmp_path, monkeypatch):
    session, runs, run_clean = (
        twinlens.load(model=tiny_folder(), store=tmp_path),
        Counter(),
        clean_passes._run_clean,
    )

    def counting(lm, group):
        runs.update(group.sequences)
        return run_clean(lm, group)

    monkeypatch.setattr(clean_passes, "_run_clean", counting)
    session.test(PAIRS[:-1:2], heads="all", over="heads", controls=1)
    prompts = {tuple(by_hooks(tiny_folder()).ids(text)) for pair in PAIRS[:-1:2] for text in pair[:2]}
    assert {runs[ids] for ids in prompts} == {1}


def test_all_members_spare_a_token_that_is_a_sink_at_any_swept_layer(session, monkeypatch):
    def sinks(context, ids, clean):
        return [p == 0 or (p == 2 and (2, "resid") in clean) for p in range(len(ids))]

    monkeypatch.setattr(positions, "sinks", sinks)
    sweep = session.test(TASKS, direction=drawn(D_MODEL, seed=3), layer=[0, 2], over="layer", controls=0)
    assert not any(2 in edited for edited in sweep.view("claim_tasks")["positions"])
    assert sweep.summary["graded_effect"].to_list() == pytest.approx(
        sweep.summary["mean_effect"].to_list(), abs=1e-5
    )


def test_a_study_sweeps_a_fit_over_its_layers_apart_from_its_other_tests(tiny_folder, tmp_path):
    texts = [(f"{word} and {n}", word) for word in ("cat", "dog") for n in range(12)]
    write_csv(tmp_path / "texts.csv", ["text", "label"], texts)
    write_csv(tmp_path / "pairs.csv", ["prompt", "counterfactual", "target", "foil"], ONE_WAY)
    swept = {"name": "where", "tasks": "pairs.csv", "direction": "pets", "layer": "all", "over": "layer"}
    named = [{"heads": [[0, head]], "family": "mine", "controls": 1} for head in (0, 1)]
    fit = {"name": "pets", "examples": "texts.csv", "layer": [0, 2]}
    tests = swept | {"controls": 39}, {"heads": [[1, 1]], "controls": 1}, *named
    twinlens.run(write_test_study(tmp_path, tiny_folder(), *tests, fit=[fit]), tmp_path / "store")
    results = twinlens.open(tmp_path / "store")
    members, scores = results.view("sweep_results").sort("member"), results.view("fit_scores").sort("layer")
    assert members["layer", "accuracy"].equals(scores["layer", "accuracy"])
    assert members["share"].is_between(members["share_low"], members["share_high"]).all(ignore_nulls=False)
    sql = "SELECT DISTINCT family, controls_needed FROM claim_grades JOIN claim_settings USING (claim)"
    assert dict(results.sql(sql).rows()) == {"sweep of where": 39, "mine": 39, "tests": 19}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"heads": "all"}, "add over"),
        ({"heads": [[0, 0]], "over": "heads"}, "two or more"),
        ({"heads": [[0, 0], [0, 1]], "over": "neurons"}, "two or more in neurons"),
        ({"heads": [[0, 0], [9, 1]], "over": "heads"}, "9"),
        ({"features": [1, 2], "layer": 0, "over": "layer"}, "only a direction"),
        ({"features": [1, 2], "layer": "all", "over": "features"}, "as pairs"),
        ({"neurons": [[0, 0]], "mode": "scale", "coefficient": [1, 2]}, "is a sweep"),
        ({"neurons": [[0, 0]], "mode": "scale", "coefficient": [2, 2.0], "over": "coefficient"}, "only once"),
        ({"heads": "all", "over": "heads", "keep": True}, "Delete keep"),
        ({"heads": "all", "over": "heads", "family": "mine"}, "Delete family"),
        ({"heads": "all", "over": "heads", "positions": "peak"}, "the same tokens"),
        ({"heads": "all", "over": "heads", "tasks": TASKS[:1]}, "only one prompt"),
        ({"heads": "all", "over": "heads", "tasks": PAIRS[-1:]}, "No pair"),
        ({"heads": [[0, 0]], "family": "tests"}, "another name"),
    ],
)
def test_bad_input_is_refused_before_any_work(session, monkeypatch, fields, words):
    monkeypatch.setattr("compute.running.live.jobs.execute", None)
    with pytest.raises(TwinLensError, match=words):
        session.test(**{"tasks": TASKS} | fields)


def test_a_members_methods_say_among_how_many_it_was_found(screen):
    n_choosing, paragraphs = screen.summary["n_choosing"][0], screen.methods
    assert len(paragraphs) == 10
    for subject, paragraph in zip(screen.claims["subject"], paragraphs, strict=True):
        assert f"setting {subject} to" in paragraph and "how you obtained it" not in paragraph
        assert f"one of a sweep of {len(screen.summary)} heads" in paragraph
        assert f"The 10 strongest on {n_choosing} of those tasks" in paragraph


def test_a_member_that_fails_only_by_the_correction_is_named(screen):
    rows = screen.summary.drop_nulls("grade").head(3)
    rows = rows.with_columns(
        grade=pl.Series(["robust", "chance", "chance"]),
        p_value=pl.Series([0.005, 0.05, 0.055]),
        untested_because=None,
    )
    passed, missed, failed = rows["subject"]
    said = sweep_says(rows)
    assert f"Robust: {passed}," in said and f"Chance only once corrected: {missed}," in said
    assert failed not in said


def test_a_curve_leaves_a_gap_for_a_layer_that_is_not_swept(session):
    sweep = session.test(TASKS, direction=drawn(D_MODEL), layer=[0, 2], over="layer", controls=0)
    assert sweep.chart().vconcat[0].layer[-1].encoding.x.to_dict()["scale"]["domain"] == [0, 1, 2]
    assert all("say here how you obtained it" in paragraph for paragraph in sweep.methods) and sweep.methods
