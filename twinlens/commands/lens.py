"""The commands under `twinlens lens`, which fit and merge Jacobian lenses.

`capture` is in `twinlens/lens_capture.py`.
"""

import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from store.errors import TwinLensError
from store.hashing import file_sha256
from store.lens_methods import CHAINED, JACOBIAN, FitMethod
from twinlens.console import DEFAULT_STORE, StoreOption, show_progress
from twinlens.lens_capture import capture

if TYPE_CHECKING:
    from compute.lens.fitting.plan import FitPlan
    from compute.model.language_model import LanguageModel

app = typer.Typer(name="lens", help="Fit, merge and capture Jacobian lenses.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="FILE.pt", help="The lens file to write.")]
_METHODS = {"fast": "by the fast path", "autograd": "by plain autograd", CHAINED: "as a chained lens"}


@app.command()
def fit(
    model: Annotated[str, typer.Option(metavar="M", help="A hub id or a folder.")],
    out: Out,
    prompts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Text with one prompt a line, or JSON or JSON Lines with `text` or `input_ids`. "
            "A chained lens can do without, and is then fitted on text that ships with TwinLens.",
        ),
    ] = None,
    method: Annotated[
        FitMethod, typer.Option(help="The exact Jacobian lens, or its approximation that takes seconds.")
    ] = JACOBIAN,
    target_layer: Annotated[
        int | None, typer.Option(metavar="N", help="The layer to carry residuals to.  [default: the last]")
    ] = None,
    skip_first: Annotated[int, typer.Option(metavar="N", help="Leading positions to leave out.")] = 16,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="Cut each prompt to this length.")] = 128,
    dtype: Annotated[str, typer.Option(metavar="D", help="float32, bfloat16 or float16.")] = "float32",
    bos: Annotated[bool, typer.Option(help="Begin each prompt with the BOS token.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan and its cost; load no weights.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Fit a lens, and score it. Run the same command again to resume a Jacobian lens from FILE.pt.checkpoint."""
    from compute.lens.files import check_writable, save_lens
    from compute.lens.fitting import fit as fitting
    from compute.lens.fitting.jacobian import Jacobians
    from compute.lens.fitting.loading import model_to_fit
    from compute.lens.fitting.plan import SHIPPED_TEXT, plan_fit, read_calibration
    from compute.model.source import ModelSource

    if not (prompts or method == CHAINED):
        raise TwinLensError("A Jacobian lens needs prompts to fit on. Give --prompts, or --method chained.")
    prompts = prompts or SHIPPED_TEXT
    check_writable(out)
    _refuse_overwriting_input(out, [prompts])
    given = read_calibration(prompts)
    plan = plan_fit(ModelSource(model), given, target_layer, skip_first, max_tokens, bos, dtype, method)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    done = fitting.prompts_done(plan, checkpoint)
    _notify_of_plan(plan, bos, done)
    if dry_run:
        _show_plan(plan, done)
        return
    lm = model_to_fit(plan, _notify)
    with show_progress() as progress:
        result = fitting.fit(Jacobians(lm), plan, checkpoint, progress=progress, notify=_notify)
    save_lens(result.lens, out)
    if method == JACOBIAN:
        checkpoint.unlink()
    print(
        f"Fitted {_layers_in_words(plan)} on {len(plan.prompts)} prompts {_METHODS[result.method.name]} in "
        f"{_duration(result.seconds)}."
    )
    _show_file(out)
    _show_card(lm, out, plan.bos)


@app.command()
def merge(
    lenses: Annotated[list[Path], typer.Argument(metavar="LENS...", help="Lens files or checkpoints.")],
    out: Out,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Average Jacobian lenses of one model, weighted by their numbers of prompts."""
    from compute.lens import lens
    from compute.lens.files import check_writable, load_lens, save_lens

    check_writable(out)
    _refuse_overwriting_input(out, lenses)
    parts = [load_lens(path) for path in lenses]
    merged = lens.merge(parts)
    if unknown := [part.name for part in parts if not all(key in part.provenance for key in lens.SETTINGS)]:
        _notify(f"Not recorded, so not compared: the model or settings of {', '.join(unknown)}.")
    if len({part.sha256 for part in parts}) < len(parts):
        _notify("The same lens was given more than once, so its prompts count more than once.")
    save_lens(merged, out)
    print(f"Merged {len(parts)} lenses of {merged.n_prompts} prompts in all.")
    _show_file(out)


app.command()(capture)


def _refuse_overwriting_input(out: Path, inputs: list[Path]) -> None:
    if out.resolve() in [path.resolve() for path in inputs]:
        raise TwinLensError(f"--out {out} is also an input, which would be lost. Name another file.")


def _notify(message: str) -> None:
    print(message, file=sys.stderr)


def _notify_of_plan(plan: "FitPlan", bos: bool, done: int) -> None:
    if short := plan.too_short:
        numbers = ", ".join(map(str, short[:10])) + (", ..." if len(short) > 10 else "")
        _notify(
            f"Prompts left out, with under {plan.skip_first + 2} tokens: {len(short)} (number {numbers})."
        )
    if notice := plan.source.bos_notice(bos):
        _notify(notice)
    if done:
        _notify(f"The checkpoint holds {done} of the {len(plan.prompts)} prompts.")


def _show_plan(plan: "FitPlan", done: int) -> None:
    from rich.filesize import decimal as size

    from compute.lens.fitting.cost import estimate

    cost, lengths = estimate(plan, done=done), [len(ids) for ids in plan.prompts]
    methods = {
        "fast": "the fast path, if it agrees with autograd",
        "autograd": "plain autograd",
        CHAINED: "a chained lens, which approximates the Jacobian lens",
    }
    checkpoint = "" if cost.method == CHAINED else f", {size(cost.host_bytes // 2)} for the checkpoint"
    lines = {
        "Model": f"{plan.source.name}, {plan.source.d_model} wide, {plan.dtype}",
        "Lens": f"{_layers_in_words(plan)}, skipping {plan.skip_first} positions, {'with' if plan.bos else 'no'} BOS",
        "Prompts": f"{len(lengths)}, of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all",
        "Method": methods[cost.method],
        "Time": f"about {_duration(cost.seconds)} on {cost.device}",
        "Memory": f"about {size(cost.weight_bytes)} of weights and {size(cost.working_bytes)} to work in on "
        f"{cost.device}, and {size(cost.host_bytes)} of sums on the host",
        "Disk": f"{size(cost.file_bytes)} for the lens{checkpoint}",
    }
    for name, value in lines.items():
        print(f"{name:<9}{value}")


def _show_card(lm: "LanguageModel", file: Path, bos: bool) -> None:
    import polars as pl

    from compute.lens.card import card_rows
    from compute.lens.files import load_lens
    from store.findings import lens_cards

    try:
        rows = card_rows(lm, {file.name: load_lens(file)}, bos)["lens_card_ranks"]
    except TwinLensError as error:
        _notify(f"The lens has no report card. {error}")
        return
    if not rows:
        _notify("The lens has no report card: no single token spells the answer of any shipped item.")
        return
    ranks = pl.DataFrame(rows)
    print("Report card", *lens_cards.sentences(ranks), *lens_cards.warnings_about(ranks), sep="\n  ")


def _show_file(out: Path) -> None:
    print(f"Wrote {out} (SHA-256 {file_sha256(out)}).")


def _layers_in_words(plan: "FitPlan") -> str:
    return f"layers 0-{plan.target_layer - 1} to layer {plan.target_layer}"


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
