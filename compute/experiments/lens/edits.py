"""Testing whether the model needs what a lens shows, by editing a token's lens direction in the residual stream.

A study makes a graded claim for each of the intermediates that its lenses read best. A live job edits any one token's
direction.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from compute.claims.claim import Claim
from compute.claims.measuring import run_claims, shared_inputs
from compute.claims.subjects import Direction
from compute.edits.one_token import TokenEdit
from compute.edits.site import Site
from compute.experiments.lens.inputs import item_sets
from compute.lens.directions import check_token, leading_token, token_direction
from compute.lens.items.variants import Variant
from compute.lens.items.vocabulary import spelling_ids
from compute.lens.lens import Lens
from compute.model.capture import capture
from compute.model.places import Place
from compute.running.prompt_experiment import PromptExperiment
from compute.running.stages import PlannedUnit, Stage
from compute.study.cases import Case
from compute.study.context import UnitContext
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_reference
from store.disk.methods import CLAIM_VERSION
from store.experiments.lens.request import LensEdit
from store.grading.rules import controls_for
from store.tables.lenses import LOGIT_LENS
from store.tables.schema import Rows

MAX_ITEMS = 10

_READS = ("lens_spelling_ranks", "lens_gate")
_CHOICES = f"""
WITH best AS (
    FROM lens_spelling_ranks
    JOIN (FROM lens_concepts WHERE role = 'intermediate') USING (item_set, item, spelling)
    JOIN lenses USING (lens, source)
    SELECT lens, item_set, item, variant, concept, spelling, layer, rank
    WHERE rank_kind = 'exact' AND rank IS NOT NULL AND list_contains(source_layers, layer)
      AND list_contains($testable, [item_set, item, variant])
    QUALIFY row_number() OVER (PARTITION BY lens, item_set, item ORDER BY rank, layer, spelling, concept) = 1
)
SELECT lens, item_set, item, concept, spelling, layer
FROM best LEFT JOIN lens_gate USING (item_set, item)
ORDER BY correct DESC NULLS LAST, rank, item_set, item, lens
LIMIT {MAX_ITEMS}"""
"""This query chooses the items to test: first those that the model answers correctly, then those that a lens reads
best. No measured effect enters the choice.
"""


def _residual(context: UnitContext, site: Site) -> Tensor:
    (residuals,) = capture(context.lm, [site.case.ids], [site.layer])
    return residuals[site.layer][site.position]


def _best_read(context: UnitContext, site: Site, lens: Lens, tokens: Sequence[int]) -> int:
    """Return whichever of these tokens the lens ranks highest at one layer and position of a prompt."""
    logits = context.lm.unembed(lens.transport(_residual(context, site), site.layer))
    return tokens[int(logits[list(tokens)].argmax())]


def _testable(prepared: PreparedStudy) -> dict[tuple[str, str], Variant]:
    """Find the items that an edit can be scored on: they have a target, and are not read at
    token 0, an attention sink.
    """
    targeted = sets.targets if (sets := item_sets(prepared)) else {}
    return {(v.item.item_set, v.item.name): v for v in targeted if v.position > 0}


def _cosine_with_answer(context: UnitContext, site: Site, lens: Lens | None, token: int) -> float:
    answer = leading_token(context.prepared.source, site.case.target.ids)
    edited, answers = (token_direction(context.lm, lens, site.layer, each) for each in (token, answer))
    return float(edited @ answers)


def _choices(context: UnitContext) -> list[tuple[Site, str, list[int]]]:
    """List the items chosen for testing, each as its layer and position, its lens, and the
    token ids of its intermediate.
    """
    sets = item_sets(context.prepared)
    assert sets is not None
    testable, choices = _testable(context.prepared), []
    named = [[*item, variant.name] for item, variant in testable.items()]
    chosen_rows = context.reader.query(_CHOICES, {"testable": named}).rows()
    for lens, item_set, item, concept, spelling, layer in chosen_rows:
        variant = testable[item_set, item]
        target = sets.targets[variant]
        case = Case(f"{item_set}/{item}", concept, variant.prompt, variant.ids, target)
        choices.append(
            (Site(case, layer, variant.position), lens, spelling_ids(context.prepared.source, spelling))
        )
    return choices


class _Intermediate(NamedTuple):
    """A token whose lens direction is to be tested at one layer, with the items in which the
    lens reads it best there.
    """

    lens: str
    token: int
    sites: list[Site]


def _intermediates(context: UnitContext) -> list[_Intermediate]:
    sites_by_direction: dict[tuple[str, int, int], list[Site]] = defaultdict(list)
    for site, lens, tokens in _choices(context):
        sites_by_direction[lens, _best_read(context, site, context.lenses[lens], tokens), site.layer].append(
            site
        )
    return [_Intermediate(lens, token, sites) for (lens, token, _), sites in sites_by_direction.items()]


def _claims(context: UnitContext, n_controls: int, stop_early: bool) -> list[tuple[Claim, float]]:
    """Build a claim for each chosen intermediate's direction, paired with that direction's cosine with the answer's.

    If the claim covers several items, the cosine with the largest absolute value is given.
    """
    claims = []
    for name, token, sites in context.remembered("lens intermediates", lambda: _intermediates(context)):
        lens, layer, cases = context.lenses[name], sites[0].layer, [site.case for site in sites]
        text = context.prepared.source.decode([token])
        claim = Claim(
            source="lens",
            family="lens directions",
            name=str(cases[0].concept),
            subject=Direction(context, {Place(layer): token_direction(context.lm, lens, layer, token)}),
            subject_in_words=f"the direction of {text!r} under the lens {name} at layer {layer}",
            label=f"{name}:{text}",
            cases=cases,
            positions={site.case.task: site.position for site in sites},
            reference=read_reference(context.prepared, None, cases),
            controls=n_controls,
            stop_early=stop_early,
        )
        claims.append(
            (claim, max((_cosine_with_answer(context, site, lens, token) for site in sites), key=abs))
        )
    return claims


def _plan(prepared: PreparedStudy) -> list[PlannedUnit]:
    if not (max_claims := min(MAX_ITEMS, len(prepared.lenses) * len(_testable(prepared)))):
        return []
    causal = prepared.study.causal
    n_controls = controls_for(max_claims, causal.controls if causal else None)
    stop_early = causal.stop_early if causal else True
    list_claims = partial(_claims, n_controls=n_controls, stop_early=stop_early)

    def run(index: int, context: UnitContext) -> Rows:
        for claim, cosine in list_claims(context)[index : index + 1]:
            return {**run_claims(claim), "lens_overlaps": [{"edit_id": claim.id, "cosine": cosine}]}
        return {}

    inputs = (n_controls, stop_early, shared_inputs(prepared))
    return [
        PlannedUnit((index, inputs), partial(run, index), 4 + 2 * n_controls) for index in range(max_claims)
    ]


def _token_direction_edits(context: UnitContext, site: Site, request: LensEdit) -> list[TokenEdit]:
    """Build the live edit along a token's unit lens direction v̂, for the residual h at one position.

    Ablation adds −(h·v̂)v̂. Injection adds the request's coefficient times v̂, by default |h·v̂|.
    """
    context.prepared.source.check_layer(site.layer)
    check_token(context.lm, request.token_id)
    name, place = request.lens or LOGIT_LENS, Place(site.layer)
    direction = token_direction(context.lm, context.lens_named(name), site.layer, request.token_id)
    value = _residual(context, site).cpu()
    amount = abs(float(value @ direction)) if request.coefficient is None else request.coefficient
    coefficient = 0.0 if request.mode == "ablate" else amount
    delta = Direction(context, {place: direction}, mode=request.mode, coefficient=coefficient).delta(
        place, value
    )
    edit = TokenEdit(
        experiment="lens_edit",
        site=site,
        targets=(site.case.target,),
        direction="lens",
        mode=request.mode,
        coefficient=coefficient,
        delta=delta,
        active=bool(delta.any()),
        controls=request.controls,
        label=f"{name}:{context.prepared.source.decode([request.token_id])}",
    )
    return [edit]


def _answer_overlap_rows(context: UnitContext, site: Site, request: LensEdit) -> Rows:
    [edit], lens = (
        _token_direction_edits(context, site, request),
        context.lens_named(request.lens or LOGIT_LENS),
    )
    cosine = _cosine_with_answer(context, site, lens, request.token_id)
    return {"lens_overlaps": [{"edit_id": edit.id, "cosine": cosine}]}


LENS_EDIT = PromptExperiment(LensEdit, edits=_token_direction_edits, rows=_answer_overlap_rows)

STAGE = Stage(
    name="lens_edits",
    summary="Test the best-read intermediates' directions",
    version=CLAIM_VERSION,
    needs=("lenses", "lens_items", "lens_reads", "lens_flags"),
    reads=_READS,
    plan=_plan,
    priority=75,
)
