"""Models, dictionaries and lenses through huggingface_hub itself, against a hub on 127.0.0.1."""

import hashlib
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from compute.lens.files import fetch_lens, load_lens
from compute.model.source import ModelSource
from compute.sae.source import find_dictionary
from store.errors import TwinLensError
from tests.compute.sae.files import write_qwen
from tests.hub import COMMIT, served_hub

REPO = "lab/all"
HASH_OF = {
    "model.safetensors": lambda *at: ModelSource(*at).identity["weights"]["model.safetensors"],
    "layer2.sae.pt": lambda repo, at: find_dictionary(repo, 2, k=3, revision=at).provenance["sha256"],
    "lens.pt": lambda repo, at: load_lens(fetch_lens(repo, "lens.pt", at)).sha256,
}
each_kind = pytest.mark.parametrize("file", HASH_OF)


@pytest.fixture
def server(tmp_path, monkeypatch, tiny_folder):
    with served_hub(tmp_path, monkeypatch) as server:
        folder = write_qwen(shutil.copytree(tiny_folder(), server.root / REPO))
        torch.save({"J": {0: torch.ones(32, 32)}, "n_prompts": 1}, folder / "lens.pt")
        for unread in ("preprocessor_config.json", ".gitattributes"):
            (folder / unread).write_text("{}")
        yield server


def true_hash(server, file):
    return hashlib.sha256((server.root / REPO / file).read_bytes()).hexdigest()


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@each_kind
def test_a_blob_that_links_on_to_a_shared_one_is_not_read_for_its_hash(server, tmp_path, monkeypatch, file):
    assert HASH_OF[file](REPO, None) == true_hash(server, file)
    blob = tmp_path / "cache/models--lab--all/blobs" / true_hash(server, file)
    (tmp_path / "cache/blobs/ab").mkdir(parents=True)
    blob.rename(tmp_path / "cache/blobs/ab" / ("ab" * 32))
    blob.symlink_to(f"../../blobs/ab/{'ab' * 32}")
    monkeypatch.delattr(hashlib, "file_digest")
    assert HASH_OF[file](REPO, None) == true_hash(server, file)


def test_any_other_link_is_hashed_by_its_content(server, tmp_path):
    (tmp_path / "link.pt").symlink_to(shutil.copy(server.root / REPO / "lens.pt", tmp_path / ("0" * 64)))
    assert load_lens(tmp_path / "link.pt").sha256 == true_hash(server, "lens.pt")


@pytest.mark.parametrize("revision", [None, COMMIT])
@each_kind
def test_what_other_libraries_cached_loads_offline(server, monkeypatch, file, revision):
    AutoTokenizer.from_pretrained(REPO)
    AutoModelForCausalLM.from_pretrained(REPO)
    huggingface_hub.snapshot_download(REPO, allow_patterns=["*.pt"])
    go_offline(monkeypatch)
    assert HASH_OF[file](REPO, revision) == true_hash(server, file)
    assert ModelSource(REPO, revision).identity == ModelSource(str(server.root / REPO)).identity


@pytest.mark.parametrize("lacking", ["generation_config.json", "tokenizer_config.json", "model.safetensors"])
def test_a_cache_without_a_file_that_affects_results_is_refused_offline(server, monkeypatch, lacking):
    huggingface_hub.snapshot_download(REPO, ignore_patterns=[lacking])
    go_offline(monkeypatch)
    with pytest.raises(TwinLensError, match="HF_HUB_OFFLINE is set"):
        HASH_OF["model.safetensors"](REPO, None)


@each_kind
def test_a_download_that_breaks_is_one_message_and_can_be_repeated(server, monkeypatch, file):
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=lambda _: None))
    server.breaks = (".pt", ".safetensors")
    with pytest.raises(TwinLensError, match=r"^[^\n]*'lab/all'[^\n]*repeat the command[^\n]*$"):
        HASH_OF[file](REPO, None)
    server.breaks = ()
    assert HASH_OF[file](REPO, None) == true_hash(server, file)


@pytest.mark.parametrize(
    "refusal", [(401, {"X-Error-Code": "GatedRepo"}), (403, {"X-Error-Code": "GatedRepo"}), (403, {})]
)
@each_kind
def test_a_gated_repository_says_how_to_get_in(server, file, refusal):
    server.refusal = refusal
    with pytest.raises(TwinLensError, match=r"accept the licence.*log in"):
        HASH_OF[file](REPO, None)


@pytest.mark.parametrize(
    ("place", "message"), [(("lab/none", None), "no such repository"), ((REPO, "v9"), "'v9'.*no such branch")]
)
@each_kind
def test_a_wrong_name_or_revision_is_told_apart(server, file, place, message):
    with pytest.raises(TwinLensError, match=message):
        HASH_OF[file](*place)
