"""SAELens itself as the oracle."""

import pytest
from torch.testing import assert_close

from compute.model.source import ModelSource
from compute.sae.dictionary import NORMALISATIONS
from compute.sae.formats.saelens import CORRECTIONS
from compute.sae.source import find_dictionary
from compute.sae.train import Recipe, train_dictionaries
from store.errors import TwinLensError
from tests.compute.sae.files import dense, random_tensors, residuals, write_gemma, write_qwen, write_saelens

sae_lens = pytest.importorskip("sae_lens")
RELEASES = sae_lens.loading.pretrained_saes_directory.get_pretrained_saes_directory()

VARIANTS = {
    "standard": ({}, ["b_enc"]),
    "topk": ({"architecture": "topk", "k": 4}, ["b_enc"]),
    "rescaled": ({"architecture": "topk", "k": 4, "rescale_acts_by_decoder_norm": True}, ["b_enc"]),
    "jumprelu": ({"architecture": "jumprelu"}, ["b_enc", "threshold"]),
    "gated": ({"architecture": "gated"}, ["b_gate", "b_mag", "r_mag"]),
    "legacy": ({"legacy": True}, ["b_enc"]),
    "legacy topk": (
        {"legacy": True, "activation_fn_str": "topk", "activation_fn_kwargs": {"k": 4}},
        ["b_enc"],
    ),
}


def assert_same(file, theirs, h):
    ours = file.load()
    codes, z = ours.encode(h), theirs.encode(h).detach()
    assert 0 < len(codes.value) < z.numel()
    assert_close(dense(codes, len(h), ours.width), z, atol=1e-5, rtol=0)
    assert_close(ours.decode(codes, h), theirs.decode(z).detach(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("normalisation", NORMALISATIONS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_codes_and_reconstructions_are_equal(tmp_path, variant, normalisation):
    settings, extra = VARIANTS[variant]
    for subtract in (True, False):
        more = {"normalize_activations": normalisation, "apply_b_dec_to_input": subtract}
        write_saelens(tmp_path / "ours", random_tensors(extra=extra), **settings, **more)
        theirs = sae_lens.SAE.load_from_disk(tmp_path / "ours")
        theirs.save_model(tmp_path / "theirs")
        for folder in ("ours", "theirs"):
            assert_same(find_dictionary(str(tmp_path / folder), 2), theirs, residuals())


def test_saelens_loads_a_dictionary_that_we_trained(tmp_path, tiny_folder):
    train_dictionaries(
        ModelSource(str(tiny_folder())), [1], tmp_path, Recipe(tokens=1280, width=16, k=3), "cpu"
    )
    theirs = sae_lens.SAE.load_from_disk(tmp_path / "layer_1")
    assert (theirs.cfg.metadata.hook_name, theirs.cfg.metadata.prepend_bos) == (
        "blocks.1.hook_resid_post",
        False,
    )
    assert_same(find_dictionary(str(tmp_path), 1), theirs, residuals().reshape(-1, 32))


def test_registry_names_resolve(hub):
    for path in RELEASES["gpt2-small-res-jb"].saes_map.values():
        write_saelens(hub.root / "jbloom/GPT2-Small-SAEs-Reformatted" / path, hook=path, legacy=True)
    provenance = find_dictionary("gpt2-small-res-jb", 3).provenance
    assert provenance["centre"] is True
    assert provenance["file"] == "blocks.4.hook_resid_pre/sae_weights.safetensors"
    assert len(hub.fetched) == 2

    write_qwen(hub.root / "Qwen/SAE-Res-Qwen3-1.7B-Base-W32K-L0_50", 4)
    assert find_dictionary("qwen-scope-3-1.7b-base-w32k-l50", 4, k=3).provenance["file"] == "layer4.sae.pt"

    canonical = RELEASES["gemma-scope-2b-pt-res-canonical"]
    for path in [*list(canonical.saes_map.values()), "layer_2/width_16k/average_l0_1"]:
        write_gemma(hub.root / canonical.repo_id / path)
    file = find_dictionary(canonical.release, 2, folder="width_16k")
    assert file.provenance["file"] == canonical.saes_map["layer_2/width_16k/canonical"] + "/params.npz"


def test_the_registry_supplies_the_constant_factor(hub):
    release = RELEASES["gemma-2b-res-jb"]
    for name, path in release.saes_map.items():
        folder = hub.root / release.repo_id / path
        write_saelens(folder, hook=name, legacy=True, normalize_activations=True)
    name, factor = next(iter(release.norm_scaling_factor.items()))
    theirs = sae_lens.SAE.load_from_disk(hub.root / release.repo_id / release.saes_map[name])
    theirs.fold_activation_norm_scaling_factor(factor)
    assert_same(find_dictionary(release.release, int(name.split(".")[1])), theirs, residuals())


def test_hub_ids_get_the_registrys_corrections():
    needed = {
        release.repo_id.split("/")[1]: release.config_overrides
        for release in RELEASES.values()
        if set(release.config_overrides or ()) - {"dataset_path"} and "-res" in release.release
    }
    assert needed == CORRECTIONS


@pytest.mark.parametrize(
    ("name", "message"), [("llama_scope_lxr_8x", "'llama_scope' format"), ("nope", "not a")]
)
def test_other_releases_are_refused(name, message):
    with pytest.raises(TwinLensError, match=message):
        find_dictionary(name, 2)
