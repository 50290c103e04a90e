import json
import re
import shutil

import pytest

from compute.sae import registry
from compute.sae.source import find_dictionary
from store.errors import TwinLensError
from tests.compute.sae.files import random_tensors, write_gemma, write_qwen, write_saelens


def test_the_id_follows_weights_and_settings_but_not_paths(tmp_path):
    def id_of(folder, **options):
        return find_dictionary(str(folder), 2, **options).id

    first = id_of(write_saelens(tmp_path / "a"))
    assert re.fullmatch("[0-9a-f]{12}", first)
    assert id_of(shutil.copytree(tmp_path / "a", tmp_path / "deep" / "b")) == first
    others = [
        id_of(tmp_path / "a", centre=True),
        id_of(write_saelens(tmp_path / "c", random_tensors(seed=1))),
        id_of(write_saelens(tmp_path / "d", apply_b_dec_to_input=False)),
        id_of(write_saelens(tmp_path / "e", normalize_activations="layer_norm")),
        id_of(write_qwen(tmp_path / "f"), k=3),
        id_of(tmp_path / "f", k=4),
    ]
    assert len({first, *others}) == 7


def test_provenance_has_no_absolute_path(tmp_path):
    folder = write_saelens(tmp_path, legacy=True, model_name=str(tmp_path / "my-model"))
    provenance = find_dictionary(str(folder), 2).provenance
    assert str(tmp_path) not in json.dumps(provenance)
    assert (provenance["model"], provenance["bos"], provenance["format"]) == ("my-model", True, "saelens")


def test_a_choice_is_never_guessed(tmp_path):
    for folder in ("layer_2/width_16k/l0_7", "layer_2/width_16k/l0_70", "layer_3/width_16k/l0_7"):
        write_gemma(tmp_path / folder)
    for layer, options, message in [
        (2, {}, "2 dictionaries.*'layer_2/width_16k/l0_7', 'layer_2/width_16k/l0_70'"),
        (4, {}, "layers 2, 3"),
        (2, {"folder": "l0_8"}, "no folder 'l0_8'"),
        (3, {"k": 5}, "k = 5 was given.*jumprelu"),
    ]:
        with pytest.raises(TwinLensError, match=message):
            find_dictionary(str(tmp_path), layer, **options)
    for layer in (2, 3):
        file = find_dictionary(str(tmp_path), layer, folder="width_16k/l0_7")
        assert file.provenance["file"] == f"layer_{layer}/width_16k/l0_7/params.npz"


def test_hidden_folders_hold_no_dictionaries(tmp_path):
    write_saelens(tmp_path / ".scratch")
    with pytest.raises(TwinLensError, match="holds no dictionary"):
        find_dictionary(str(tmp_path), 2)


def test_only_the_wanted_layer_is_downloaded_and_then_works_offline(hub):
    for layer in range(4):
        write_qwen(hub.root / "Qwen/SAE-L0_5", layer)
        hook = f"blocks.{layer}.hook_resid_pre"
        write_saelens(hub.root / "owner/saes" / hook, hook=hook)
    file = find_dictionary("Qwen/SAE-L0_5", 2)
    assert (file.provenance["k"], file.provenance["revision"]) == (5, hub.commit)
    find_dictionary("owner/saes", 2)
    folder = "blocks.3.hook_resid_pre"
    assert hub.fetched == ["layer2.sae.pt", f"{folder}/cfg.json", f"{folder}/sae_weights.safetensors"]
    hub.online = False
    assert find_dictionary("Qwen/SAE-L0_5", 2).id == file.id
    with pytest.raises(TwinLensError, match="out of reach"):
        find_dictionary("Qwen/SAE-L0_5", 1)


def test_hub_faults_are_named(hub):
    write_saelens(hub.root / "owner/saes/blocks.1.hook_resid_post", hook="blocks.2.hook_resid_post")
    for source, revision, message in [
        ("owner/none", None, "'owner/none' is not a folder"),
        ("owner/saes", "v9", "revision 'v9'"),
        ("owner/saes", None, "contradicts"),
    ]:
        with pytest.raises(TwinLensError, match=message):
            find_dictionary(source, 1, revision=revision)


def test_a_registry_name_without_the_extra_names_it(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    with pytest.raises(TwinLensError, match=r"\.\[saelens\]"):
        find_dictionary("gpt2-small-res-jb", 2)
