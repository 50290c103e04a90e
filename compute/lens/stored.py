"""Getting a stored run's lenses without its study file: from its weights folder, by download, or by fitting again."""

import logging
from dataclasses import replace
from pathlib import Path

from compute.inputs.remote import fetched, is_url
from compute.lens.blocks import half_agreement
from compute.lens.files import fetch_lens, load_lens, save_lens
from compute.lens.fitting.fit import fit
from compute.lens.fitting.jacobian import Jacobians
from compute.lens.fitting.plan import FitPlan, plan_fit
from compute.lens.lens import Lens
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from compute.progress import SILENT, Progress
from store.disk.runs import Run
from store.disk.weights import lens_entries, lens_file, refit_file, weight_hashes
from store.errors import TwinLensError
from store.query.reader import Reader

log = logging.getLogger(__name__)


def stored_lens(run: Run, name: str) -> Lens:
    """Load one of a stored run's lenses by name, from the run's weights folder or from the
    source that the run records.
    """
    entry, n_layers = lens_entries(run)[name], run.manifest().provenance["model"]["n_layers"]
    if "source" in entry:
        path = remote_lens(entry["source"], entry["file"], entry["revision"], entry["sha256"])
        return load_lens(path, entry["sha256"], n_layers)
    if (kept := lens_file(run, entry)) is None:
        raise TwinLensError(f"The lens {name!r} is not in this store. Fit it again, or run the study again.")
    return load_lens(kept, entry.get("sha256") or weight_hashes(run).get(kept), n_layers)


def refit(lm: LanguageModel, run: Run, name: str, progress: Progress = SILENT) -> Lens:
    """Fit a run's lens again from its stored token ids. The result has its own hash, and only live jobs use it."""
    plan, path = stored_plan(lm.source, run, name), refit_file(run, lens_entries(run)[name])
    if not path.exists():
        fit_to_file(Jacobians(lm), plan, run, path, progress)
    return load_lens(path)


def stored_plan(source: ModelSource, run: Run, name: str) -> FitPlan:
    """Rebuild the plan of a lens that a run fitted, from its stored settings and token ids."""
    sql = "SELECT token_ids FROM lens_calibration WHERE lens = ? ORDER BY sequence"
    prompts = [tuple(ids) for ids in Reader(run.root, run.name).query(sql, [name])["token_ids"].to_list()]
    if not (prompts and (settings := lens_entries(run)[name].get("fit"))):
        raise TwinLensError(
            f"Run {run.name!r} holds no token ids to fit a lens {name!r} from. Run its study again, or import "
            "a bundle that was exported with its weights."
        )
    return plan_fit(source, prompts, **settings)


def fit_to_file(
    jacobians: Jacobians, plan: FitPlan, run: Run, path: Path, progress: Progress = SILENT
) -> None:
    """Fit a lens, or resume its fit, and save it to `path`.

    The file also records how well the lenses of the two halves of the prompts agree, since the checkpoint is deleted.
    """
    checkpoint = run.cache / f"{path.name}.checkpoint"
    result = fit(jacobians, plan, checkpoint, halves=True, progress=progress, notify=log.warning)
    agreement = {"half_agreement": half_agreement(*result.halves)} if result.halves else {}
    save_lens(replace(result.lens, provenance=result.lens.provenance | agreement), path)
    checkpoint.unlink(missing_ok=True)


def remote_lens(source: str, file: str | None, revision: str | None, sha256: str | None) -> Path:
    """Download a lens from a URL or a hub repository into the user's cache, unless it is there, and return its path."""
    return fetched(source, sha256).path if is_url(source) else fetch_lens(source, str(file), revision)
