"""Where a run's weights lie on this machine, and what stands in the way of running it live."""

import os
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pydantic import BaseModel

from store.disk.atomic import write_text
from store.disk.runs import Manifest, Run, files_of
from store.hashing import file_sha256, remembered_sha256, stable_hash
from store.lens_methods import CHAINED
from store.model_names import IN_MEMORY

LensEntry = dict[str, Any]
"""What a manifest records of one lens: an element of its `provenance["lenses"]`."""


class LocalModel(BaseModel, frozen=True):
    """Where a run's model lies, if it is a local folder. This is kept in `local.json`, which is never exported."""

    folder: Path
    stamps: dict[str, tuple[int, int]]
    """The size and modification time of each weight file and of the config. Hashing them would stall a page."""
    from_store: Path | None = None
    """The model's folder relative to the store, by which it is found after both have moved together."""

    @property
    def is_unchanged(self) -> bool:
        return _model_stamps(self.folder) == self.stamps


def remember_model(run: Run, folder: Path) -> None:
    """Record in the run's `local.json` that its model is this folder."""
    folder, root, file = folder.resolve(), run.root.resolve(), run.folder / "local.json"
    from_store = Path(os.path.relpath(folder, root)) if folder.drive == root.drive else None
    record = LocalModel(folder=folder, stamps=_model_stamps(folder), from_store=from_store).model_dump_json()
    if not file.exists() or file.read_bytes() != record.encode():
        write_text(file, record)


def local_model(run: Run) -> LocalModel | None:
    """The record of a run's local model, or None if it has none.

    If the model is no longer where it was, but has moved together with the store, the record has the new folder.
    """
    if not (file := run.folder / "local.json").exists():
        return None
    recorded = LocalModel.model_validate_json(file.read_bytes())
    if recorded.from_store is None or recorded.is_unchanged:
        return recorded
    moved = recorded.model_copy(update={"folder": (run.root / recorded.from_store).resolve()})
    return moved if moved.folder.is_dir() else recorded


def _model_stamps(folder: Path) -> dict[str, tuple[int, int]]:
    files = [file for file in sorted(folder.glob("*.*")) if file.suffix in (".safetensors", ".bin")]
    return {file.name: _stamp(file) for file in (*files, *folder.glob("config.json"))}


def kept_dictionaries(run: Run) -> Path:
    """The folder in the store with a copy of the run's dictionaries, if those came from a local folder."""
    return run.weights / "dictionaries"


def lens_entries(run: Run) -> dict[str, LensEntry]:
    """What the run's manifest records of each of its lenses, by the lens's name."""
    return {entry["name"]: entry for entry in run.manifest().provenance.get("lenses", [])}


def weights_file(run: Run, entry: LensEntry) -> Path:
    """Where the store keeps a lens that the run fitted, or was given as a file."""
    return run.weights / Path(entry["weights"]).name  # an imported manifest must not name a path elsewhere


def refit_file(run: Run, entry: LensEntry) -> Path:
    """Where a lens goes that a live job has fitted again from the run's stored token ids."""
    return weights_file(run, entry).with_suffix(".refit.pt")


def lens_file(run: Run, entry: LensEntry) -> Path | None:
    """The store's file of a lens that cannot be downloaded: the original, or else a refit. None if it has neither."""
    return next(filter(Path.exists, (weights_file(run, entry), refit_file(run, entry))), None)


def set_aside_weights(run: Run) -> Path:
    """The folder of the lenses that the run's study does not declare: those it once had, and one made on first use."""
    return run.cache / "weights"


def is_made_on_use(run: Run, name: str) -> bool:
    """Whether a live request for this lens makes it if need be: it is chained, and the run has no file of it."""
    if (entry := lens_entries(run).get(name)) is None:
        return name == CHAINED
    return entry.get("fit", {}).get("method") == CHAINED and not weights_file(run, entry).exists()


def is_lacking(run: Run, name: str) -> bool:
    """Whether one of a run's lenses cannot be used live until it is fitted again, or its file is brought back."""
    entry = lens_entries(run).get(name)
    return bool(entry and not ("source" in entry or lens_file(run, entry) or is_made_on_use(run, name)))


def can_be_fitted_again(run: Run, name: str) -> bool:
    """Whether a lens is lacking, and the run fitted it. A request that names it then waits for a new fit."""
    return is_lacking(run, name) and "fit" in lens_entries(run)[name]


def usable_lenses(run: Run) -> list[str]:
    """The lenses, besides the logit lens, that a live request may name: the run's own, then `chained`."""
    return list(dict.fromkeys([*lens_entries(run), CHAINED]))


def weights_of(manifest: Manifest) -> str:
    """A hash of the model, dictionaries and lenses that a run's rows come from."""
    provenance = manifest.provenance
    model = {
        name: value for name, value in provenance.get("model", {}).items() if name not in ("name", "revision")
    }
    dictionaries = [(entry["layer"], entry["id"]) for entry in provenance.get("dictionaries", [])]
    return stable_hash(model, dictionaries, provenance.get("lenses"))[:16]


def weight_hashes(run: Run) -> dict[Path, str]:
    """The SHA-256 of each file of weights that the run's rows were made with, and that no hub holds."""
    provenance = run.manifest().provenance
    sha256_by_lens = {
        row["lens"]: row["sha256"]
        for file in files_of(run.units())
        if file.table == "lenses"
        for row in pq.ParquetFile(run.path_of(file)).read(["lens", "sha256"]).to_pylist()
    }
    lens_hashes = {
        weights_file(run, entry): sha256_by_lens[name]
        for name, entry in lens_entries(run).items()
        if "weights" in entry and name in sha256_by_lens
    }
    return lens_hashes | {
        kept_dictionaries(run) / entry["file"]: entry["sha256"]
        for entry in provenance.get("dictionaries", [])
        if entry.keys() >= {"file", "sha256"} and entry.get("revision") is None
    }


def weight_problems(run: Run) -> list[str]:
    """One sentence for each file of weights that is damaged, or is gone from a copy that should hold it."""
    expected_files = {run.weights / name for name in run.manifest().weights}
    faults = []
    for file, sha256 in weight_hashes(run).items():
        if file.is_file() and file_sha256(file) != sha256:
            faults.append(f"{file.relative_to(run.root)} does not match its checksum.")
        elif file in expected_files and not file.is_file():
            faults.append(f"{file.relative_to(run.root)} is missing.")
    return faults


def missing_weights(run: Run, elsewhere: bool = False) -> str | None:
    """A message that says why the run's weights cannot be loaded here, and the remedy. None if the files look right.

    With `elsewhere`, a missing model folder is accepted, since a worker on another machine may have it.
    """
    provenance = run.manifest().provenance
    model = provenance.get("model", {})
    if not model.get("weights"):
        return "This run was imported from published results, which name no exact weights. Run a study of your own."
    if IN_MEMORY in model["weights"]:
        return (
            f"The run's model, {model['name']}, was given in memory, so the store cannot load it. Pass it to "
            "twinlens.load again, or save it with save_pretrained and use the folder."
        )
    if model["revision"] is None:
        local = local_model(run)
        if local is None or not (elsewhere or local.folder.is_dir()):
            return f"The run's model, the folder {model['name']}, is not here. Run the study on a machine that has it."
        if local.folder.is_dir() and not local.is_unchanged:
            return f"The files of the model {model['name']} have changed since the run. Run the study again."
    for entry in provenance.get("dictionaries", []):
        if entry["revision"] is None:
            file, subject = (
                kept_dictionaries(run) / entry["file"],
                f"The dictionary for layer {entry['layer']}",
            )
            remedy = "Run the study again, or import a bundle that was exported --with-weights."
            if not file.is_file():
                return f"{subject} is not in this store. {remedy}"
            if remembered_sha256(file) != entry["sha256"]:
                return f"{subject} in this store differs from the run's. {remedy}"
    return None


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns
