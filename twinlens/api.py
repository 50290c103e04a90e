"""The functions of the Python API. They import heavy modules only when called, so that `import twinlens` is quick."""

import logging
import os
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from store.disk.writable import explaining_write_errors
from store.errors import TwinLensError
from twinlens.console import DEFAULT_STORE, STORE_VARIABLE, show_progress
from twinlens.extras import missing_extra, naming_missing_extras

if TYPE_CHECKING:
    import polars as pl
    import torch

    from compute.running.live.open_run import OpenRun
    from store.disk.runs import Run
    from store.query.reader import Reader
    from twinlens.results import Results
    from twinlens.session import Session


def open(store: str | Path | None = None) -> "Results":
    """Open a store's results for reading, without torch.

    The default is `$TWINLENS_STORE`, or else `./twinlens-store`.
    """
    from store.disk.migrations.opening import store_to_read
    from twinlens.results import Results

    return Results(store_to_read(existing_store(store)))


def run(
    study: str | Path,
    store: str | Path | None = None,
    *,
    only: str | None = None,
    analysis_only: bool = False,
    ray: str | None = None,
) -> "Results":
    """Run a study file or a built-in study, resuming where it stopped, and return that run's results.

    `only` runs one stage and what it needs. `analysis_only` rebuilds the summaries from stored rows, without
    torch; `study` may then also be the name of a run. `ray` is the address of a Ray cluster to work on.
    """
    from twinlens.results import Results

    with explaining_write_errors(root := _store(store)):
        name, _ = bring_up_to_date(study, root, only, analysis_only, ray)
    return Results(root, name)


def load(
    source: str | Path | None = None,
    store: str | Path | None = None,
    *,
    model: "str | Path | torch.nn.Module | None" = None,
    tokenizer: Any = None,
    chat: bool | dict[str, Any] = False,
    bos: bool | None = None,
    name: str | None = None,
) -> "Session":
    """Open a session for your own experiments, on a run of the store, a study file, a built-in
    study, or a `model` alone.

    `model` is the hub id or folder of a model or of a PEFT adapter, or a model in memory together with its
    `tokenizer`. A model in memory is never changed, and each call uses its weights as they are at that moment.
    `chat=True` puts prompts under the model's chat template, and a dict in its place also gives the template's
    arguments.

    `bos` says whether prompts begin with the BOS token, by default as the tokenizer does. `name` names the model's
    run; a hash is added if the store has that name for other weights or settings.

    None of a study's stages is run. Results are kept under the run, which is created if the store lacks it. The name
    `demo` gives the example's shipped results, as `twinlens demo` does.
    """
    from store.disk.migrations.opening import store_to_write
    from store.disk.runs import list_runs

    if (source is None) == (model is None):
        raise TwinLensError(
            'Give one thing to load: a run or a study file, or model="openai-community/gpt2".'
        )
    if chat and model is None:
        raise TwinLensError("chat goes with model. A study says chat = true in its [model] section.")
    _check_run_settings(model, chat, bos, name)
    in_memory = not isinstance(model, str | Path | None)
    if tokenizer is not None and not in_memory:
        raise TwinLensError(
            "tokenizer goes with a model in memory. A hub id, a folder or a study has its own."
        )
    with naming_missing_extras():
        from compute.published.shipped import STUDIES, install_demo
        from compute.running.live.open_run import OpenRun
        from compute.running.live.opening import open_model, open_study
        from compute.study.file import NoSuchStudyError
        from compute.study.stored_study import StoredStudy
        from twinlens.in_memory_run import InMemoryModelRun
        from twinlens.session import Session

    root = store_to_write(_store(store)).absolute()
    if in_memory:
        return Session(InMemoryModelRun(model, tokenizer, chat, root, name, bos))
    if source is None:
        return Session(OpenRun(*open_model(str(model), chat, root, name, bos)))
    if source in STUDIES and not Path(source).exists():
        install_demo(root, str(source))
    runs = {known.name: known for known in list_runs(root)}
    if isinstance(source, str) and source in runs:
        return Session(OpenRun(runs[source], StoredStudy(runs[source], runs[source].manifest())))
    try:
        return Session(OpenRun(*open_study(source, root)))
    except NoSuchStudyError as error:
        raise TwinLensError(
            f"{error} Nor is it a run of {root}, which has {', '.join(runs) or 'none'}. For a model, write model=."
        ) from None


def _check_run_settings(model: object, chat: object, bos: object, name: object) -> None:
    from store.disk.runs import check_name

    if model is None and (bos is not None or name is not None):
        raise TwinLensError("bos and name go with model. A study file has its own, and so has a run.")
    if not isinstance(bos, bool | None):
        raise TwinLensError(f"bos = {bos!r:.60} is not allowed: give True or False.")
    if chat and bos is not None:
        raise TwinLensError(
            "bos has no effect with chat, whose template decides the first token. Leave it out."
        )
    if not isinstance(name, str | None):
        raise TwinLensError(f"name = {name!r:.60} is not allowed: give a text.")
    if name is not None:
        check_name(name)


def probe(
    run: str,
    layer: int,
    feature: int,
    prompt: str,
    target: str,
    *,
    position: int | None = None,
    mode: Literal["ablate", "scale", "inject"] = "ablate",
    controls: int | None = None,
    store: str | Path | None = None,
) -> "pl.DataFrame":
    """Ablate, scale or inject one of a run's SAE features on any prompt, by default at the
    token where it is most active.

    It returns the edit's effect on the target beside that of its random controls, as one row of `live_edit_stats`.
    The view `live_effects` has a row for each control. The model stays loaded for the next call.
    """
    from store.findings.live import target_warnings

    reader = run_probe(store, run, layer, feature, prompt, target, position, mode, controls)
    for text in target_warnings(reader):
        logging.getLogger(__name__).warning("%s", text)
    return reader.query("SELECT *, ? AS job, false AS stale FROM edit_stats", [reader.job])


def run_probe(
    store: str | Path | None,
    run: str,
    layer: int,
    feature: int,
    prompt: str,
    target: str,
    position: int | None,
    mode: str,
    controls: int | None,
) -> "Reader":
    """Run the feature edit of `probe` as a live job, and return a reader of that job's stored rows."""
    from store.disk.live_rows import has_answer
    from store.disk.migrations.opening import store_to_write
    from store.disk.runs import find_run
    from store.disk.weights import missing_weights, weights_of
    from store.hashing import stable_hash
    from store.jobs.queue import new_job
    from store.jobs.request import default_controls, request
    from store.query.reader import Reader

    stored = find_run(store_to_write(existing_store(store)).absolute(), run)
    if obstacle := missing_weights(stored):
        raise TwinLensError(obstacle)
    edit_request = request(
        kind="edit",
        prompt=prompt,
        targets=[target],
        layer=layer,
        features=[feature],
        position=position,
        mode=mode,
        controls=default_controls(stored.manifest()) if controls is None else controls,
    )
    if has_answer(stored, job_id := new_job(stored, edit_request).id):  # this spares the import of torch
        return Reader(stored.root, run, job_id)
    if not find_spec("torch"):
        raise missing_extra("torch")
    from compute.model.torch_state import own_torch_state

    manifest = stored.manifest()
    with own_torch_state():
        return _open_run(stored, stable_hash(manifest.study, weights_of(manifest))).answer(edit_request)


@lru_cache(maxsize=1)
def _open_run(run: "Run", settings_and_weights: str) -> "OpenRun":
    """Open a run for `probe`.

    The last one stays cached with its model, until the hash `settings_and_weights` changes.
    """
    from compute.running.live.open_run import OpenRun
    from compute.study.stored_study import StoredStudy

    return OpenRun(run, StoredStudy(run, run.manifest()))


def bring_up_to_date(
    study: str | Path, root: Path, only: str | None, analysis_only: bool, ray: str | None
) -> tuple[str, int]:
    """Compute whatever a study's run lacks, and return the run's name and the number of units
    of work that were computed.
    """
    from compute.running.batch.unchanged import is_unchanged
    from compute.study.file import load_study
    from store.disk.migrations.opening import store_to_write
    from store.disk.runs import Run

    store_to_write(root)
    if analysis_only:
        from compute.running.batch.summaries import rebuild
        from store.disk.runs import find_run, list_runs
        from store.disk.writer import writing

        if only is not None or ray is not None:
            raise TwinLensError(
                "--analysis-only rebuilds every summary here, so it takes no --only or --ray. Drop one."
            )
        is_run = not Path(study).exists() and study in [known.name for known in list_runs(root)]
        stored = find_run(root, str(study) if is_run else load_study(study).name)
        with writing(stored) as writer, show_progress() as progress:
            return stored.name, rebuild(writer, progress)

    loaded = load_study(study)
    # With torch at hand, planning is quick.
    if only is None and "torch" not in sys.modules and is_unchanged(loaded, Run(root, loaded.name)):
        return loaded.name, 0
    with naming_missing_extras(), show_progress() as progress:
        from compute.running.batch.runner import run_study

        return loaded.name, run_study(loaded, root, only, progress, ray)


def existing_store(store: str | Path | None) -> Path:
    """Return the path of the given store, or of the default one. It is an error if that folder does not exist."""
    if not (root := _store(store)).is_dir():
        raise TwinLensError(f"There is no store at {root}. Name another folder, or run a study to make one.")
    return root


def _store(store: str | Path | None) -> Path:
    return Path(store or os.environ.get(STORE_VARIABLE) or DEFAULT_STORE).expanduser()
