"""Every experiment on dictionaries outside the residual, against plain hooks."""

import shutil

import pytest
import torch
import transformers

import twinlens
from compute.experiments.screens import ablations as screen
from compute.model.language_model import LanguageModel
from compute.model.places import Place, has, residual_directions
from compute.model.source import ModelSource
from compute.sae.file import DictionaryFile
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from store.experiments.pairs import sentences as words
from store.query.reader import Reader
from tests.dashboard.test_pages import PAGES
from tests.hypotheses import PAIRS, TASKS, write_test_study
from tests.lens_studies import write_lens_study
from tests.sites import KINDS, AtSites
from tests.studies import LAYERS, unit_names, write_csv, write_study
from tests.tiny import save_model

NATS = 1e-4
_QUICK = {("gemma2", "before gain"), ("llama", "head")}


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [
        pytest.param(architecture, kind, marks=() if (architecture, kind) in _QUICK else pytest.mark.slow)
        for architecture in ("llama", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite")
        for kind in KINDS
    ],
)
def test_ablating_features_equals_hooks(tiny_folder, tmp_path, architecture, kind):
    oracle = AtSites(tiny_folder(architecture), kind)
    sae = oracle.write(tmp_path / "own") | {"layers": [0, 3]}
    session = twinlens.load(
        write_test_study(tmp_path, tiny_folder(architecture), sae=sae), store=tmp_path / "store"
    )
    ids, strongest = oracle.ids(TASKS[0][0]), []
    for layer in (0, 3):
        codes = oracle.codes(layer, oracle.value(ids, oracle.reads, layer))[1:]
        found = session.features(TASKS[0][0], layer).sort("position", "feature")
        assert found["activation"].to_list() == pytest.approx(codes[codes > 0].tolist(), abs=1e-5)
        strongest.append((layer, int(codes[-1].argmax())))
    # Together, the later feature is read from what the earlier ablation has left.
    for placed in (strongest[:1], strongest[1:], strongest):
        rows = session.test(TASKS, features=placed, controls=2).rows.filter(condition="edit")
        assert rows["effect"].abs().max() > 10 * NATS
        for row in rows.to_dicts():
            expected = oracle.scaled(
                oracle.ids(row["prompt"]), row["target"], placed, row["positions"], foil=row["foil"]
            )
            assert row["effect"] == pytest.approx(expected, abs=NATS)


def test_a_session_loads_only_the_layers_that_it_is_asked_about(tiny_study, tmp_path, monkeypatch):
    loaded, load = [], DictionaryFile.load
    monkeypatch.setattr(
        DictionaryFile, "load", lambda file, device: loaded.append(file.layer) or load(file, device)
    )
    session = twinlens.load(tiny_study(), store=tmp_path / "store")
    [feature, *_] = session.features(TASKS[0][0], 2)["feature"]
    session.test(TASKS, layer=2, features=[feature], controls=2)
    assert loaded == [2]


@pytest.fixture(scope="module", params=["before gain", "head", "attn"])
def whole(request, tmp_path_factory):
    """A study with every stage on a Gemma whose heads together are wider than its residual."""
    folder = tmp_path_factory.mktemp("sites")
    model = save_model(folder / "model", "gemma2", head_dim=12)
    oracle = AtSites(model, request.param)
    (folder / "study").mkdir()
    write_csv(folder / "study/pairs.csv", ["prompt", "counterfactual", "target", "foil"], PAIRS)
    write_csv(folder / "study/own.csv", ["prompt", "target", "foil"], TASKS)
    test = {
        "name": "mean",
        "tasks": "own.csv",
        "concept": "animals",
        "mode": "mean",
        "controls": 3,
        "screen": True,
    }
    sections = {
        "concepts": {"corpus": "texts.txt"},
        "causal": {},
        "test": [test],
        "pairs": [{"tasks": "pairs.csv"}],
    }
    study = write_lens_study(folder / "study", model, sae=oracle.write(folder / "study/own"), **sections)
    return twinlens.run(study, folder / "store"), oracle, folder


@pytest.mark.slow
def test_no_stage_is_lost_and_none_shares_a_reading_with_the_residuals(whole):
    _, oracle, folder = whole
    own = unit_names(folder / "study/study.toml")
    text = (folder / "study/study.toml").read_text().replace(f'"{folder}/study/own"', '"sae", k = 6')
    (folder / "study/residual.toml").write_text(text)
    usual = unit_names(folder / "study/residual.toml")
    assert list(own) == list(usual)
    for stage in ("activations", "baseline_reads", "causal", "feature_reads", "concepts", "corpus"):
        assert not set(own[stage]) & set(usual[stage]), stage
    [entry, _] = Reader(folder / "store", "tiny").runs()[0].manifest().provenance["dictionaries"]
    assert (entry["reads"], entry["writes"]) == (oracle.reads, oracle.writes)


@pytest.mark.slow
def test_each_experiments_edits_equal_hooks(whole):
    results, oracle, _ = whole
    rows = results.sql(
        """FROM effects WHERE condition = 'edit' AND active AND len(features) > 0 AND mode <> 'inject'
           QUALIFY row_number() OVER (PARTITION BY experiment ORDER BY abs(effect) DESC) <= 3"""
    )
    assert {"causal", "dose", "additivity", "triage", "lens_prediction"} < set(rows["experiment"])
    for row in rows.to_dicts():
        placed = [(row["layer"], feature) for feature in row["features"]]
        expected = oracle.scaled(
            oracle.ids(row["prompt"]), row["target"], placed, [row["position"]], row["coefficient"]
        )
        assert row["effect"] == pytest.approx(expected, abs=NATS), row["experiment"]
    screened = (
        "FROM screen_effects JOIN tasks USING (task) WHERE test IS NULL ORDER BY abs(effect) DESC LIMIT 5"
    )
    for row in results.sql(screened).to_dicts():
        expected = oracle.scaled(
            row["token_ids"], row["target"], [(row["layer"], row["feature"])], [row["position"]]
        )
        assert row["effect"] == pytest.approx(expected, abs=NATS)


@pytest.mark.slow
def test_an_estimate_of_one_step_is_the_slope_halfway_along_its_groups_edit(whole, monkeypatch):
    _, oracle, folder = whole
    prepared = PreparedStudy(load_study(folder / "study/study.toml"))
    case = prepared.cases[0]
    monkeypatch.setattr(screen, "STEPS", 1)
    monkeypatch.setattr(screen, "GROUPS", len(case.ids))
    rows = screen.screen_rows(UnitContext(prepared, Reader(folder / "store", "tiny")), [case], exact_up_to=0)
    last = len(case.ids) - 1
    own = [row for row in rows if (row["layer"], row["position"]) == (2, last)]
    edit = list(case.ids), case.target.text, [(2, row["feature"]) for row in own], [last]
    slope = (oracle.scaled(*edit, 0.49) - oracle.scaled(*edit, 0.51)) / 0.02
    assert sum(row["estimate"] for row in own) == pytest.approx(slope, rel=0.02)


@pytest.mark.slow
def test_reconstruction_and_the_baseline_are_of_what_the_dictionary_writes(whole):
    results, oracle, _ = whole
    prompts = results.view("prompts").to_dicts()
    read, written = (
        [oracle.value(p["token_ids"], site, 2)[1:] for p in prompts] for site in (oracle.reads, oracle.writes)
    )
    rebuilt, y = oracle.codes(2, torch.cat(read)) @ oracle.decoders[2], torch.cat(written)
    explained = 1 - (y - rebuilt).square().sum() / (y - y.mean(0)).square().sum()
    assert results.view("layer_metrics").filter(layer=2)["variance_explained"][0] == pytest.approx(
        float(explained), rel=1e-4
    )

    row = results.sql(
        """SELECT name AS concept, layer, token_ids, target, positions, effect FROM claims
           JOIN claim_tasks USING (claim) JOIN claim_effects USING (claim, task)
           WHERE source = 'baseline' AND condition = 'edit' ORDER BY norm DESC"""
    ).row(0, named=True)
    inside, outside = (
        torch.cat(
            [
                oracle.value(p["token_ids"], oracle.writes, row["layer"])[1:]
                for p in prompts
                if p["split"] == "train" and (p["concept"] == row["concept"]) == own
            ]
        ).mean(0)
        for own in (True, False)
    )
    unit = torch.nn.functional.normalize(inside - outside, dim=0)
    deltas = {(oracle.writes, row["layer"]): lambda h: -(h @ unit)[..., None] * unit}
    expected = oracle.effect(row["token_ids"], row["target"], None, row["positions"], deltas)
    assert row["effect"] == pytest.approx(expected, abs=NATS)


@pytest.mark.slow
def test_pairs_patch_what_the_dictionary_writes_and_say_so(whole):
    results, oracle, folder = whole
    rows = results.sql(
        """FROM patch_effects JOIN patch_pairs USING (task)
           WHERE layer = 2 AND (basis = 'block' OR basis = 'feature' AND k = 4)"""
    )
    assert set(rows["basis"]) == {"block", "feature"}
    for row in rows.to_dicts():
        both = row["token_ids"], row["counterfactual_ids"]
        if row["basis"] == "block":
            before, after = (oracle.value(ids, oracle.writes, 2) for ids in both)
        else:
            codes = (oracle.codes(2, oracle.value(ids, oracle.reads, 2))[:, row["members"]] for ids in both)
            before, after = (z @ oracle.decoders[2][row["members"]] for z in codes)
        deltas = {(oracle.writes, 2): lambda _, delta=after - before: delta}
        expected = oracle.effect(both[0], row["target"], row["foil"], list(range(len(both[0]))), deltas)
        assert row["effect"] == pytest.approx(expected, abs=NATS)
    blocks = results.view("patch_blocks")
    assert blocks["attributed"].to_list() == pytest.approx(blocks["exact"].to_list(), abs=0.02)
    assert "Only part of a layer was traced" in words.sentences(Reader(folder / "store", "tiny"))[0]


@pytest.mark.slow
def test_a_lens_is_given_the_change_at_the_blocks_output(whole):
    results, oracle, _ = whole
    sql = """FROM lens_estimates JOIN effects USING (edit_id) WHERE condition = 'edit'
             ORDER BY abs(first_order) DESC LIMIT 2"""
    for row in results.sql(sql).to_dicts():
        ids, layer, token = oracle.ids(row["prompt"]), row["layer"], oracle.ids(row["target"])[0]
        delta = torch.zeros(len(ids), oracle.width)
        delta[-1] = -row["activations"][0] * oracle.decoders[layer][row["features"][0]]
        with oracle.hook(oracle.writes, layer, lambda h, delta=delta: h + delta):
            edited = oracle.value(ids, "resid", layer)
        change = edited - oracle.value(ids, "resid", layer)
        up, down = (
            oracle.logprobs(ids, {("resid", layer): lambda h, by=step * change: h + by})[-1, token]
            for step in (0.01, -0.01)
        )
        assert row["first_order"] == pytest.approx(float(up - down) / 0.02, rel=0.02)


@pytest.mark.slow
def test_a_live_job_finds_the_site_from_the_store_alone(whole, tmp_path):
    results, _, folder = whole
    store = shutil.copytree(folder / "store", tmp_path / "store")
    row = results.sql(
        "FROM effects WHERE experiment = 'dose' AND condition = 'edit' AND coefficient = 0 ORDER BY abs(effect) DESC"
    ).row(0, named=True)
    (folder / "study/own").rename(folder / "away")
    try:
        live = twinlens.probe(
            "tiny", row["layer"], row["features"][0], row["prompt"], row["target"], store=store
        )
    finally:
        (folder / "away").rename(folder / "study/own")
    assert live["effect"][0] == pytest.approx(row["effect"], abs=NATS)


@pytest.mark.slow
def test_every_page_draws_them(whole, open_page):
    for page in PAGES:
        assert not open_page(whole[2] / "store", page).error, page
    feature = open_page(whole[2] / "store", "features", layer=LAYERS[0], feature=1)
    assert feature.title[0].value.startswith(f"Feature 1 of layer {LAYERS[0]} (")
    assert any("edited in" in caption.value for caption in feature.caption)


@pytest.mark.parametrize("site", ["head", "attn", "mlp", "mlp_added"])
def test_a_direction_reaches_the_residual_through_the_projection_and_a_gemmas_gain(tiny_model, site):
    lm, directions = tiny_model("gemma2"), torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    block = lm.blocks[1]
    expected = directions @ block.self_attn.o_proj.weight.T if site == "head" else directions
    if site != "mlp_added":
        expected = expected * (
            1 + (block.post_feedforward_layernorm if site == "mlp" else block.post_attention_layernorm).weight
        )
    found = residual_directions(lm, Place(1, site), directions)
    assert torch.cosine_similarity(found, expected).tolist() == pytest.approx([1] * 3, abs=1e-5)


@pytest.mark.slow
def test_steering_with_a_feature_of_the_heads_adds_its_direction_in_the_residual(tmp_path):
    oracle = AtSites(model := save_model(tmp_path / "model", "gemma2", head_dim=12), "head")
    study = write_test_study(tmp_path, model, sae=oracle.write(tmp_path / "own"))
    session, block = twinlens.load(study, store=tmp_path / "store"), oracle.blocks[2]
    direction = block.self_attn.o_proj(oracle.decoders[2][5]) * (1 + block.post_attention_layernorm.weight)
    asked = {"layer": 2, "strengths": [0, 2], "temperature": 0, "samples": 1, "controls": 1, "max_tokens": 6}
    by_feature, by_direction = (
        session.steer([TASKS[0][0]], **asked, **subject)
        .rows.filter(condition="edit")
        .sort("strength")["text"]
        .to_list()
        for subject in ({"features": [5]}, {"direction": direction.detach().numpy()})
    )
    assert by_feature == by_direction and by_feature[0] != by_feature[1]


def test_a_norm_after_attention_is_never_taken_for_one_before_the_mlp(tmp_path, tiny_folder):
    shutil.copytree(tiny_folder(), tmp_path / "olmo")
    sizes = {
        "hidden_size": 32,
        "num_attention_heads": 4,
        "num_hidden_layers": 4,
        "vocab_size": 400,
        "eos_token_id": 0,
    }
    transformers.AutoConfig.for_model("olmo2", **sizes).save_pretrained(tmp_path / "olmo")
    shell = LanguageModel.shell(ModelSource(str(tmp_path / "olmo")))
    assert [has(shell, Place(1, site)) for site in ("mlp_normalised", "mlp_in", "attn_added")] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("architecture", "kind", "changes", "message"),
    [
        ("cohere", "before gain", {}, "needs the result of the norm before the MLP"),
        ("opt", "mlp", {}, "needs what the MLP adds to the residual, which cannot be found"),
        ("llama", "head", {"head_dim": 12}, "output projection, values of width 32, but .* has width 48"),
    ],
)
def test_a_site_that_the_model_lacks_is_refused(tiny_folder, tmp_path, architecture, kind, changes, message):
    sae = AtSites(tiny_folder(), kind).write(tmp_path / "own")
    with pytest.raises(TwinLensError, match=message):
        unit_names(write_study(tmp_path, save_model(tmp_path / "model", architecture, **changes), sae=sae))
