"""Dividing a logit among a model's layers, heads, neurons or SAE features, by what each writes directly."""

from collections.abc import Iterator
from typing import Any, get_args

import polars as pl

from compute.inputs.files import shown
from compute.model.direct_logits import DirectLogits, Part
from compute.model.places import Place
from compute.model.source import Ids
from compute.sae.dictionary import Codes
from compute.study.cases import Target
from compute.study.context import UnitContext
from store.errors import TwinLensError
from store.jobs.request import Parts

Row = dict[str, Any]

_SCHEMA = {
    "kind": pl.String,
    "layer": pl.Int32,
    "index": pl.Int32,
    "attribution": pl.Float64,
    "size": pl.Int32,
}


def attributions(
    context: UnitContext, ids: Ids, target: Target, foil: Target | None, by: str, layer: int | None = None
) -> pl.DataFrame:
    """Return each part's direct share of the target's logit, less the foil's, in the order of the forward pass.

    The columns are `kind`, `layer`, `index` and `attribution`, and `size`: the number of heads or neurons of a whole
    attention or MLP. `layer` chooses the dictionary for `by="feature"`.
    """
    if by not in get_args(Parts):
        raise TwinLensError(f"by = {by!r:.60} is not allowed: choose from {', '.join(get_args(Parts))}.")
    if layer is not None and by != "feature":
        raise TwinLensError(
            'layer chooses a dictionary, so it goes with by="feature". Delete it, and filter the rows.'
        )
    tokens = _one_token(context, "target", target), _one_token(context, "foil", foil) if foil else None
    if tokens[0] == tokens[1]:
        raise TwinLensError(
            f"The target and the foil are both {shown(target.text)}. Give another foil, or none."
        )
    placements = (
        [context.placement(each) for each in _dictionary_layers(context, layer)] if by == "feature" else []
    )
    direct = DirectLogits(context.lm, ids, *tokens, [place for each in placements for place in each])
    written = {each.layer: each.writes for each in placements}
    # A dictionary of the residual stream stands for all that was written before it.
    start = max((place.layer for place in written.values() if place.site == "resid"), default=None)
    rows: list[Row] = []
    if start is None:
        rows.append({"kind": "embed", "attribution": direct.share(Place(-1))})
    else:
        rows += _features(context, direct, Place(start), direct.share(Place(start)))
    for part in direct.parts:
        if start is not None and part.added.layer <= start:
            continue
        place = written.get(part.added.layer)
        if place and place.site.startswith("mlp") == (part.name == "mlp"):
            rows += _features(context, direct, place, direct.share(part.added))
        else:
            rows += _of_part(context, direct, part, by)
    return pl.DataFrame([*rows, {"kind": "bias", "attribution": direct.final_bias}], schema=_SCHEMA)


def _one_token(context: UnitContext, name: str, answer: Target) -> int:
    if len(answer.ids) != 1:
        source = context.prepared.source
        raise TwinLensError(
            f"The {name} {shown(answer.text)} has {len(answer.ids)} tokens ({source.spelled_out(answer.ids)}), and a "
            f"logit belongs to one. Give its first token, {shown(source.tokens(answer.ids)[0])}."
        )
    return answer.ids[0]


def _dictionary_layers(context: UnitContext, layer: int | None) -> list[int]:
    """Return the layers whose dictionaries are used: the given one, or else all."""
    known = list(context.prepared.dictionaries)
    if not known:
        raise TwinLensError(
            'by="feature" needs a dictionary. Load a study that has [sae], or use by="neuron".'
        )
    if layer is not None and layer not in known:
        raise TwinLensError(f"There is no dictionary for layer {layer}. Choose from {known}.")
    return known if layer is None else [layer]


def _of_part(context: UnitContext, direct: DirectLogits, part: Part, by: str) -> Iterator[Row]:
    """Yield the row of a whole attention or MLP, or else those of its heads or neurons and of its bias."""
    layer, whole, inside = part.added.layer, direct.share(part.added), part.inside
    size = None
    if inside:
        size = (
            context.prepared.source.config.num_attention_heads
            if part.name == "attn"
            else len(direct.values[inside])
        )
    if not (inside and size and inside.site == by):
        yield {"kind": part.name, "layer": layer, "attribution": whole, "size": size}
        return
    shares = (direct.readout(inside) * direct.values[inside]).view(size, -1).sum(-1).tolist()
    yield from (
        {"kind": by, "layer": layer, "index": n, "attribution": share} for n, share in enumerate(shares)
    )
    if direct.has_bias(part):
        yield {"kind": "bias", "layer": layer, "attribution": whole - sum(shares)}


def _features(context: UnitContext, direct: DirectLogits, place: Place, whole: float) -> Iterator[Row]:
    """Divide the share `whole` among the active features of the dictionary that writes at a place, what it gives
    with no feature active (its bias), and what it misses.
    """
    layer, readout = place.layer, direct.readout(place)
    dictionary, h = context.dictionaries[layer], direct.values[context.placement(layer).reads][None]
    codes = dictionary.encode(h)
    features = codes.feature.tolist()
    amounts = (dictionary.scale(h) * codes.value).cpu()
    shares = (amounts * (dictionary.directions(features).cpu() @ readout)).tolist()
    for feature, share in zip(features, shares, strict=True):
        yield {"kind": "feature", "layer": layer, "index": feature, "attribution": share}
    without_features = dictionary.decode(Codes(*(each[:0] for each in codes)), h, direct.values[place][None])
    missed = direct.share(place) - float(without_features[0].cpu() @ readout) - sum(shares)
    yield {"kind": "bias", "layer": layer, "attribution": whole - missed - sum(shares)}
    yield {"kind": "missed", "layer": layer, "attribution": missed}
