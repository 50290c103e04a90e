"""Running a study: plan, retire what no longer belongs, then do each unit that is not finished."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from compute.live.stored_study import keep_weights
from compute.model.language_model import resolve_device
from compute.pipeline import plan as planning
from compute.pipeline.context import UnitContext
from compute.pipeline.stages import Stage
from compute.progress import SILENT, Progress
from compute.running.executor import LocalExecutor
from compute.study.file import Study
from compute.study.prepared import PreparedStudy
from store.disk.runs import Manifest, Run, Unit
from store.disk.writer import Writer, writing
from store.errors import TwinLensError
from store.query.reader import Reader


def run_study(
    study: Study, root: Path, only: str | None = None, progress: Progress = SILENT, ray: str | None = None
) -> int:
    """Bring the run up to date with the study, here or on a Ray cluster. Returns how many units were computed."""
    run = Run(root.absolute(), study.name)
    if run.exists() and run.manifest().origin != "study":
        raise TwinLensError(
            f"Run {run.name!r} in {root} was imported, and running this study would replace it. "
            f"Give the study another name, or remove the run with `twinlens rm {run.name}`."
        )
    if ray is None:
        resolve_device(study.model.device)
    prepared = PreparedStudy(study)
    planned = planning.plan(prepared)
    chosen = planned if only is None else planning.only(planned, only)
    units = planning.name_units(planned, prepared)
    wanted = {name for names in units.values() for name in names}
    with _executor(prepared, run, progress, ray, wanted) as executor:
        if ray or not run.exists() or not {unit.name for unit in run.units()} >= wanted:
            executor.load()  # weights that do not load must leave the store as it was
        with writing(run) as writer:
            writer.retire(writer.units.keys() - wanted)
            _forget_lost(planned, chosen, units, executor.context, writer)
            keep_weights(run, prepared)
            writer.set_manifest(_manifest(run, prepared, units))
            computed = sum(_run_stage(entry, units[entry.step.name], executor, writer) for entry in chosen)
            writer.compact()
            return computed


def _executor(
    prepared: PreparedStudy, run: Run, progress: Progress, ray: str | None, names: set[str]
) -> AbstractContextManager[LocalExecutor]:
    reader = Reader(run.root, run.name)
    if ray is None:
        return nullcontext(LocalExecutor(UnitContext(prepared, reader, progress)))
    from compute.running.cluster import cluster_at

    return cluster_at(ray, prepared, reader, progress, list(names))


def _forget_lost(
    planned: Sequence[planning.PlannedStep],
    chosen: Sequence[planning.PlannedStep],
    units: dict[str, list[str]],
    context: UnitContext,
    writer: Writer,
) -> None:
    """If work that is left needs a file that is gone, drop all that came from it: its remake must not mix in."""
    unfinished = {
        entry.step.name
        for entry in chosen
        if isinstance(entry.step, Stage) and not writer.units.keys() >= set(units[entry.step.name])
    }
    for entry in chosen:
        stage, later = entry.step.name, planning.dependants(planned, entry.step.name)
        if not unfinished & {stage, *later}:
            continue
        if lost := {
            name
            for name, work in zip(units[stage], entry.units, strict=True)
            if work.lost and work.lost(context)
        }:
            writer.retire(lost.union(*(units[name] for name in later)))
            for receipt in writer.run.cache.glob("*/unit.json"):
                unit = Unit.model_validate_json(receipt.read_bytes())
                if unit.name in lost or unit.stage in later:
                    shutil.rmtree(receipt.parent)


def _run_stage(
    entry: planning.PlannedStep, names: Sequence[str], executor: LocalExecutor, writer: Writer
) -> int:
    named = dict(zip(names, entry.units, strict=True))
    pending = {
        name: work for name, work in named.items() if name not in writer.units and not writer.restore(name)
    }
    if not pending:
        return 0
    silent = isinstance(entry.step, Stage) and entry.step.shares_its_own_work
    progress = SILENT if silent else executor.context.progress
    progress.start(entry.step.name, len(pending))
    for name in executor.do(entry.step, pending):
        if not writer.restore(name):
            raise TwinLensError(
                f"A finished unit is missing from {writer.run.cache}. On a cluster, put the store on a file system "
                "that all nodes mount at that path. Then run the same command again."
            )
        progress.advance()
    return len(pending)


def _manifest(run: Run, prepared: PreparedStudy, units: dict[str, list[str]]) -> Manifest:
    return Manifest(
        created=run.manifest().created if run.exists() else datetime.now(UTC).isoformat(timespec="seconds"),
        seed=prepared.study.seed,
        study=prepared.study.public_settings(),
        provenance=_provenance(prepared),
        stages={stage: len(set(names)) for stage, names in units.items()},
    )


def _provenance(prepared: PreparedStudy) -> dict[str, Any]:
    source, model = prepared.source, prepared.study.model
    return {
        "model": {
            "name": source.name,
            "revision": source.revision,
            "n_layers": source.n_layers,
            "d_model": source.d_model,
            "dtype": model.dtype,
            "bos": source.adds_bos(model.bos),
            "mask_sinks": model.mask_sinks,
            **source.identity,
        },
        "dictionaries": [
            {"layer": layer, "id": file.id, "width": file.width, **file.provenance}
            for layer, file in prepared.dictionaries.items()
        ],
        "lenses": [declared.entry() for declared in prepared.lenses.values()],
        "inputs": prepared.input_hashes,
    }
