import shutil
from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

import twinlens
from compute.edits.site import Site
from compute.experiments.featurelens.candidates import PROFILE, controlled_rows, shortlist_rows
from compute.running.batch.summaries import unsupported
from compute.study.cases import Target
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.disk.runs import Run
from store.disk.writer import writing
from store.errors import TwinLensError
from store.experiments.featurelens.request import ControlledTriage, Discovery, Profile
from store.jobs.request import request
from store.query.reader import Reader
from store.query.unsaved import query_unsaved


@pytest.fixture(scope="module")
def context(tiny_store):
    return UnitContext(
        PreparedStudy(load_study(tiny_store.parent / "study" / "study.toml")), Reader(tiny_store, "tiny")
    )


@pytest.fixture(scope="module")
def site(context):
    """That of the task with the most candidates."""
    task, layer, position = context.reader.query(
        "SELECT task, layer, position FROM shortlists WHERE mode = 'causal_ready' ORDER BY n_candidates DESC, task"
    ).row(0)
    return Site(next(case for case in context.prepared.cases if case.task == task), layer, position)


def screen_rows(context, site):
    return controlled_rows(context, site, ControlledTriage(concept=site.case.concept, controls=3))


def profile_rows(context, site, features):
    return PROFILE.answer(context, [(site, Profile(features=features))])


def found(reader, sql):
    return set(reader.query(sql).rows())


def test_the_batch_starts_where_the_causal_test_edits(context):
    columns = "SELECT task, layer, position, token FROM"
    assert found(context.reader, f"{columns} shortlists WHERE mode = 'causal_ready'") == found(
        context.reader, f"{columns} effects WHERE experiment = 'causal' AND policy = 'max_feature_activation'"
    )


def test_each_step_takes_its_features_from_the_one_before(context):
    ready, triaged, best, screened, specific, profiled = (
        found(context.reader, f"SELECT task, layer, position, feature FROM {source}")
        for source in (
            "candidates WHERE mode = 'causal_ready' AND rank <= 5",
            "concordance WHERE active",
            "concordance WHERE 1 IN (discovery_rank, effect_rank, js_rank)",
            "controlled_screen WHERE n_controls = 3",
            "controlled_screen WHERE 1 IN (specificity_rank, js_specificity_rank)",
            "cross_target_profiles WHERE n_targets = 4",
        )
    )
    assert ready == triaged >= screened >= best
    assert specific == profiled != set()


def test_the_steps_agree_on_what_an_ablation_does(context):
    rows = context.reader.query(
        "SELECT c.effect, s.effect, x.effect FROM concordance c JOIN controlled_screen s USING (task, feature) "
        "JOIN cross_target_effects x USING (task, feature) WHERE own_target"
    ).to_numpy()
    assert abs(rows).min() > 0 and abs(rows - rows[:, :1]).max() < 1e-5


def assert_same(context, rows, view, task, order):
    sql = f"SELECT COLUMNS(lambda c: c NOT IN ('run', 'unit')) FROM {view} WHERE task = '{task}' ORDER BY {order}"
    stored = context.reader.query(sql)
    assert not stored.is_empty()
    assert_frame_equal(query_unsaved(rows, sql), stored, rel_tol=1e-2, abs_tol=1e-5)


def test_one_prompt_gives_the_rows_of_the_batch(context, site):
    rows = screen_rows(context, site)
    assert_same(context, rows, "shortlists", site.case.task, "mode")
    assert_same(context, rows, "candidates", site.case.task, "mode, rank")
    assert_same(context, rows, "concordance", site.case.task, "feature")
    assert_same(context, rows, "controlled_screen", site.case.task, "feature")
    features = context.reader.query(
        "SELECT feature FROM cross_target_profiles WHERE task = ?", [site.case.task]
    )
    profile = profile_rows(context, site, features["feature"].to_list())
    assert_same(context, profile, "cross_target_profiles", site.case.task, "feature")


def test_a_masked_token_has_no_candidates_and_no_edits(context, site):
    rows = screen_rows(context, replace(site, position=0))
    assert [row["n_candidates"] for row in rows["shortlists"] if row["mode"] == "causal_ready"] == [0]
    assert rows["effects"] == []


def test_a_feature_that_does_not_fire_has_an_untested_profile(context, site):
    idle = min(set(range(64)) - set(site.codes(context)))
    sql = "SELECT pattern, profile_ratio, concentration, bias FROM cross_target_profiles"
    assert query_unsaved(profile_rows(context, site, [idle]), sql).rows() == [("untested", None, None, None)]


def test_what_cannot_be_run_is_refused(context, site):
    with pytest.raises(TwinLensError, match=r"'plants'.*animals, german, numbers"):
        shortlist_rows(context, site, Discovery(concept="plants"))
    with pytest.raises(TwinLensError, match="for a concept"):
        request("triage", prompt="a", targets=["b"])
    with pytest.raises(TwinLensError, match="at least one control"):
        request("screen", prompt="a", targets=["b"], concept="animals", controls=0)
    same = replace(site.case, alternatives=(Target("same", site.case.target.ids),))
    with pytest.raises(TwinLensError, match="tokens differ"):
        profile_rows(context, replace(site, case=same), [1])


@pytest.mark.slow
def test_analysis_only_rebuilds_what_was_lost(tiny_store, tmp_path):
    store = shutil.copytree(tiny_store, tmp_path / "store")
    reader, run = Reader(store, "tiny"), Run(store, "tiny")
    names = ("shortlists", "candidates", "selection_stability", "controlled_screen")
    before = [reader.query(f"FROM {name} ORDER BY ALL") for name in names]
    with writing(run) as writer:
        writer.retire({u.name for u in run.units() if u.stage.endswith(("discovery", "selection_stability"))})
    assert reader.query("FROM candidates").is_empty()
    twinlens.run("tiny", store, analysis_only=True)
    for name, rows in zip(names, before, strict=True):
        assert_frame_equal(reader.query(f"FROM {name} ORDER BY ALL"), rows)
    assert unsupported(run) == []
