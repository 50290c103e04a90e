"""A study's tests: what is refused before any weights load, and what is recomputed."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import twinlens
from compute.experiments.tests.stages import TESTS
from compute.model.language_model import LanguageModel
from compute.study.directions import read_direction
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from tests.hypotheses import TASKS, drawn, write_test_study
from tests.studies import unit_names
from tests.tiny import D_MODEL

DIRECTION = {"layer": 1, "direction": "u.npy"}
FEATURE = {"layer": 0, "features": [1]}


@pytest.fixture
def refusal(tiny_folder, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(LanguageModel, "load", lambda *_: pytest.fail("weights were loaded"))

    def refuse(*tests, architecture="llama", then=lambda: None, **changes):
        study = write_test_study(tmp_path, tiny_folder(architecture), *tests, **changes)
        then()
        code, _, error = cli("run", study, "--store", tmp_path / "store")
        assert code == 2 and not (tmp_path / "store/runs").exists()
        return error

    return refuse


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (
            {},
            "in section 1 of [[test]], give one of features, concept, direction, token, heads, neurons and edges",
        ),
        (FEATURE | DIRECTION, "not features and direction"),
        ({"features": [1]}, "add layer"),
        ({"features": [[0, 1]], "layer": 0}, "delete layer"),
        ({"features": [1, [0, 2]], "layer": 0}, "pairs of layer and feature"),
        ({"features": [], "layer": 0}, "features of one layer"),
        ({"features": [1, 1], "layer": 0}, "only once"),
        ({"features": [1], "layer": [0, 2]}, "given as pairs"),
        ({"features": [64], "layer": 0}, "no feature 64 at layer 0. Choose from 0 to 63"),
        ({"features": [-1], "layer": 0}, "no feature -1"),
        ({"features": [1], "layer": 1}, "no dictionary for layer 1"),
        ({"concept": "cats"}, "No labelled prompt has the concept 'cats'"),
        (FEATURE | {"site": "mlp"}, "only a direction has a site"),
        (FEATURE | {"mode": "scale"}, "scale needs a coefficient"),
        (FEATURE | {"coefficient": 2}, "takes no coefficient"),
        (FEATURE | {"positions": "first"}, '"peak", "last" or a list'),
        (FEATURE | {"positions": [5]}, "own.csv, row 2: position 5 is outside"),
        (FEATURE | {"positions": [-6]}, "Choose from -5 to 4"),
        (FEATURE | {"control": 9}, "Did you mean controls?"),
        (FEATURE | {"reference": "own.txt"}, "is not a file"),
        (DIRECTION | {"layer": 4}, "layers 0 to 3"),
        (DIRECTION | {"layer": -1, "site": "attn"}, "no attention module"),
        ({"heads": [[1, 4]]}, "no head 4. Choose from 0 to 3"),
        ({"heads": [[1, 1]], "mode": "scale", "coefficient": 2}, "ablate, mean or interchange"),
    ],
)
def test_a_bad_test_is_refused(refusal, test, words):
    assert words in refusal(test)


def test_what_the_study_or_the_model_lacks_is_named(refusal):
    assert "Add [sae]" in refusal(FEATURE, sae=None)
    assert "no attention heads" in refusal({"heads": [[0, 0]]}, architecture="qwen3_5_text")
    assert "no MLP module" in refusal(DIRECTION | {"site": "mlp"}, architecture="opt")
    assert "two are named 'feature 1 of layer 0'" in refusal(FEATURE, FEATURE)
    assert "[[test]], with two brackets" in refusal(test={"tasks": "own.csv"})


def test_bad_tasks_are_refused(refusal, tmp_path):
    assert "row 2: the foil is the target" in refusal(DIRECTION, tasks=[("The cat", " sat", " sat")])
    assert "no token but attention sinks" in refusal(DIRECTION, tasks=[("The", " cat")])
    (tmp_path / "same.txt").write_text("\n".join(prompt + target for prompt, target, _ in TASKS))
    assert "not one of the test's own prompts" in refusal(
        DIRECTION | {"mode": "mean", "reference": "same.txt"}
    )
    (tmp_path / "other.csv").write_text("clean_prefix,clean_answer\nThe cat, sat\n")
    line = 'columns = { prompt = "clean_prefix", target = "clean_answer" }'
    assert f"under [[test]]: {line}" in refusal(DIRECTION | {"tasks": "other.csv"})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (np.ones(31), "the shape [31], but the model has the width 32"),
        (np.ones((32, 2)), "the shape [32, 2]"),
        (np.ones((2, 32)), "holds 2 vectors, and layer lists 1"),
        (np.zeros(32), "is all zeros"),
        (np.r_[np.nan, np.ones(31)], "holds nan"),
        (np.r_[np.inf, np.ones(31)], "infinity"),
        (np.ones(32, complex), "real numbers"),
        (np.array(["a"] * 32), "real numbers"),
    ],
)
def test_a_bad_direction_is_refused(refusal, tmp_path, content, words):
    assert words in refusal(DIRECTION, then=lambda: np.save(tmp_path / "u.npy", content))


class Leaves:
    """Unpickling it would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("u.npy", lambda file, value: np.save(file, np.array([value], dtype=object))),
        ("u.npy", lambda file, value: file.write_bytes(pickle.dumps(value))),
        ("u.pt", lambda file, value: torch.save(value, file)),
        ("u.pt", lambda file, _: file.write_bytes(b"")),
        ("u.pt", lambda file, _: file.write_text("1, 2, 3")),
        ("u.npy", lambda file, _: file.write_bytes(b"")),
        ("u.safetensors", lambda file, _: file.write_text("1, 2, 3")),
    ],
)
def test_nothing_in_a_direction_file_is_run(tmp_path, name, save):
    save(tmp_path / name, Leaves(tmp_path / "ran"))
    with pytest.raises(TwinLensError, match="plain numbers"):
        read_direction(tmp_path / name, [0], D_MODEL)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("u.npy", lambda file, u: np.save(file, u.astype(np.float64) * 1e200)),
        ("u.npy", lambda file, u: np.save(file, u[None])),
        ("u.npy", lambda file, u: np.save(file, u[:, None].astype(">f4"))),
        ("u.PT", lambda file, u: torch.save(torch.nn.Parameter(torch.from_numpy(u)), file)),
        ("u.pt", lambda file, u: torch.save({"direction": torch.from_numpy(u)}, file)),
        ("u.pt", lambda file, u: torch.save([torch.from_numpy(u)] * 2, file)),
        ("u.pt", lambda file, u: torch.save(dict(enumerate(torch.from_numpy(np.stack([-u, u, u])))), file)),
        ("u.safetensors", lambda file, u: save_file({"any name": u}, file)),
    ],
)
def test_a_direction_is_read_as_people_save_it(tmp_path, name, save):
    u = drawn(D_MODEL)
    save(tmp_path / name, u)
    np.testing.assert_allclose(
        read_direction(tmp_path / name, [1, 2], D_MODEL), [u / np.linalg.norm(u)] * 2, atol=1e-6
    )


def test_a_file_of_several_tensors_is_not_guessed_at(tmp_path):
    save_file({"weight": drawn(1, D_MODEL), "bias": drawn(1)}, tmp_path / "probe.safetensors")
    with pytest.raises(TwinLensError, match=r"'bias', 'weight'|'weight', 'bias'"):
        read_direction(tmp_path / "probe.safetensors", [1], D_MODEL)


def test_the_default_controls_are_enough_for_the_family(tiny_folder, tmp_path):
    tests = [{"layer": 0, "features": [feature]} for feature in range(11)]
    for family, controls in ((tests[:10], 199), (tests, 219)):
        prepared = PreparedStudy(load_study(write_test_study(tmp_path, tiny_folder(), *family)))
        assert {test.controls for test in TESTS.in_study(prepared)} == {controls}


def test_no_model_has_too_few_heads_for_a_grade(tiny_folder, tmp_path, cli, caplog):
    study = write_test_study(tmp_path, tiny_folder(), {"heads": [[1, 1]]})
    assert "with 199 controls" in cli("check", study)[1] and "a grade needs" not in caplog.text
    cli("check", write_test_study(tmp_path, tiny_folder(), {"heads": [[1, 1]], "controls": 15}))
    assert "a grade needs 19 controls, and it has 15" in caplog.text


def test_a_change_renames_just_the_units_that_it_affects(tiny_folder, tmp_path):
    def renamed(*tests, then=lambda: None, **changes):
        study = write_test_study(tmp_path, tiny_folder(), *tests, **changes)
        then()
        return [name not in before for name in unit_names(study)["tests"]]

    test = DIRECTION | {"name": "mine"}
    before = unit_names(write_test_study(tmp_path, tiny_folder(), test))["tests"]
    assert len(before) == 2, "one unit measures it, and one stores its direction"
    assert renamed(test, FEATURE) == [False, False, True]
    assert renamed(test, sae=None) == [False, False]
    assert renamed(test, seed=1) == renamed(test, tasks=TASKS[:2]) == [True, True]
    changes = {
        "min_effect": 0.5,
        "controls": 39,
        "layer": 2,
        "site": "mlp",
        "mode": "mean",
        "positions": "last",
    }
    for name, value in changes.items():
        assert renamed(test | {name: value}) == [True, True], name
    assert renamed(test, then=lambda: np.save(tmp_path / "u.npy", drawn(D_MODEL, seed=1))) == [True, True]


@pytest.mark.slow
def test_a_concepts_test_edits_its_selected_feature_and_waits_only_for_the_selection(
    tiny_folder, tmp_path, cli
):
    tests = [{"name": "a", "concept": "german", "controls": 3}, DIRECTION | {"controls": 3}]
    study = write_test_study(tmp_path, tiny_folder(), *tests, concepts={}, causal={})
    results = twinlens.run(study, tmp_path / "store", only="tests")
    selected = results.sql("SELECT [layer], [feature] FROM selected_features WHERE concept = 'german'").row(0)
    assert results.sql("SELECT layers, features FROM test_settings WHERE test = 'a'").row(0) == selected
    assert len(results.view("test_verdicts")) == 2 and results.view("effects").is_empty()
    assert cli("verify", "--store", tmp_path / "store")[0] == 0
