"""A lens study from its file to its views, against plain passes of the model."""

import json
import shutil

import pytest
import torch

import twinlens
from compute.experiments.lens.reading import read_prompt
from compute.lens.files import load_lens, save_lens
from compute.lens.lens import Lens
from compute.lens.stored import refit, stored_lens
from compute.running.batch.runner import run_study
from compute.running.batch.summaries import unsupported
from compute.study.file import load_study
from store.disk.integrity import problems
from store.disk.runs import Run
from store.errors import TwinLensError
from store.experiments.lens import sentences as lens_findings
from store.findings import summary
from store.query.reader import Reader
from tests.lens_studies import FIT, SUMS, TEXTS, write_lens_study
from tests.stores import make_run
from tests.tiny import D_MODEL, save_model


@pytest.fixture(scope="module")
def finished(lens_store):
    return lens_store.parent


@pytest.fixture
def reader(finished):
    return Reader(finished / "store", "tiny")


@pytest.fixture
def study(tiny_folder, tmp_path):
    return lambda **changes: write_lens_study(tmp_path / "study", tiny_folder(), **changes)


@pytest.fixture
def copy(finished, tmp_path):
    return Run(shutil.copytree(finished / "store", tmp_path / "store"), "tiny")


def test_the_run_verifies_and_has_both_lenses_on_every_variant(reader):
    [run] = reader.runs()
    assert problems(run) == unsupported(run) == run.unfinished() == []
    found = reader.query(
        "SELECT lens, item_set, variant, n FROM lens_summary WHERE (rank_kind, subset) = ('exact', 'all')"
    )
    groups = [("sums", "space", 3), ("sums", "nospace", 3), ("words", "as_given", 2)]
    assert set(found.rows()) == {(lens, *group) for lens in ("own", "logit") for group in groups}
    assert [entry["name"] for entry in run.manifest().provenance["lenses"]] == ["own"]
    assert not list(run.cache.glob("*.checkpoint"))


@pytest.mark.parametrize("name", ["own", "logit"])
def test_stored_ranks_and_cells_equal_a_plain_pass(reader, tiny_model, name):
    lm, where = tiny_model(), "item = 'a' AND variant = 'space'"
    [ids] = reader.query(f"SELECT token_ids FROM lens_prompts WHERE {where}")["token_ids"].to_list()
    lens = stored_lens(reader.runs()[0], "own")
    with torch.no_grad():
        output = lm.hf(torch.tensor([ids]), output_hidden_states=True)
    states = [output.hidden_states[layer + 1][0] for layer in range(3)]
    states = [h @ lens.matrix(layer).T if name == "own" else h for layer, h in enumerate(states)]
    logits = torch.stack([*(lm.hf.lm_head(lm.hf.model.norm(h)) for h in states), output.logits[0]])
    fives = [i for i in range(lm.vocab_size) if lm.source.decode([i]).strip().lower() in ("5", "five", "五")]
    ranks = 1 + (logits[:, -1] > logits[:, -1, fives].max(-1, keepdim=True).values).sum(-1)
    sql = f"SELECT rank, layer, rank_output FROM lens_ranks WHERE {where} AND lens = ? AND role = 'intermediate'"
    assert len(fives) == 3
    assert reader.query(f"{sql} AND rank_kind = 'exact'", [name]).rows() == [
        (ranks[:3].min(), ranks[:3].argmin(), ranks[3])
    ]
    cells = reader.query(
        f"SELECT top_ids FROM lens_grid WHERE {where} AND lens = ? ORDER BY layer, position", [name]
    )
    assert cells["top_ids"].to_list() == logits.topk(8).indices.flatten(0, 1).tolist()


def test_the_fit_follows_its_recipe_and_describes_its_blocks(reader, tiny_model):
    lm, [run] = tiny_model(), reader.runs()
    stored = reader.query("SELECT token_ids FROM lens_calibration ORDER BY sequence")["token_ids"].to_list()
    assert stored == [list(lm.source.encode(text, False)[:8]) for text in TEXTS[1:4]]
    lens = stored_lens(run, "own")
    [row] = reader.records("FROM lenses WHERE lens = 'own'")
    assert (row["sha256"], row["source_layers"], row["same_model"]) == (lens.sha256, [0, 1, 2], True)
    for block in reader.records("FROM lens_blocks"):
        matrix = lens.matrix(block["layer"])
        assert block["identity_share"] == pytest.approx(
            float(matrix.trace() ** 2 / D_MODEL / matrix.square().sum()), rel=1e-4
        )
        assert -1 < block["half_cosine_off_identity"] < block["half_cosine"] < 1


def test_continuations_are_the_models_own_and_only_the_spaced_sums_are_sampled(reader, tiny_model):
    counts = "SELECT item_set, variant, kind, count(*) FROM lens_continuations GROUP BY ALL ORDER BY ALL"
    assert reader.query(counts).rows() == [
        ("sums", "nospace", "greedy", 3),
        ("sums", "space", "greedy", 3),
        ("sums", "space", "sample", 30),
        ("words", "as_given", "greedy", 1),
    ]
    lm = tiny_model()
    [row] = reader.records("FROM lens_continuations WHERE (item, variant, kind) = ('b', 'space', 'greedy')")
    ids = torch.tensor([lm.source.encode(SUMS[1]["prompt"], False)])
    assert (
        row["token_ids"] == lm.hf.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :].tolist()
    )


def test_findings_name_the_null_and_its_causes(reader):
    sums, words = lens_findings.sentences(reader)
    assert "On the 3 items of sums, the lens own" in sums and "not clearly unlike the logit lens" in sums
    assert "uninvolved digits" in sums and "uninvolved digits" not in words
    said = " ".join(lens_findings.warnings(reader))
    assert "only 0 of the 3 items of sums" in said and "spells 1 of the intermediates of sums" in said
    assert "fitted on" not in said


def test_a_typed_prompt_reads_as_the_same_item_did(reader, tiny_model, tmp_path):
    lm, prompt = tiny_model(), SUMS[0]["prompt"]
    rows = read_prompt(
        lm,
        {"own": stored_lens(reader.runs()[0], "own")},
        prompt,
        lm.source.encode(prompt, False),
        None,
        ["5", " "],
    )
    sql = "SELECT lens, rank_kind, rank FROM lens_ranks WHERE concept = '5' AND role = 'intermediate' {} ORDER BY ALL"
    live = make_run(tmp_path, {"live": rows}).query(sql.format(""))
    assert len(live) == 4 and live.equals(reader.query(sql.format("AND variant = 'space'")))


def test_a_lens_is_refitted_from_the_store_alone(copy, tiny_model):
    before = {layer: matrix.clone() for layer, matrix in stored_lens(copy, "own").stored.items()}
    shutil.rmtree(copy.weights)
    with pytest.raises(TwinLensError, match="not in this store"):
        stored_lens(copy, "own")
    again = refit(tiny_model(), copy, "own")
    torch.testing.assert_close(again.stored, before)
    assert stored_lens(copy, "own").sha256 == again.sha256
    with pytest.raises(TwinLensError, match="no token ids"):
        refit(tiny_model(), copy, "logit")


@pytest.mark.slow
def test_changes_recompute_only_what_they_touch_and_a_lost_lens_never_mixes(copy, study):
    def reads():
        return {unit.name for unit in copy.units() if unit.stage == "lens_reads"}

    def run(**changes):
        return run_study(load_study(study(**changes)), copy.root)

    reader, both, before = Reader(copy.root, "tiny"), reads(), {unit.name for unit in copy.units()}
    fewer = {"items": ["sums.json"], "gate": False}
    run(readout=fewer)
    redone = {unit.stage for unit in copy.units() if unit.name not in before}
    assert redone == {f"lens_{end}" for end in ("items", "flags", "scores", "edits", "grades")}
    assert run(readout=fewer) == 0
    shutil.rmtree(copy.weights)
    assert run(readout=fewer) > 0
    assert reads() < both and copy.weights.exists()
    assert reader.query("SELECT DISTINCT gated FROM lens_gate").rows() == [(None,)]
    run()
    assert (
        reader.query("SELECT sha256 FROM lenses WHERE lens = 'own'").item() == stored_lens(copy, "own").sha256
    )
    written = [copy.path_of(unit.files[0]) for unit in copy.units() if unit.stage == "lens_reads"]
    [lens_file] = copy.weights.iterdir()
    assert reads() == both and all(path.stat().st_mtime > lens_file.stat().st_mtime for path in written)


def test_a_lens_of_another_model_is_read_with_a_warning(finished, tmp_path):
    [file] = (finished / "store/weights").rglob("*.pt")
    other = save_model(tmp_path / "other", seed=1)
    given = [{"name": "theirs", "source": str(file), "sha256": load_lens(file).sha256.upper()}]
    file = write_lens_study(tmp_path / "study", other, lens=given, readout={"items": ["words.json"]})
    twinlens.run(file, tmp_path / "store", only="lens_reads")
    reader = Reader(tmp_path / "store", "tiny")
    assert any("The lens theirs was fitted on" in text for text in summary.warnings(reader))
    assert reader.query("SELECT count(*) FROM lens_ranks WHERE lens = 'theirs'").item() > 0
    assert stored_lens(reader.runs()[0], "theirs").sha256 == given[0]["sha256"].lower()
    assert str(tmp_path) not in json.dumps(reader.runs()[0].manifest().model_dump())


def test_check_shows_the_ids_of_prompts_and_spellings(study, cli, tiny_model, caplog):
    code, out, _ = cli("check", study(readout={"items": ["sums.json"], "generate": True}))
    source = tiny_model().source
    assert (
        code == 0 and f"sums/a (space): {source.spelled_out(source.encode('(2 + 3) * 4 = ', False))}" in out
    )
    assert source.spelled_out(source.encode_target(" five")) in out and '"81": no single token' in out
    assert "own: a jacobian lens, to fit on 3 prompts" in out and "arithmetic/" in out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lens": [FIT | {"name": "logit"}]}, "always read"),
        ({"lens": [FIT, FIT]}, "same name"),
        ({"lens": FIT}, "two brackets"),
        ({"lens": [{"name": "a"}]}, "either source"),
        ({"lens": [FIT | {"skip": 2}]}, "unknown field lens.0.skip"),
        ({"lens": [FIT | {"n_prompts": 9}]}, "needs 9 prompts"),
        ({"lens": [FIT | {"target_layer": 4}]}, "out of range"),
        ({"lens": [{"name": "a", "source": "wide.pt", "skip_first": 2}]}, "goes with prompts"),
        ({"lens": [{"name": "a", "source": "wide.pt"}]}, "is 8 wide"),
        ({"lens": [{"name": "a", "source": "wide.pt", "sha256": "0" * 64}]}, "not the expected"),
        ({"lens": [{"name": "a", "source": "absent.pt"}]}, "is not a file"),
        ({"lens": [{"name": "a", "source": "https://me:key@example.invalid/a.pt"}]}, "no password"),
        ({"readout": {"gate": False}}, "nothing to read"),
        ({"readout": {"items": ["sums.json", {"source": "words.json", "name": "sums"}]}}, "Two sets"),
        ({"readout": {"items": [{"source": "sums.json", "sha256": "0" * 64}]}}, "correct the hash"),
        ({"readout": {"items": [{"source": "sums.json", "nam": "x"}]}}, "Did you mean name"),
        ({"readout": {"items": ["long.json"]}}, "Shorten it"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_stored(study, cli, tmp_path, changes, message):
    file = study(**changes)
    save_lens(Lens({0: torch.ones(8, 8)}, 1), file.with_name("wide.pt"))
    file.with_name("long.json").write_text(json.dumps([SUMS[0] | {"prompt": "1 + " * 120}]))
    code, _, error = cli("run", file, "--store", tmp_path / "store")
    assert code == 2 and message in error and not (tmp_path / "store/runs").exists()


@pytest.mark.slow
def test_ranks_from_blocks_past_an_early_target_are_pointed_out(reader, study, tmp_path):
    assert "does not transport" not in " ".join(lens_findings.warnings(reader))
    results = twinlens.run(study(lens=[FIT | {"target_layer": 1}]), tmp_path / "store")
    ranks = results.sql(
        "FROM lens_ranks WHERE (lens, role, rank_kind) = ('own', 'intermediate', 'exact') AND variant <> 'nospace'"
    ).drop_nulls("rank")
    borrowed = (ranks["rank"] < ranks["rank_transported"]).sum()
    said = " ".join(lens_findings.warnings(Reader(tmp_path / "store", "tiny")))
    assert borrowed and f"For {borrowed} of {len(ranks)} intermediates" in said


def test_an_items_target_without_its_space_is_pointed_out(cli, study, caplog):
    file = study()
    (file.parent / "words.json").write_text(
        '[{"prompt": "sat on the", "target": "mat", "intermediates": ["cat"]}]'
    )
    assert cli("check", file)[0] == 0 and "words.json" in caplog.text and "'themat'" in caplog.text


def test_fewer_grids_change_no_score(study, reader, tmp_path):
    folder = study(lens=None, readout={"items": ["sums.json", "words.json"], "grids": 1, "gate": False})
    twinlens.run(folder, tmp_path / "store", only="lens_reads")
    fewer = Reader(tmp_path / "store", "tiny")
    assert fewer.query("SELECT DISTINCT item FROM lens_grid ORDER BY 1")["item"].to_list() == ["**pet**", "a"]
    sql = "SELECT item, variant, spelling, ranks FROM lens_exact WHERE lens = 'logit' ORDER BY ALL"
    assert fewer.query(sql).equals(reader.query(sql))
