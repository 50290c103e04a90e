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
from compute.pipeline.context import Lab
from compute.pipeline.stages import Stage
from compute.progress import SILENT, Progress
from compute.running.executor import Workplace
from compute.study.file import Study
from compute.study.prepared import Setup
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
    setup = Setup(study)
    planned = planning.plan(setup)
    chosen = planned if only is None else planning.only(planned, only)
    units = planning.name_units(planned, setup)
    wanted = {name for names in units.values() for name in names}
    with _workplace(setup, run, progress, ray, wanted) as workplace:
        if ray or not run.exists() or not {unit.name for unit in run.units()} >= wanted:
            workplace.load()  # weights that do not load must leave the store as it was
        with writing(run) as writer:
            writer.retire(writer.units.keys() - wanted)
            _forget_lost(planned, chosen, units, workplace.lab, writer)
            keep_weights(run, setup)
            writer.set_manifest(_manifest(run, setup, units))
            computed = sum(_run_stage(entry, units[entry.step.name], workplace, writer) for entry in chosen)
            writer.compact()
            return computed


def _workplace(
    setup: Setup, run: Run, progress: Progress, ray: str | None, names: set[str]
) -> AbstractContextManager[Workplace]:
    reader = Reader(run.root, run.name)
    if ray is None:
        return nullcontext(Workplace(Lab(setup, reader, progress)))
    from compute.running.cluster import cluster_at

    return cluster_at(ray, setup, reader, progress, list(names))


def _forget_lost(
    planned: Sequence[planning.Planned],
    chosen: Sequence[planning.Planned],
    units: dict[str, list[str]],
    lab: Lab,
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
            name for name, work in zip(units[stage], entry.work, strict=True) if work.lost and work.lost(lab)
        }:
            writer.retire(lost.union(*(units[name] for name in later)))
            for receipt in writer.run.cache.glob("*/unit.json"):
                unit = Unit.model_validate_json(receipt.read_bytes())
                if unit.name in lost or unit.stage in later:
                    shutil.rmtree(receipt.parent)


def _run_stage(entry: planning.Planned, names: Sequence[str], workplace: Workplace, writer: Writer) -> int:
    named = dict(zip(names, entry.work, strict=True))
    pending = {
        name: work for name, work in named.items() if name not in writer.units and not writer.restore(name)
    }
    if not pending:
        return 0
    silent = isinstance(entry.step, Stage) and entry.step.shares_its_own_work
    progress = SILENT if silent else workplace.lab.progress
    progress.start(entry.step.name, len(pending))
    for name in workplace.do(entry.step, pending):
        if not writer.restore(name):
            raise TwinLensError(
                f"A finished unit is missing from {writer.run.cache}. On a cluster, put the store on a file system "
                "that all nodes mount at that path. Then run the same command again."
            )
        progress.advance()
    return len(pending)


def _manifest(run: Run, setup: Setup, units: dict[str, list[str]]) -> Manifest:
    return Manifest(
        created=run.manifest().created if run.exists() else datetime.now(UTC).isoformat(timespec="seconds"),
        seed=setup.study.seed,
        study=setup.study.public_settings(),
        provenance=_provenance(setup),
        stages={stage: len(set(names)) for stage, names in units.items()},
    )


def _provenance(setup: Setup) -> dict[str, Any]:
    source, model = setup.source, setup.study.model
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
            for layer, file in setup.dictionaries.items()
        ],
        "lenses": [declared.entry() for declared in setup.lenses.values()],
        "inputs": setup.input_hashes,
    }
