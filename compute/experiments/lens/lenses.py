"""The stage that fits a study's lenses or loads their files, and stores a description of each and of its layers."""

from collections.abc import Iterator
from functools import partial

from compute.edits.site import Site
from compute.experiments.lens.reading import lens_row
from compute.lens.blocks import identity_share
from compute.lens.files import load_lens
from compute.lens.fitting.cost import estimate
from compute.lens.lens import Lens
from compute.lens.stored import fit_to_file, refit
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit
from compute.study.context import UnitContext
from compute.study.lenses import FittedLens, GivenLens
from compute.study.prepared import PreparedStudy
from store.disk.weights import weights_file
from store.experiments.lens.request import LensFit
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows


def _rows(context: UnitContext, name: str, lens: Lens) -> Rows:
    agreement = lens.provenance.get("half_agreement", {})
    blocks = [
        {"lens": name, "layer": n, "identity_share": identity_share(lens.matrix(n)), **agreement.get(n, {})}
        for n in lens.source_layers
    ]
    return {"lenses": [lens_row(context.prepared.source, name, lens)], "lens_blocks": blocks}


def _fit(context: UnitContext, declared: FittedLens) -> Rows:
    name, path = declared.section.name, weights_file(context.run, declared.entry())
    if not path.exists():
        fit_to_file(context.jacobians, declared.plan, context.run, path, context.progress)
    sequences = [
        {"lens": name, "sequence": n, "token_ids": ids} for n, ids in enumerate(declared.plan.prompts)
    ]
    return {**_rows(context, name, load_lens(path)), "lens_calibration": sequences}


def _describe_given(context: UnitContext, declared: GivenLens) -> Rows:
    return _rows(context, declared.section.name, declared.lens)


def _unit(name: str, declared: FittedLens | GivenLens) -> PlannedUnit:
    if isinstance(declared, GivenLens):
        return PlannedUnit(
            (name, declared.key, declared.path is None), partial(_describe_given, declared=declared)
        )
    return PlannedUnit(
        (name, declared.key),
        partial(_fit, declared=declared),
        len(declared.plan.prompts),
        file_is_missing=lambda context: not weights_file(context.run, declared.entry()).exists(),
    )


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    if not (prepared.study.lens or prepared.study.readout):
        return []
    logit = PlannedUnit(LOGIT_LENS, lambda _: {"lenses": [lens_row(prepared.source, LOGIT_LENS, None)]})
    return [logit, *(_unit(name, declared) for name, declared in prepared.lenses.items())]


def _show(prepared: PreparedStudy) -> Iterator[str]:
    yield f"Lenses\n  {LOGIT_LENS}: no transport"
    for name, declared in prepared.lenses.items():
        if isinstance(declared, GivenLens):
            yield f"  {name}: {declared.section.source}, SHA-256 {declared.key}"
            continue
        plan, cost = declared.plan, estimate(declared.plan, prepared.study.model.device)
        yield (
            f"  {name}: a {plan.method} lens, to fit on {len(plan.prompts)} prompts, to layer {plan.target_layer}, "
            f"without the first {plan.skip_first} positions; about {cost.seconds / 60:.1f} minutes on "
            f"{cost.device}, with {cost.working_bytes / 1e9:.1f} GB beside the model and "
            f"{2 * cost.host_bytes / 1e9:.1f} GB on the host"
        )
        yield from (f"    {' '.join(map(str, ids))}" for ids in plan.prompts)


def _fit_again(context: UnitContext, _: Site, request: LensFit) -> Rows:
    name = str(request.lens)
    return {"lenses": [lens_row(context.prepared.source, name, refit(context.lm, context.run, name))]}


LENS_FIT = PromptExperiment(LensFit, rows=_fit_again)
LENSES = LENS_FIT.stage(
    "lenses",
    summary="Fit or load the lenses",
    plan=_plan,
    preview=_show,
    shares_its_own_work=True,
    priority=70,
)
