import dataclasses
import json
import shutil

import pytest
import torch

from compute.lens.files import load_lens
from compute.lens.fitting.autograd import autograd_rows
from compute.lens.fitting.cost import estimate
from compute.lens.fitting.fit import fit, prompts_done
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import plan_fit, read_calibration
from compute.lens.lens import merge
from compute.model.source import ModelSource
from compute.progress import Progress
from store.errors import TwinLensError
from tests.tiny import END

PROMPTS = [
    tuple(range(start, start + length)) for start, length in [(5, 9), (40, 20), (90, 6), (7, 12), (3, 8)]
]


class KilledAfter(Progress):
    def __init__(self, prompts):
        self.left = prompts

    def advance(self, steps=1):
        self.left -= steps
        if not self.left:
            raise KeyboardInterrupt


@pytest.fixture
def lm(tiny_model):
    return tiny_model()


@pytest.fixture
def plan(lm):
    return plan_fit(lm.source, PROMPTS, skip_first=2)


def interrupt(lm, plan, checkpoint, after, **options):
    with pytest.raises(KeyboardInterrupt):
        fit(Jacobians(lm), plan, checkpoint, progress=KilledAfter(after), **options)


def stacked(lens):
    return torch.stack([lens.matrix(layer) for layer in lens.source_layers])


def test_the_lens_is_the_uniform_mean_over_prompts(lm, plan, tmp_path):
    result = fit(Jacobians(lm), plan, tmp_path / "c")
    each = torch.stack([autograd_rows(lm, ids, 3, 2, range(32), 32) for ids in PROMPTS])
    torch.testing.assert_close(stacked(result.lens), each.mean(0))
    assert result.method.name == "fast" and result.lens.provenance["fit_methods"] == ["fast"]
    assert result.lens.provenance["input_ids"] == [list(ids) for ids in PROMPTS]
    assert str(lm.source.folder.parent) not in json.dumps(result.lens.provenance)


def test_a_fallback_is_announced(tiny_model, tmp_path):
    lm, heard = tiny_model("gpt2"), []
    result = fit(
        Jacobians(lm), plan_fit(lm.source, PROMPTS[:1], skip_first=2), tmp_path / "c", notify=heard.append
    )
    assert result.method.name == "autograd" and heard == [result.method.notice]


@pytest.mark.parametrize("after", [1, 2, 3, 5])
def test_a_killed_and_resumed_fit_equals_an_unbroken_one(lm, plan, tmp_path, after):
    whole, checkpoint = fit(Jacobians(lm), plan, tmp_path / "whole", halves=True), tmp_path / "broken"
    interrupt(lm, plan, checkpoint, after, halves=True)
    assert prompts_done(plan, checkpoint) == after
    resumed = fit(Jacobians(lm), plan, checkpoint, halves=True)
    for found, expected in zip([resumed.lens, *resumed.halves], [whole.lens, *whole.halves], strict=True):
        assert stacked(found).equal(stacked(expected)) and found.n_prompts == expected.n_prompts


def test_time_adds_up_over_resumes(lm, plan, tmp_path):
    interrupt(lm, plan, tmp_path / "c", 2)
    state = torch.load(tmp_path / "c")
    state["provenance"]["fit_seconds"] = 5000.0
    torch.save(state, tmp_path / "c")
    assert fit(Jacobians(lm), plan, tmp_path / "c").seconds > 5000


def test_the_halves_are_the_lenses_of_their_prompts_and_merge_to_the_whole(lm, plan, tmp_path):
    result = fit(Jacobians(lm), plan, tmp_path / "c", halves=True)
    for half, prompts in zip(result.halves, [PROMPTS[:2], PROMPTS[2:]], strict=True):
        alone = fit(Jacobians(lm), plan_fit(lm.source, prompts, skip_first=2), tmp_path / str(len(prompts)))
        torch.testing.assert_close(stacked(half), stacked(alone.lens))
    merged = merge(result.halves)
    torch.testing.assert_close(stacked(merged), stacked(result.lens))
    assert merged.provenance["input_ids"] == result.lens.provenance["input_ids"]


def test_a_checkpoint_is_the_lens_of_the_prompts_so_far(lm, plan, tmp_path):
    interrupt(lm, plan, tmp_path / "c", 2)
    assert {"jacobian_sum", "n_done", "next_idx", "source_layers", "target_layer", "skip_first"} <= set(
        torch.load(tmp_path / "c", weights_only=True)
    )
    lens, two = (
        load_lens(tmp_path / "c"),
        fit(Jacobians(lm), plan_fit(lm.source, PROMPTS[:2], skip_first=2), tmp_path / "d"),
    )
    assert stacked(lens).equal(stacked(two.lens))
    assert lens.provenance["input_ids"] == two.lens.provenance["input_ids"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"skip_first": 3}, "skip_first = 2, not 3"),
        ({"target_layer": 2}, "target_layer = 3, not 2"),
        ({"bos": True}, "bos = False"),
        ({"dtype": "bfloat16"}, "dtype = float32"),
        ({"prompts": tuple(PROMPTS[::-1])}, "other prompts"),
    ],
)
def test_a_resume_with_other_settings_is_refused_and_loses_nothing(lm, plan, tmp_path, change, named):
    interrupt(lm, plan, tmp_path / "c", 1)
    with pytest.raises(TwinLensError, match=named):
        prompts_done(dataclasses.replace(plan, **change), tmp_path / "c")
    assert prompts_done(plan, tmp_path / "c") == 1


def test_a_moved_model_resumes_but_a_changed_rope_does_not(lm, plan, tmp_path):
    interrupt(lm, plan, tmp_path / "c", 1)
    folder = shutil.copytree(lm.source.folder, tmp_path / "moved")
    assert prompts_done(dataclasses.replace(plan, source=ModelSource(str(folder))), tmp_path / "c") == 1
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"]["rope_theta"] = 500.0
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(TwinLensError, match="another model"):
        prompts_done(dataclasses.replace(plan, source=ModelSource(str(folder))), tmp_path / "c")


def test_prompts_are_cut_get_one_bos_and_are_left_out_if_short(lm):
    text = "The cat sat on the mat"
    ids = lm.source.encode_target(text)
    plan = plan_fit(lm.source, [text, "a", END + text, ids, (0, *ids)], skip_first=2, max_tokens=5, bos=True)
    assert plan.prompts == ((0, *ids[:4]),) * 4 and plan.too_short == (2,)
    assert plan_fit(lm.source, [text, ids], skip_first=2).prompts == (ids, ids)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"target_layer": 0}, "from 1 to 3"),
        ({"target_layer": 4}, "from 1 to 3"),
        ({"skip_first": -1}, "0 or more"),
        ({"max_tokens": 17}, "from 18 to 256"),
        ({"max_tokens": 257}, "from 18 to 256"),
        ({"dtype": "int8"}, "int8"),
        ({"skip_first": 19}, "None of the 5 prompts has 21 tokens"),
        ({"prompts": [(1, 99999)]}, "token id 99999"),
    ],
)
def test_bad_settings_are_refused(lm, settings, named):
    with pytest.raises(TwinLensError, match=named):
        plan_fit(lm.source, **{"prompts": PROMPTS} | settings)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", '\ufeff one, two \r\n\r\n  \r\n{"a": 1}\u2028b', [" one, two ", '{"a": 1}\u2028b']),
        ("a.JSON", '{"rule": "", "prompts": [{"doc_index": 0, "input_ids": [1, 2]}]}', [(1, 2)]),
        ("a.json", '["a\\nb ", [3, 4]]', ["a\nb ", (3, 4)]),
        ("a.jsonl", '{"Text": " a"}\n\n{"text": "b", "input_ids": [5]}\n', [" a", (5,)]),
        ("a.json", '{"text": " a"}\r\n{"input_ids": [5]}\r\n', [" a", (5,)]),
        ("a.json", '{"text": " a"}', [" a"]),
        ("a.jsonl", '[\n {"text": " a"},\n [5]\n]', [" a", (5,)]),
        ("a.jsonl", "[3, 4]\n", [(3, 4)]),
    ],
)
def test_calibration_files(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    assert read_calibration(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.json", b"[" * 5000, "nested over 16 deep"),
        ("a.txt", "é".encode("cp1252"), "not UTF-8"),
        ("a.txt", "ab".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", b"text\na", "is a table"),
        ("a.json", b'{"items": []}', "no list of prompts"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2 is not valid JSON"),
        ("a.jsonl", b'{"input_ids": [1.5], "text": "a"}', "line 1 is not a prompt"),
    ],
)
def test_bad_calibration_files(tmp_path, name, content, named):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TwinLensError, match=named):
        read_calibration(tmp_path / name)


@pytest.mark.parametrize(("free", "held"), [(80 * 10**9, 64), (16 * 10**9, 2)])
def test_a_27b_model_is_estimated_without_weights_and_in_bounded_memory(
    tiny_folder, tmp_path, monkeypatch, free, held
):
    for module in ("compute.model.language_model", "compute.lens.fitting.cost"):
        monkeypatch.setattr(f"{module}.free_bytes", lambda _: free)
    folder = shutil.copytree(
        tiny_folder("qwen3_5_text"), tmp_path / "m", ignore=shutil.ignore_patterns("model*")
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64}
    config["layer_types"] *= 16
    (folder / "config.json").write_text(json.dumps(config))
    cost = estimate(plan_fit(ModelSource(str(folder)), [tuple(range(128))], dtype="bfloat16"), "cpu")
    assert cost.method == "fast" and cost.file_bytes == 63 * 5120**2 * 2
    assert cost.weight_bytes == pytest.approx(2 * held * 3 * 5120 * 17408, rel=0.05)
    assert cost.working_bytes <= (free - cost.weight_bytes) / 2 and cost.seconds > 0
