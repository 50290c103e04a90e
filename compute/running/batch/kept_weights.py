"""Copying local dictionaries and lens files into the store, so that live jobs can find weights that no hub has."""

import shutil
from pathlib import Path

from compute.study.lenses import GivenLens
from compute.study.prepared import PreparedStudy
from store.disk.atomic import move, replacing
from store.disk.runs import Run
from store.disk.weights import (
    kept_dictionaries,
    remember_model,
    set_aside_weights,
    weight_hashes,
    weights_file,
)
from store.hashing import file_sha256


def kept_names(run: Run, prepared: PreparedStudy) -> list[str]:
    """List, for the manifest, the files that `keep_weights` and the lens fits leave in the run's folder of weights."""
    files = {*_copies(run, prepared), *_lens_files(run, prepared)}
    return sorted(file.relative_to(run.weights).as_posix() for file in files)


def keep_weights(run: Run, prepared: PreparedStudy) -> None:
    """Make the run's folder of weights match the study, by copying in what is missing and removing what is stale.

    A damaged lens file is deleted, to be fitted or copied again. A lens that the study no longer has is moved to
    the cache, where its rows are too, and is moved back if the study has it again.
    """
    if prepared.source.is_local:
        remember_model(run, prepared.source.folder)
    copies, lenses = _copies(run, prepared), _lens_files(run, prepared)
    for stale in set(filter(Path.is_file, kept_dictionaries(run).rglob("*"))) - copies.keys():
        stale.unlink()
    set_aside = set_aside_weights(run)
    for superseded in set(run.weights.glob("lens-*.pt")) - lenses:
        move(superseded, set_aside / superseded.name)
    recorded_hashes = weight_hashes(run)
    for file in lenses:
        if not file.exists() and (set_aside / file.name).exists():
            move(set_aside / file.name, file)
        if file.exists() and file in recorded_hashes and file_sha256(file) != recorded_hashes[file]:
            file.unlink()
    for copy, original in copies.items():
        if not copy.exists() or file_sha256(copy) != file_sha256(original):
            with replacing(copy) as scratch:
                shutil.copyfile(original, scratch)


def _copies(run: Run, prepared: PreparedStudy) -> dict[Path, Path]:
    """Map each file to keep in the store to its original: local dictionaries with their settings,
    and local lens files.
    """
    originals: dict[Path, Path] = {}
    for file in prepared.dictionaries.values():
        if file.provenance["revision"] is None:
            originals |= {kept_dictionaries(run) / name: original for name, original in file.files.items()}
    for lens in prepared.lenses.values():
        if isinstance(lens, GivenLens) and lens.path:
            originals[weights_file(run, lens.entry())] = lens.path
    return originals


def _lens_files(run: Run, prepared: PreparedStudy) -> set[Path]:
    entries = (lens.entry() for lens in prepared.lenses.values())
    return {weights_file(run, entry) for entry in entries if "weights" in entry}
