"""Editing an activation at one token, beside a few Gaussian controls, and scoring that into the table `effects`.

This is FeatureLens's protocol. These edits are exploratory and get no grade, but their rows hold more measures than
a claim's do: divergences, ranks and numerical drift.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from compute.claims.nulls import gaussians
from compute.claims.subjects import Features
from compute.edits.site import Site
from compute.model.engine import Batch, Scores
from compute.model.metrics import Metric
from compute.model.places import Place
from compute.model.writes import Write
from compute.study.cases import Target
from compute.study.context import UnitContext
from store.hashing import stable_hash, stable_seed
from store.jobs.edit_request import Mode

DEFAULT_COEFFICIENT = {"ablate": 0.0, "scale": 2.0, "inject": 5.0}


@dataclass(frozen=True, eq=False)
class TokenEdit:
    """An edit that adds a fixed vector to the activation at one token of a task's prompt: h′ = h + delta."""

    experiment: str
    site: Site
    targets: tuple[Target, ...]
    direction: Literal["feature", "set", "lens"]
    mode: Mode
    coefficient: float
    delta: Tensor
    """The vector that is added, of shape [d_model], in fp32 on the CPU."""
    active: bool = True
    """False if the edit is to SAE features of which none fires at the token."""
    dictionary: str | None = None
    features: tuple[int, ...] = ()
    activations: tuple[float, ...] = ()
    controls: int = 0
    """The number of controls, each of which adds a random Gaussian direction with the norm of `delta`."""
    label: str | None = None
    """The name of a direction that is not an SAE's. Edits with the same label, layer and mode share their controls."""
    part: str = "resid"
    """The site within the layer that is edited, such as `resid` or `mlp`."""

    @property
    def place(self) -> Place:
        return Place(self.site.layer, self.part)

    @property
    def subject(self) -> tuple[object, ...]:
        """A key for what is edited and in which mode. It seeds the controls, so control j has one
        direction on all tasks.
        """
        return (self.site.layer, self.label or self.dictionary, sorted(self.features), self.mode)

    @property
    def id(self) -> str:
        """The edit's id in the table `effects`: a hash of its experiment, token, subject and coefficient."""
        where = (self.site.case.task, self.site.case.ids, self.site.position, self.site.policy)
        return stable_hash(self.experiment, where, self.direction, self.subject, self.coefficient)[:16]

    @property
    def write(self) -> Write:
        """The edit as a `Write` of one row, without its controls."""
        return Write.adding(self.place, self.site.position, self.delta[None])

    def deltas(self, seed: int) -> Tensor:
        """Return the edit's vector followed by those of its random controls: [1 + controls, d_model]."""
        directions = gaussians(stable_seed(seed, self.subject), self.controls, len(self.delta))
        return torch.cat(
            [self.delta[None], torch.nn.functional.normalize(directions, dim=-1) * self.delta.norm()]
        )


def feature_edit(
    context: UnitContext,
    experiment: str,
    site: Site,
    features: Sequence[int],
    mode: Mode = "ablate",
    coefficient: float | None = None,
    *,
    targets: Sequence[Target] | None = None,
    controls: int = 0,
) -> TokenEdit:
    """Build the edit that ablates SAE features at one token, scales them by `coefficient`, or injects that amount."""
    coefficient = DEFAULT_COEFFICIENT[mode] if coefficient is None else float(coefficient)
    subject = Features(
        context, [(site.layer, feature) for feature in features], mode=mode, coefficient=coefficient
    )
    place, codes = context.placement(site.layer).writes, site.codes(context)
    activations = tuple(codes.get(feature, 0.0) for feature in features)
    value = context.read(site.case.ids)[site.layer].residual[site.position, None]
    return TokenEdit(
        experiment=experiment,
        site=site,
        targets=(site.case.target,) if targets is None else tuple(targets),
        direction="feature" if len(features) == 1 else "set",
        mode=mode,
        coefficient=coefficient,
        delta=subject.vector(place, subject.change(torch.tensor([activations])), value)[0].cpu(),
        active=any(activations),
        dictionary=context.dictionary_id(site.layer),
        features=tuple(features),
        activations=activations,
        controls=controls,
        part=place.site,
    )


def score_edits(context: UnitContext, edits: Sequence[TokenEdit]) -> list[dict[str, Any]]:
    """Score edits into rows of `effects`. Each edit and target gets an unedited row, the edit's, and its controls'."""
    sites = by_site(edits, context.study.seed)
    rows: list[dict[str, Any]] = []
    for (_, indices_by_edit), scores_by_target in zip(
        sites, context.engine.score([batch for batch, _ in sites]), strict=True
    ):
        for edit, indices in indices_by_edit.items():
            for target, scores in zip(edit.targets, scores_by_target, strict=True):
                rows += _rows(context, edit, target, scores, [0, *indices])
    return rows


def by_site(edits: Sequence[TokenEdit], seed: int) -> list[tuple[Batch, dict[TokenEdit, list[int]]]]:
    """Group edits into one engine batch for each edited token and list of targets.

    Each batch comes with a mapping from its edits to the indices, in the batch's scores, of the edit and its
    controls.
    """
    groups: dict[tuple[Any, ...], list[TokenEdit]] = defaultdict(list)
    for edit in edits:
        target_ids = tuple(target.ids for target in edit.targets)
        groups[edit.site.case.ids, edit.place, edit.site.position, target_ids].append(edit)
    sites = []
    for (ids, place, position, targets), group in groups.items():
        deltas = [edit.deltas(seed) for edit in group]
        # Two policies often pick the same token, and so list the same deltas.
        distinct, distinct_index = torch.cat(deltas).unique(dim=0, return_inverse=True)
        indices = (
            edit_indices.tolist()
            for edit_indices in (1 + distinct_index).split([len(part) for part in deltas])
        )
        batch = Batch.at_token(ids, place, position, distinct, Metric(targets))
        sites.append((batch, dict(zip(group, indices, strict=True))))
    return sites


def _rows(
    context: UnitContext, edit: TokenEdit, target: Target, scores: Scores, indices: list[int]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `effects` for one edit and target. `indices` locate the reference, edit and
    controls in `scores`.
    """
    case, norm = edit.site.case, float(edit.delta.norm())
    shared = {
        "experiment": edit.experiment,
        "edit_id": edit.id,
        "task": case.task,
        "concept": case.concept,
        "policy": edit.site.policy,
        "prompt": case.prompt,
        "target": target.text,
        "own_target": target == case.target,
        "n_target_tokens": len(target.ids),
        "layer": edit.site.layer,
        "position": edit.site.position,
        "token": context.prepared.source.decode([case.ids[edit.site.position]]),
        "direction": edit.direction,
        "label": edit.label,
        "dictionary": edit.dictionary,
        "features": edit.features,
        "activations": edit.activations,
        "active": edit.active,
        "mode": edit.mode,
        "coefficient": edit.coefficient,
    }
    roles = [{"condition": "reference", "norm": 0.0}, {"condition": "edit", "norm": norm}]
    control = {"condition": "control", "norm": norm, "null_kind": "isotropic"}
    roles += [control | {"control_index": number} for number in range(edit.controls)]
    for role, index in zip(roles, indices, strict=True):
        values = {name: float(column[index]) for name, column in scores._asdict().items()}
        non_floats = {"first_rank": int(values["first_rank"]), "top1_changed": bool(values["top1_changed"])}
        unmeasured = {name: None for name in ("drift", "drift_js") if math.isnan(values[name])}
        yield shared | role | values | non_floats | unmeasured
