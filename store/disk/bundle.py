"""Exporting and importing a bundle: a zip of a store that holds one run, with a checksum for every file."""

import hashlib
import shutil
import stat
import zipfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from store.disk.archive import MAX_BYTES, MAX_ENTRIES, unpacked
from store.disk.atomic import replacing, write_text
from store.disk.integrity import problems
from store.disk.job_records import (
    JobRecord,
    as_lines,
    ended_jobs,
    job_file,
    merged_file,
    read_despite_merging,
    write_merged,
)
from store.disk.labels import label_files, merge_labels, read_labels
from store.disk.live_merging import files_with_unlisted_rows, merge_jobs
from store.disk.live_rows import listed_files
from store.disk.migrations.journal import Journal
from store.disk.migrations.opening import upgrade
from store.disk.runs import FORMAT, Run, Versioned, files_of
from store.disk.weights import weight_problems
from store.disk.writer import clear, locked
from store.errors import TwinLensError
from store.hashing import file_sha256

INDEX = "twinlens-bundle.json"
_ZIP_HEADER_BYTES = 30


class _Index(BaseModel, frozen=True):
    """The first entry of a bundle, which names its run and lists all its other files."""

    format: int = FORMAT
    run: str
    files: dict[str, str]
    """The SHA-256 of each file, by its path in the bundle."""


def is_bundle(path: Path) -> bool:
    """Whether a file is a bundle, even one that is cut short. It is if its first zip entry is the bundle's index."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_ZIP_HEADER_BYTES + len(INDEX))
    return head.startswith(b"PK") and head.endswith(INDEX.encode())


def export_bundle(run: Run, file: Path, with_weights: bool = False, with_live: bool = False) -> None:
    """Write a run to a bundle, after checking it. The same run always gives the same bytes.

    Its weights and the results of its live jobs are included only on request. Nothing is written to the store.
    """
    if faults := problems(run, strays=False) or (weight_problems(run) if with_weights else []):
        raise _damaged(run, faults[0])
    contents = _contents(run, with_weights, with_live)
    size = sum(len(c) if isinstance(c, bytes) else c.stat().st_size for c in contents.values())
    if size > MAX_BYTES or len(contents) >= MAX_ENTRIES:
        raise TwinLensError(
            f"Run {run.name!r} has {size / 1e9:.1f} GB in {len(contents):,} files; a bundle holds up to "
            f"{MAX_BYTES / 1e9:g} GB and {MAX_ENTRIES:,} files. Copy the store's folder instead."
        )
    checksums = {name: _sha256(content) for name, content in contents.items()}
    index = _Index(run=run.name, files=checksums).model_dump_json(indent=1).encode()
    with replacing(file) as scratch, zipfile.ZipFile(scratch, "w") as zipped:
        for name, content in {INDEX: index, **contents}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.compress_type = zipfile.ZIP_STORED if name.startswith("weights/") else zipfile.ZIP_DEFLATED
            if isinstance(content, bytes):
                zipped.writestr(entry, content)
            else:
                entry.file_size = content.stat().st_size
                with content.open("rb") as source, zipped.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)


def import_bundle(file: Path, root: Path, name: str | None = None) -> Run:
    """Add a bundle's run to a store, under its own name or `name`. The store is untouched until all is checked."""
    if name is not None:
        require_free(Run(root, name))
    with unpacked(file) as folder:
        packed = _checked_run(file, folder)
        run = Run(root, name or packed.name)
        require_free(run)
        _rename_records(packed, run.name)
        if files_with_unlisted_rows(packed):  # it was exported in the middle of a merge
            merge_jobs(packed)
        merge_labels(packed, run)
        install(packed, run)
    return run


def install(source: Run, run: Run) -> None:
    """Move a run from a scratch store into its place in a real one.

    The run appears all at once, since the folder with its manifest is renamed last.
    """
    with locked(run):
        require_free(run)
        clear(run)  # what a killed import left
        try:
            # Copying from another disk is slow, so it happens in the cache, where no reader or glob looks.
            staged = Run(run.cache, source.name)
            for folder in [*source.data_folders(), source.folder]:
                (target := staged.root / folder.relative_to(source.root)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.move(folder, target)
            for folder in staged.data_folders():
                (parent := run.root / folder.parent.relative_to(staged.root)).mkdir(
                    parents=True, exist_ok=True
                )
                folder.rename(parent / f"run={run.name}")
            run.folder.parent.mkdir(exist_ok=True)
            staged.folder.rename(run.folder)
        finally:
            if run.exists():
                shutil.rmtree(run.cache)
            else:
                clear(run)


def _contents(run: Run, with_weights: bool, with_live: bool) -> dict[str, Path | bytes]:
    """What goes into a bundle: for each path in it, the file to copy or the bytes to write.

    `local.json` is never among them, since it holds a path on this machine.
    """
    units = run.units()
    manifest = run.manifest() if with_weights else run.manifest().model_copy(update={"weights": []})
    contents: dict[Path, Path | bytes] = {
        run.manifest_file: manifest.model_dump_json(indent=1).encode(),
        run.ledger_file: "".join(unit.model_dump_json() + "\n" for unit in units).encode(),
    }
    paths = [*map(run.path_of, files_of(units)), *label_files(run)]
    if with_weights:
        paths += sorted(path for path in run.weights.rglob("[!.]*") if path.is_file())
    contents |= {path: path for path in paths}
    if with_live:
        live = read_despite_merging(run, lambda: _live_contents(run), shows_damage=lambda live: live is None)
        if live is None:
            raise _damaged(run, "a file of a live job is missing.")
        contents |= live
    return {path.relative_to(run.root).as_posix(): content for path, content in contents.items()}


def _live_contents(run: Run) -> dict[Path, bytes] | None:
    """The records and files of the jobs that are done, or None if one of those files is missing.

    They are read into memory, since a merge may delete them before the bundle is written.
    """
    if not (jobs := done_jobs(run)):
        return {}
    try:
        files = {listed.path: listed.path.read_bytes() for listed in listed_files(run, jobs)}
    except FileNotFoundError:
        return None
    return {merged_file(run): as_lines(jobs).encode(), **files}


def done_jobs(run: Run) -> list[JobRecord]:
    """The jobs that a bundle may hold. A failed job is not among them, since its message may name a path."""
    return [job for job in ended_jobs(run, JobRecord) if job.state == "done"]


def _damaged(run: Run, fault: str) -> TwinLensError:
    return TwinLensError(f"Run {run.name!r} is damaged: {fault} `twinlens verify` lists every fault.")


def _sha256(content: Path | bytes) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else file_sha256(content)


def _checked_run(file: Path, folder: Path) -> Run:
    """The run in an unpacked bundle, upgraded if need be. Refuses damaged files, and files that are not the run's."""

    def refusal(fault: str) -> TwinLensError:
        return TwinLensError(f"{file} is not a sound bundle: {fault} Export the run again.")

    try:
        text = (folder / INDEX).read_bytes()
        if (bundle_format := Versioned.model_validate_json(text).format) > FORMAT:
            raise TwinLensError(
                f"{file} is in format {bundle_format}, and this TwinLens reads up to {FORMAT}. Upgrade TwinLens."
            )
        index = _Index.model_validate_json(text)
    except (OSError, ValidationError) as error:
        raise refusal(f"it has no valid {INDEX}.") from error
    present = _names_in(folder)
    for name in sorted(present | index.files.keys()):
        if name not in present:
            raise refusal(f"{name!r:.120} is missing.")
        if file_sha256(folder / name) != index.files.get(name):
            raise refusal(f"{name!r:.120} does not match its checksum.")
    if not (run := Run(folder, index.run)).exists():
        raise refusal("it has no manifest.")
    if run.is_in_older_format():
        if unexpected := [path for path in (Journal(run).folder, folder / "cache") if path.exists()]:
            raise refusal(f"{unexpected[0].relative_to(folder).as_posix()!r} is no part of its run.")
        try:
            upgrade(run)
        except TwinLensError as error:
            raise refusal(str(error)) from error
        shutil.rmtree(folder / "cache", ignore_errors=True)  # what was set aside is still in the bundle
        present = _names_in(folder)
    if faults := problems(run, strays=False):
        raise refusal(faults[0])
    unmerged_records = {job_file(run, job.id).relative_to(folder).as_posix() for job in done_jobs(run)}
    if foreign := sorted(
        present - unmerged_records - _contents(run, with_weights=True, with_live=True).keys()
    ):
        raise refusal(f"{foreign[0]!r:.120} is no part of its run.")
    if faults := weight_problems(run):
        raise refusal(faults[0])
    for labels in label_files(run):
        read_labels(labels)
    return run


def _names_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {INDEX}


def _rename_records(run: Run, name: str) -> None:
    """Write a run's new name into its manifest and its job records. Rows take the name from their folder."""
    if (manifest := run.manifest()).study.get("name", name) != name:
        renamed = manifest.model_copy(update={"study": manifest.study | {"name": name}})
        write_text(run.manifest_file, renamed.model_dump_json(indent=1))
    if jobs := ended_jobs(run, JobRecord):
        write_merged(run, [job.model_copy(update={"run": name}) for job in jobs])


def require_free(run: Run) -> None:
    """Refuse a name that a run in the store already has."""
    if run.exists():
        raise TwinLensError(
            f"The store {run.root} already has a run {run.name!r}. Give the new one another name with --run, "
            f"or remove the old one with `twinlens rm {run.name}`."
        )
