"""The exploratory edits of the tiny run, against plain hooks and dense arithmetic written out here."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from compute.edits import greedy
from compute.edits.one_token import feature_edit, score_edits
from compute.edits.site import Site
from compute.experiments.featurelens.additivity import additivity_edits
from compute.experiments.featurelens.dose import dose_edits
from compute.experiments.featurelens.geometry import decoder_pairs
from compute.experiments.featurelens.preference import preference_edits
from compute.experiments.featurelens.sets import active_set_edits
from compute.model.capture import capture
from compute.model.engine import Scores
from compute.sae.dictionary import Dictionary, Encoding, Weights
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.experiments.featurelens.request import Additivity, Dose, Geometry, Preference, Sets
from store.query.reader import Reader
from tests.hypotheses import added_at
from tests.stores import make_run
from tests.studies import TASKS, WIDTH, K
from tests.tiny import D_MODEL


@pytest.fixture(scope="module")
def reader(tiny_store):
    return Reader(tiny_store, "tiny")


@pytest.fixture
def context(tiny_store, reader):
    return UnitContext(PreparedStudy(load_study(tiny_store.parent / "study")), reader)


@pytest.fixture
def plain(tiny_store, tiny_model):
    """A stored row -> its token's dense codes, the decoder, and plain passes with a delta added there."""
    lm = tiny_model()

    def at(row):
        ids, layer, position = lm.source.encode(row["prompt"], None), row["layer"], row["position"]
        decoder = torch.load(tiny_store.parent / f"study/sae/layer{layer}.sae.pt")["W_enc"]
        top = (next(capture(lm, [ids], [layer]))[layer][position] @ decoder.T).relu().topk(K)
        z = torch.zeros(WIDTH).scatter(0, top.indices, top.values)

        def logprobs(more, delta):
            with added_at(lm.hf, layer, position, delta[None]):
                return lm.hf(torch.tensor([ids + more])).logits[0, len(ids) - 1 :].log_softmax(-1)

        def tokens(delta, column="target"):
            target = lm.source.encode_target(row[column])
            return logprobs(target, delta)[range(len(target)), target]

        def text(delta):
            more = ()
            while len(more) < 12 and 0 not in more:
                more += (int(logprobs(more, delta)[-1].argmax()),)
            return lm.source.decode(more)

        return SimpleNamespace(
            z=z,
            decoder=decoder,
            tokens=tokens,
            text=text,
            ablation=lambda features: -z[features] @ decoder[features],
            effect=lambda delta: float((tokens(delta) - tokens(0 * delta)).mean()),
        )

    return at


def test_the_batch_edits_each_selected_feature_where_it_peaks(reader):
    sites = (
        "SELECT DISTINCT task, layer, position, features[1] FROM effects WHERE experiment = ? AND policy = ?"
    )
    expected = sorted(reader.query(sites, ["causal", "max_feature_activation"]).rows())
    assert len(expected) == len(TASKS)
    for experiment in ("edit", "dose", "preference"):
        assert sorted(reader.query(sites, [experiment, "max_feature_activation"]).rows()) == expected
    for view in ("non_additivity", "decoder_geometry"):
        assert (
            sorted(reader.query(f"SELECT task, layer, position, features[1] FROM {view}").rows()) == expected
        )
    for view in ("edit_outcomes", "set_effects", "preference_shifts"):
        assert reader.query(f"SELECT DISTINCT n_controls FROM {view}").item() == 3


def test_edits_and_their_greedy_text_equal_plain_passes(reader, plain):
    rows = reader.records("FROM edit_outcomes")
    assert len(rows) == 3 * len(TASKS) and {row["text_changed"] for row in rows} == {True, False}
    for row in rows:
        site, [feature] = plain(row), row["features"]
        amount = {"ablate": -site.z[feature], "scale": site.z[feature], "inject": 5.0}[row["mode"]]
        delta = amount * site.decoder[feature]
        before, after = site.tokens(0 * delta), site.tokens(delta)
        assert (row["text_before"], row["text_after"]) == (site.text(0 * delta), site.text(delta))
        assert row["tested"] == bool(amount)
        assert row["total_effect"] == pytest.approx(float((after - before).sum()), abs=1e-4)
        assert [row["probability_before"], row["probability_after"]] == pytest.approx(
            [float(before[0].exp()), float(after[0].exp())], rel=1e-3
        )


def test_greedy_text_is_batched_within_a_limit_and_skips_a_zero_delta(context, monkeypatch):
    first = context.prepared.cases[0]
    other = replace(first, task="other", ids=first.ids[::-1])
    edits = [
        feature_edit(context, "edit", Site(case, layer, position), [3], "inject", amount)
        for case, layer, position in ((first, 0, 1), (other, 2, 4))
        for amount in (0, 20)
    ]
    together = greedy.greedy_texts(context, edits)
    monkeypatch.setattr(context.lm, "pass_tokens", lambda: 1)
    assert greedy.greedy_texts(context, edits) == together
    assert [row["ids_before"] == row["ids_after"] for row in together] == [True, False, True, False]


def test_a_dose_of_one_is_exactly_zero_and_the_others_equal_plain_passes(reader, plain):
    rows = reader.records("FROM dose_response WHERE active")
    assert {row["dose"] for row in rows} == {0, 0.5, 1, 1.5, 2, 3}
    for row in rows:
        site = plain(row)
        expected = site.effect((1 - row["dose"]) * site.ablation([row["feature"]]))
        assert row["effect"] == pytest.approx(expected, abs=2e-5)
        assert ((row["effect"], row["js"], row["norm"]) == (0, 0, 0)) == (row["dose"] == 1)


def test_sets_hold_the_right_features_and_equal_plain_passes(reader, plain):
    rows = reader.records("FROM set_effects")
    assert sorted(row["set_size"] for row in rows) == sorted([1, 3, 5] * 2 * len(TASKS))
    catalog = reader.query("FROM feature_catalog JOIN selected_features USING (concept, layer) ORDER BY rank")
    finals = dict(reader.query("SELECT task, len(token_ids) - 1 FROM tasks").rows())
    for row in rows:
        site = plain(row)
        ranked = site.z.argsort(descending=True).tolist()
        if row["experiment"] == "top_set":
            ranked = catalog.filter(concept=row["concept"])["feature"].to_list()
            assert row["position"] == finals[row["task"]]
        assert row["features"] == ranked[: row["set_size"]]
        assert row["n_active"] == site.z[row["features"]].count_nonzero()
        assert row["effect"] == pytest.approx(site.effect(site.ablation(row["features"])), abs=2e-5)
    tested = reader.query("SELECT DISTINCT set_size FROM causal_comparisons WHERE experiment = 'top_set'")
    assert sorted(tested["set_size"]) == [1, 3, 5]


def test_excess_and_geometry_equal_dense_arithmetic(reader, plain):
    rows = reader.records("FROM non_additivity JOIN decoder_geometry USING (task, layer, position, features)")
    assert len(rows) == len(TASKS)
    for row in rows:
        site = plain(row)
        deltas = torch.stack([site.ablation([feature]) for feature in row["features"]])
        singles = [site.effect(delta) for delta in deltas]
        assert row["single_effects"] == pytest.approx(singles, abs=2e-5)
        assert row["excess"] == pytest.approx(site.effect(deltas.sum(0)) - sum(singles), abs=1e-4)
        assert row["norm_ratio"] == pytest.approx(float(deltas.sum(0).norm() / deltas.norm()), abs=1e-5)
        cosines = 1 - torch.pdist(site.decoder[row["features"]]) ** 2 / 2  # the rows have unit length
        assert [row["mean_cosine"], row["max_abs_cosine"]] == pytest.approx(
            [float(cosines.mean()), float(cosines.abs().max())], abs=1e-5
        )


def test_preference_equals_plain_passes(reader, plain):
    rows = reader.records("FROM preference_shifts")
    assert len(rows) == len(TASKS) * 3 * 2
    for row in rows:
        site, pool = plain(row), torch.sum if row["measure"] == "total" else torch.mean
        before, after = (
            float(pool(site.tokens(delta)) - pool(site.tokens(delta, "alternative")))
            for delta in (torch.zeros(D_MODEL), site.ablation(row["features"]))
        )
        found = [row["preference_before"], row["preference_after"], row["shift"]]
        assert found == pytest.approx([before, after, after - before], abs=1e-4)


@pytest.mark.parametrize("power", [1, 2])
def test_a_score_that_is_linear_in_the_edit_has_no_excess(context, tmp_path, power):
    def score(batches):
        deltas = (b.writes[0].added(torch.zeros(1), range(len(b.changes)))[:, 0] for b in batches)
        values = (np.r_[0, own.double().sum(-1)] ** power for own in deltas)
        return [[Scores(*[own] * len(Scores._fields))] for own in values]

    context.engine = SimpleNamespace(score=score)
    site = Site(context.prepared.cases[0], 2, 3)
    edits = additivity_edits(context, site, Additivity(features=site.most_active(context)[:2]))
    reader = make_run(tmp_path, {"additivity": {"effects": score_edits(context, edits)}})
    a, b = (float(edit.delta.sum()) for edit in edits[:2])
    assert abs(a * b) > 0.01
    excess = reader.query("SELECT excess FROM non_additivity").item()
    assert excess == pytest.approx(0 if power == 1 else 2 * a * b, abs=1e-5)


def with_decoder(context, rows):
    """A dictionary whose features all have the code 1 at every token."""
    weights = Weights(torch.zeros_like(rows), torch.ones(len(rows)), rows, torch.zeros(D_MODEL))
    context.dictionaries = {2: Dictionary(Encoding("standard"), weights)}
    return Site(context.prepared.cases[0], 2, 3)


@pytest.mark.parametrize(
    ("rows", "ratio", "cosine", "kind"),
    [
        ([[1, 0, 0], [0, 2, 0], [0, 0, 7]], 1, 0, "near independent"),
        ([[3, 0, 0], [4, 0, 0]], 7 / 5, 1, "aligned"),
        ([[3, 4, 0], [-3, -4, 0]], 0, -1, "cancelling"),
        ([[3, 0, 0], [0, 0, 0]], None, None, "untested"),
    ],
)
def test_orthogonal_decoders_give_ratio_one(context, tmp_path, rows, ratio, cosine, kind):
    site = with_decoder(context, torch.tensor(rows).float() @ torch.eye(3, D_MODEL))
    pairs = decoder_pairs(context, site, Geometry(features=range(len(rows))))
    [row] = make_run(tmp_path, {"geometry": pairs}).records("FROM decoder_geometry")
    assert (row["norm_ratio"], row["mean_cosine"], row["geometry"]) == pytest.approx((ratio, cosine, kind))


def test_a_set_larger_than_the_active_count_is_skipped_and_ties_go_to_the_lower_id(context):
    site = with_decoder(context, torch.eye(4, D_MODEL))
    assert [edit.features for edit in active_set_edits(context, site, Sets(controls=1))] == [
        (0,),
        (0, 1, 2),
    ]
    assert active_set_edits(context, replace(site, position=0), Sets(controls=1)) == []  # a masked sink


def test_one_feature_has_no_additivity_and_one_target_no_preference(context):
    case = replace(context.prepared.cases[0], alternatives=())
    assert additivity_edits(context, Site(case, 2, 3), Additivity(features=[1])) == []
    assert preference_edits(context, Site(case, 2, 3), Preference(features=[1], controls=2)) == []


def test_a_feature_that_never_fires_is_untested_with_nulls_and_no_zeros_in_its_ratios(context, tmp_path):
    site = Site(context.prepared.cases[0], 2, 3)
    idle = [feature for feature in range(WIDTH) if context.read(site.case.ids)[2].peak(feature) is None][:2]
    edits = [
        *(feature_edit(context, "edit", site, idle[:1], mode, controls=2) for mode in ("ablate", "inject")),
        feature_edit(context, "top_set", site, idle, controls=2),
        *dose_edits(context, site, Dose(features=idle[:1])),
        *additivity_edits(context, site, Additivity(features=idle)),
        *preference_edits(context, site, Preference(features=idle[:1], controls=2)),
    ]
    rows = {"effects": score_edits(context, edits), **decoder_pairs(context, site, Geometry(features=idle))}
    reader = make_run(tmp_path, {"edit": rows})
    for sql, expected in {
        "tested, specificity, tail FROM edit_outcomes WHERE mode = 'ablate'": (False, None, None),
        "tested, specificity > 0 FROM edit_outcomes WHERE mode = 'inject'": (True, True),
        "n_active, specificity, js_specificity FROM set_effects": (0, None, None),
        "active, monotonic FROM dose_response": (False, None),
        "excess, normalised_excess FROM non_additivity": (None, None),
        "geometry, norm_ratio FROM decoder_geometry": ("untested", None),
        "tested, specificity, tail FROM preference_shifts": (False, None, None),
    }.items():
        assert reader.query(f"SELECT DISTINCT {sql}").rows() == [expected], sql
