"""Each format against its formula, written out here, and each variant that must be refused."""

from fractions import Fraction

import pytest
import torch
from torch.testing import assert_close

from compute.sae.source import find_dictionary
from store.errors import TwinLensError
from tests.compute.sae import files
from tests.compute.sae.files import D, F, dense, keep_top, random_tensors, residuals, write_saelens

T, H = random_tensors(), residuals()
PLAIN = H @ T["W_enc"] + T["b_enc"]
LESS_B_DEC = (H - T["b_dec"]) @ T["W_enc"] + T["b_enc"]


def check(source, z, layer=2, **options):
    file = find_dictionary(str(source), layer, **options)
    assert (file.layer, file.width, file.d_model) == (layer, F, D)
    sae = file.load("cpu")
    assert_close(dense(sae.encode(H), len(H)), z)
    assert_close(sae.decode(sae.encode(H), H), z @ T["W_dec"] + T["b_dec"])


def refused(source, message, layer=2, **options):
    with pytest.raises(TwinLensError, match=message):
        find_dictionary(str(source), layer, **options)


def test_qwen_scope_takes_k_from_the_argument_then_the_name_then_the_default(tmp_path):
    named = files.write_qwen(tmp_path / "models--Qwen--SAE-W32K-L0_5" / "snapshots" / "abc")
    check(named, keep_top(PLAIN, 5))
    check(named, keep_top(PLAIN, 20), k=20)
    refused(files.write_qwen(tmp_path / "plain"), "k = 50 does not suit")


def test_sparsify(tmp_path):
    folder = files.write_sparsify(tmp_path / "layers.2")
    check(tmp_path, keep_top(LESS_B_DEC, 3))
    check(folder, keep_top(LESS_B_DEC, 3))


@pytest.mark.parametrize(
    ("generation", "folder"),
    [(1, "layer_2/width_16k/average_l0_7"), (2, "resid_post_all/layer_2_width_16k_l0_small")],
)
def test_gemma_scope(tmp_path, generation, folder):
    threshold = files.write_gemma(tmp_path / folder, generation)["threshold"]
    check(tmp_path, PLAIN.relu() * (threshold < PLAIN))
    check(tmp_path / folder, PLAIN.relu() * (threshold < PLAIN))
    assert find_dictionary(str(tmp_path), 2).provenance["bos"] is True


def test_saelens_standard_with_and_without_b_dec(tmp_path):
    check(write_saelens(tmp_path), LESS_B_DEC.relu())
    check(write_saelens(tmp_path, apply_b_dec_to_input=False), PLAIN.relu())


def test_saelens_gated(tmp_path):
    t = random_tensors(extra=("b_mag", "b_gate", "r_mag"))
    x = H - t["b_dec"]
    z = (x @ t["W_enc"] + t["b_gate"] > 0) * (x @ (t["W_enc"] * t["r_mag"].exp()) + t["b_mag"]).relu()
    check(write_saelens(tmp_path, t, architecture="gated"), z)


def test_a_legacy_topk_activation_overrides_the_architecture(tmp_path):
    legacy = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 4}, "normalize_activations": False}
    tensors = T | {"scaling_factor": torch.ones(F)}
    check(
        write_saelens(tmp_path, tensors, legacy=True, architecture="standard", **legacy),
        keep_top(LESS_B_DEC, 4),
    )


@pytest.mark.parametrize(
    ("hook", "layer"),
    [("blocks.3.hook_resid_pre", 2), ("blocks.0.hook_resid_pre", -1), ("model.layers.7", 7), (None, 5)],
)
def test_hook_points(tmp_path, hook, layer):
    check(write_saelens(tmp_path, hook=hook), LESS_B_DEC.relu(), layer)


def test_the_gpt2_set_is_centred_unless_overridden(tmp_path):
    folder = write_saelens(tmp_path / "GPT2-Small-SAEs-Reformatted" / "blocks.2.hook_resid_post", legacy=True)
    z = ((H - H.mean(-1, keepdim=True) - T["b_dec"]) @ T["W_enc"] + T["b_enc"]).relu()
    assert_close(dense(find_dictionary(str(folder), 2).load().encode(H), len(H)), z)
    check(folder, LESS_B_DEC.relu(), centre=False)
    write_saelens(
        tmp_path / "own", legacy=True, model_from_pretrained_kwargs={"center_writing_weights": True}
    )
    assert find_dictionary(str(tmp_path / "own"), 2).provenance["centre"] is True


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "batchtopk"}, "architecture = 'batchtopk'"),
        ({"architecture": "transcoder"}, "architecture = 'transcoder'"),
        ({"normalize_activations": "covariance_whitening"}, "covariance_whitening"),
        ({"normalize_activations": "expected_average_only_in"}, "needs a factor"),
        ({"reshape_activations": "hook_z"}, "hook_z"),
        ({"hook": "blocks.2.hook_mlp_out"}, "hook_mlp_out.*only the residual stream"),
        ({"hook": "blocks.2.hook_resid_mid"}, "hook_resid_mid"),
        ({"architecture": "topk", "k": 0}, "k = 0"),
        ({"architecture": "topk", "k": "4"}, "k = '4'"),
        ({"metadata": [1]}, "must be an object"),
        ({"legacy": True, "normalize_activations": True}, "needs a factor"),
        ({"legacy": True, "activation_fn_str": "tanh-relu"}, "tanh-relu"),
        ({"legacy": True, "activation_fn": "topk"}, "k = None"),
        ({"architecture": "jumprelu"}, "has exactly.*threshold"),
        ({"tensors": T | {"W_skip": torch.eye(D)}}, "W_skip"),
        ({"tensors": T | {"W_enc": T["W_enc"].T}}, r"W_enc.*shape \[24, 8\]"),
    ],
)
def test_saelens_variants_are_refused_by_name(tmp_path, settings, message):
    refused(write_saelens(tmp_path, **settings), message)


@pytest.mark.parametrize(
    "settings", [{"activation": "groupmax"}, {"transcode": True}, {"skip_connection": True}]
)
def test_sparsify_variants_are_refused_by_name(tmp_path, settings):
    refused(files.write_sparsify(tmp_path / "layers.2", **settings), f"{next(iter(settings))} = ")


def test_other_sites_are_refused_by_name(tmp_path):
    refused(files.write_sparsify(tmp_path / "a" / "layers.2.mlp"), "reads 'layers.2.mlp'")
    files.write_gemma(tmp_path / "gemma-scope-2b-pt-mlp" / "layer_2" / "width_16k")
    refused(tmp_path / "gemma-scope-2b-pt-mlp", "reads 'mlp'")
    files.write_gemma(tmp_path / "b" / "mlp_out_all" / "layer_2_width_16k", generation=2)
    refused(tmp_path / "b", "reads 'mlp_out'")
    files.write_gemma(tmp_path / "c" / "embedding" / "width_4k")
    refused(tmp_path / "c", "reads 'embedding'")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"b_enc": T["b_enc"] / 0}, "b_enc.*infinite"), ({"scaling_factor": 2 * torch.ones(F)}, "not all ones")],
)
def test_bad_values_are_refused_on_loading(tmp_path, change, message):
    file = find_dictionary(str(write_saelens(tmp_path, T | change)), 2)
    with pytest.raises(TwinLensError, match=message):
        file.load()


def test_a_pickle_with_other_objects_is_refused(tmp_path):
    torch.save({"W_enc": Fraction(1, 2)}, tmp_path / "layer2.sae.pt")
    refused(tmp_path, "objects other than tensors")


@pytest.mark.parametrize("keep", [0, 0.5])
def test_cut_files_are_named(tmp_path, keep):
    write_saelens(tmp_path / "a")
    files.write_qwen(tmp_path / "b")
    files.write_gemma(tmp_path / "c")
    for name in ("a/sae_weights.safetensors", "a/cfg.json", "b/layer2.sae.pt", "c/params.npz"):
        file = tmp_path / name
        file.write_bytes(file.read_bytes()[: int(keep * file.stat().st_size)])
        refused(file.parent, file.name)
