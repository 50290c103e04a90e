"""Running a study: plan, retire what no longer belongs, then do each unit that is not finished."""

import shutil
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from compute import plan as planning
from compute.lab import Lab
from compute.lens.declared import GivenLens
from compute.live.weights import keep_weights
from compute.progress import SILENT, Progress
from compute.setup import Setup
from compute.stages import Stage
from compute.study import Study
from compute.summaries import analysis_environment
from store.errors import TwinLensError
from store.reader import Reader
from store.runs import Manifest, Run, Unit
from store.writer import Writer, writing


def run_study(study: Study, root: Path, only: str | None = None, progress: Progress = SILENT) -> int:
    """Bring the run up to date with the study. Returns the number of units that were computed."""
    run = Run(root, study.name)
    if run.exists() and run.manifest().origin != "study":
        raise TwinLensError(
            f"Run {run.name!r} in {root} was imported, and running this study would replace it. "
            f"Give the study another name, or remove the run with `twinlens rm {run.name}`."
        )
    setup = Setup(study)
    planned = planning.plan(setup)
    chosen = planned if only is None else planning.only(planned, only)
    units = planning.name_units(planned, (setup.source.identity, study.model.dtype))
    wanted = {name for names in units.values() for name in names}
    lab = Lab(setup, Reader(root, run.name), progress)
    if not run.exists() or not {unit.name for unit in run.units()} >= wanted:
        # Weights that do not load must leave the store as it was.
        _ = (
            lab.dictionaries,
            [each.lens for each in setup.lenses.values() if isinstance(each, GivenLens)],
            lab.lm,
        )

    with writing(run) as writer:
        writer.retire(writer.units.keys() - wanted)
        _forget_lost(planned, chosen, units, lab, writer)
        keep_weights(run, setup)
        writer.set_manifest(_manifest(run, setup, units))
        computed = sum(_run_stage(entry, units[entry.step.name], lab, writer, progress) for entry in chosen)
        writer.compact()
        return computed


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


def _run_stage(
    entry: planning.Planned, names: Sequence[str], lab: Lab, writer: Writer, progress: Progress
) -> int:
    named = dict(zip(names, entry.work, strict=True))
    pending = [name for name in named if name not in writer.units and not writer.restore(name)]
    if isinstance(entry.step, Stage) and entry.step.reports_progress:
        progress = SILENT
    if pending:
        progress.start(entry.step.name, len(pending))
    for name in pending:
        began = time.perf_counter()
        rows = named[name].run(lab)
        environment = lab.environment() if isinstance(entry.step, Stage) else analysis_environment()
        writer.add(name, entry.step.name, rows, time.perf_counter() - began, environment)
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
