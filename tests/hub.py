"""A stand-in for the Hugging Face hub."""

import shutil
from types import SimpleNamespace

import huggingface_hub
from huggingface_hub.utils import filter_repo_objects


def mock_hub(tmp_path, monkeypatch):
    hub = SimpleNamespace(root=tmp_path / "hub", fetched=[], commit="c0ffee", online=True)

    def snapshot(repo, revision, allow_patterns, ignore_patterns=None):
        if not (hub.root / repo).is_dir() or revision not in (None, hub.commit):
            raise FileNotFoundError("404 Not Found")
        (folder := tmp_path / "cache" / repo / hub.commit).mkdir(parents=True, exist_ok=True)
        for file in filter_repo_objects(
            files_of(repo), allow_patterns=allow_patterns, ignore_patterns=ignore_patterns
        ):
            download(repo, file, hub.commit)
        return str(folder)

    def list_files(repo, revision):
        if not hub.online:
            raise RuntimeError("no connection")
        return files_of(repo)

    def files_of(repo):
        return [
            p.relative_to(hub.root / repo).as_posix() for p in (hub.root / repo).rglob("*") if p.is_file()
        ]

    def download(repo, file, revision):
        if not (cached := tmp_path / "cache" / repo / revision / file).exists():
            cached.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(hub.root / repo / file, cached)
            hub.fetched.append(file)
        return str(cached)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return hub
