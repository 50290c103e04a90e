"""The files of a folder or of a hub repository, listed at once and fetched one by one."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from store.errors import TwinLensError


class Repository:
    """`files` are relative, with forward slashes. `revision` is the hub's commit, and None for a folder."""

    def __init__(self, location: str, revision: str | None = None) -> None:
        self.location = location
        self.is_local = Path(location).is_dir()
        self.name = Path(location).resolve().name if self.is_local else location
        self.revision: str | None = None
        if self.is_local:
            self.files = _list_folder(Path(location))
            return
        try:
            self.revision, self.files = self._list_hub(revision)
        except (OSError, HFValidationError) as error:
            at = f" at revision {revision!r}" if revision else ""
            raise TwinLensError(
                f"Dictionary source {location!r}{at} is not a folder and could not be fetched from the Hugging "
                f"Face hub ({first_line(error)}). Check the name, your connection and, for a gated repository, "
                "HF_TOKEN. Names from SAELens's registry need the 'saelens' extra."
            ) from error

    def _list_hub(self, revision: str | None) -> tuple[str | None, list[str]]:
        # Asking for no file settles the commit, from the cache if the hub is out of reach.
        snapshot = Path(
            huggingface_hub.snapshot_download(self.location, revision=revision, allow_patterns=[])
        )
        return snapshot.name, sorted(huggingface_hub.list_repo_files(self.location, revision=snapshot.name))

    def fetch(self, file: str) -> Path:
        if file not in self.files:
            raise TwinLensError(f"{self.location!r} has no file {file}. Supply the whole dictionary.")
        if self.is_local:
            return Path(self.location, file)
        try:
            return Path(huggingface_hub.hf_hub_download(self.location, file, revision=self.revision))
        except OSError as error:
            raise TwinLensError(
                f"{file} of {self.location!r} could not be fetched from the Hugging Face hub "
                f"({first_line(error)}). Check your connection and, for a gated repository, HF_TOKEN."
            ) from error

    def read_config(self, file: str) -> dict[str, Any]:
        try:
            config = json.loads(self.fetch(file).read_bytes())
        except ValueError as error:
            raise TwinLensError(f"{file} of {self.location!r} is not JSON ({error}). Repair it.") from error
        if not isinstance(config, dict):
            raise TwinLensError(f"{file} of {self.location!r} must hold one JSON object. Repair it.")
        return config


def _list_folder(root: Path) -> list[str]:
    """Hidden entries are left out: they hold version control and unfinished work."""
    files = []
    for entry in sorted(root.iterdir()):
        if not entry.name.startswith("."):
            inside = [f"{entry.name}/{file}" for file in _list_folder(entry)] if entry.is_dir() else None
            files += [entry.name] if inside is None else inside
    return files


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
