"""What dictionaries and lenses state, against the study: in `check`, in `run` and on the pages."""

import hashlib
import json
import shutil

import huggingface_hub
import pytest
import torch

import twinlens
from compute.builtin import DATA
from compute.lens.stored import stored_lens
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from compute.study.statements import conflict_warnings
from dashboard.figures.marks import escaped
from store.disk.runs import Run
from store.findings import conflicts
from store.query.reader import Reader
from tests.compute.model.bos import adding_bos
from tests.file_server import serving
from tests.hub import served_hub
from tests.lens_studies import FIT, TEXTS, write_lens_study
from tests.studies import write_study
from tests.tiny import D_MODEL, END, save_model

MODEL = "lab/Tiny-1M"
LENS = {"name": "theirs", "source": "lens.pt"}
READOUT = {"items": ["words.json"]}


@pytest.fixture
def study(hub, tiny_folder, tmp_path):
    """What the dictionaries and a lens state, and changes -> a study of `MODEL` on the mock hub."""
    shutil.copytree(tiny_folder(), hub.root / MODEL)

    def write(dictionary=None, lens=None, model=MODEL, bos=None, **changes):
        sections = {"sae": {}, "concepts": {}, "lens": None, "readout": None}
        if lens is not None:
            sections |= {"lens": [LENS], "readout": READOUT}
        sections["model"] = {} if bos is None else {"bos": bos}
        file = write_lens_study(tmp_path / "study", model, **sections | changes)
        (file.parent / "sae/config.json").write_text(json.dumps(dictionary or {}))
        matrices = {0: torch.ones(D_MODEL, D_MODEL), 3: torch.eye(D_MODEL) + 0.005}
        torch.save(
            {"J": matrices, "n_prompts": 1, "metadata": {"prepend_bos": False} | (lens or {})},
            file.parent / "lens.pt",
        )
        return file

    return write


def warned(file):
    return conflict_warnings(PreparedStudy(load_study(file)))


@pytest.mark.parametrize("name", [MODEL, "tiny-1m", "mirror/TINY_1M", "/models/Tiny-1M/", None])
def test_the_same_model_under_another_name_is_no_conflict(study, tiny_folder, tmp_path, name):
    stated = {"model_name": name, "prepend_bos": False}
    assert warned(study(stated, stated)) == []
    assert warned(study(stated, stated, shutil.copytree(tiny_folder(), tmp_path / "tiny-1m"))) == []


def test_base_against_instruct_is_a_conflict(study):
    stated = {"model_name": f"{MODEL}-Instruct"}
    end = f"on {MODEL}-Instruct, but this run's model is {MODEL}. The results may mean nothing."
    assert warned(study(stated, stated)) == [
        f"The dictionaries for layers 0 and 2 were trained {end}",
        f"The lens theirs was fitted {end}",
    ]


def test_a_folder_is_doubted_and_two_models_cannot_both_be_it(study, tiny_folder):
    [doubt] = warned(study({"model_name": "lab/a"}, model=tiny_folder()))
    assert "lab/a" in doubt and "give the folder that name" in doubt
    first, second = warned(study({"model_name": "lab/a"}, {"model_name": "lab/b"}, tiny_folder()))
    assert "names lab/b, so they cannot all" in first and "names lab/a, so they cannot all" in second


def test_a_folder_is_known_by_the_hubs_cache(tiny_folder, tmp_path, monkeypatch):
    def warnings(model):
        file = write_study(tmp_path / "study", model)
        (file.parent / "sae/config.json").write_text(json.dumps({"base_model": MODEL}))
        return warned(file)

    with served_hub(tmp_path, monkeypatch) as server:
        shutil.copytree(tiny_folder(), server.root / MODEL)
        assert warnings(tiny_folder())
        assert warnings(huggingface_hub.snapshot_download(MODEL)) == warnings(tiny_folder()) == []
        assert warnings(save_model(tmp_path / "tuned", seed=1))


def test_hashes_decide_over_names(study, tiny_model, tiny_folder, hub):
    ours, other = (tiny_model(kind).source.identity for kind in ("llama", "qwen3"))
    assert warned(study(lens={"model_id": "old-name", "model_identity": ours}, model=tiny_folder())) == []
    stated = {"model_id": tiny_folder().name, "model_identity": other}
    assert "whose files are not" in warned(study(lens=stated, model=tiny_folder()))[0]
    assert warned(study(lens=stated)) and "model.safetensors" not in hub.fetched


@pytest.mark.slow
def test_a_trained_dictionary_knows_its_model_by_the_weights(cli, tmp_path):
    model, file = save_model(tmp_path / "a/model"), tmp_path / "study/study.toml"
    options = ["--layers", "0,2", "--tokens", 1500, "--width", 48, "--k", 4]
    assert cli("sae", "train", "--model", model, "--out", tmp_path / "trained", *options)[0] == 0

    def warnings(folder):
        sae = {"source": str(tmp_path / "trained"), "layers": [0, 2], "k": 4}
        return warned(write_study(file.parent, folder, sae=sae))

    assert warnings(shutil.copytree(model, tmp_path / "renamed")) == []
    [text] = warnings(save_model(tmp_path / "b/model", seed=1))
    assert "whose files are not this run's" in text


def test_another_revision_is_a_conflict(study, hub):
    assert warned(study(lens={"model_name": MODEL, "model_revision": hub.commit})) == []
    [text] = warned(study(lens={"model_name": MODEL, "model_revision": "step1000"}))
    assert 'Set revision = "step1000"' in text


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("bos", [None, False, True])
@pytest.mark.parametrize("stated", [False, True])
def test_a_bos_conflicts_exactly_when_the_prompts_differ(study, tiny_folder, tmp_path, adds, bos, stated):
    model = adding_bos(tiny_folder(), tmp_path / "model") if adds else tiny_folder()
    found = warned(study({"prepend_bos": stated}, {"bos": stated}, model, bos))
    assert len(found) == 2 * (bos not in (None, stated))
    assert all(f"Set bos = {str(stated).lower()} in [model]" in text for text in found)


def test_no_setting_is_advised_where_none_would_help(study, hub):
    [text] = warned(study({"prepend_bos": True}, {"bos": False}))
    assert "no setting of bos suits all" in text
    settings = shutil.copytree(hub.root / MODEL, hub.root / "lab/none") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"bos_token": None}))
    [text] = warned(study({"prepend_bos": True}, model="lab/none", bos=True))
    assert "has no BOS token to add" in text


def test_calibration_prompts_that_bring_their_own_bos_count_as_with_one(study, tiny_folder, tmp_path):
    assert warned(study(lens={"bos": False, "input_ids": [[0, 5], [0, 6]]}, bos=True)) == []
    file = write_lens_study(tmp_path / "own", tiny_folder(), lens=[FIT])
    assert warned(file) == []
    (file.parent / "texts.txt").write_text("\n".join(END + text for text in TEXTS))
    assert warned(file)[0].startswith("The lens own was fitted with a BOS")


def test_a_k_that_replaces_the_files_is_a_conflict(study):
    assert warned(study({"k": 6})) == []
    assert "with k = 9, but the study sets k = 6" in warned(study({"k": 9}))[0]


def test_the_starter_leaves_the_bos_to_the_tokenizer():
    assert load_study(DATA / "starter" / "concepts").model.bos is None


@pytest.mark.slow
def test_check_run_and_the_pages_show_the_same_conflicts(study, cli, open_page, tmp_path, caplog):
    stated, store = {"model_name": "lab/other", "prepend_bos": True}, tmp_path / "store"
    file = study(stated, stated | {"skip_first_positions": 3}, bos=False)
    expected = warned(file)
    assert len(expected) == 4
    assert cli("run", file, "--only", "lens_reads", "--store", store)[0] == 0
    for command in (["check", file], ["runs", "tiny"]):
        code, out, _ = cli(*command, "--store", store)
        assert code == 0 and all(f"Warning: {text}" in out for text in expected)
    assert set(expected) <= set(caplog.messages)
    of_features = ["concepts", "features", "interventions", "concordance", "profiles"]
    pages = (
        dict.fromkeys(of_features, expected[:2])
        | dict.fromkeys(["lens_explorer", "lens_results"], expected[2:])
        | dict.fromkeys(["overview", "workbench"], expected)
    )
    for page, texts in pages.items():
        assert set(map(escaped, texts)) <= {box.value for box in open_page(store, page).warning}, page
    sql = "SELECT fitted_on, skip_first, source_layers, target_layer FROM lenses WHERE lens = 'theirs'"
    assert Reader(store, "tiny").query(sql).rows() == [("lab/other", 3, [0], 3)]
    assert stored_lens(Run(store, "tiny"), "theirs").source_layers == [0]


@pytest.mark.slow
def test_a_pinned_lens_is_fetched_by_the_first_run_alone(study, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "downloads"))
    content = (study(lens={"bos": True}).parent / "lens.pt").read_bytes()
    with serving({"/lens.pt": content}) as server:
        pinned = LENS | {"source": f"{server.url}/lens.pt", "sha256": hashlib.sha256(content).hexdigest()}
        file = write_lens_study(tmp_path / "pinned", MODEL, lens=[pinned], readout=None, model={"bos": False})
        assert warned(file) == server.ranges == [] and "not fetched now" in caplog.text
        for _ in range(2):
            twinlens.run(file, tmp_path / "store")
            shutil.rmtree(tmp_path / "downloads", ignore_errors=True)
            [text] = conflicts.of_lenses(Reader(tmp_path / "store", "tiny"))
            assert "with a BOS" in text and len(server.ranges) == 1
