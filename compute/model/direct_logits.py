"""Direct logit attribution: how much of a logit each activation at a prompt's last token writes by itself.

With the scale of each norm held at its value in this pass, a logit is linear in everything that is added to the
residual stream. So each place has a readout: a vector whose dot product with the activation there is its share.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from compute.model.agreement import AGREEMENT, relative_error
from compute.model.capture import capture_at
from compute.model.language_model import LanguageModel
from compute.model.places import Place, has, module_at, norm_after, residual_factor, weight_at
from compute.model.source import Ids
from store.errors import TwinLensError

_PROBE = 128.0
"""A norm is probed with inputs of this size, beside which its epsilon is nothing."""
_INSIDE = {"attn": "head", "mlp": "neuron"}


class Part(NamedTuple):
    """A layer's attention or its MLP."""

    name: str
    """`attn` or `mlp`."""
    added: Place
    """The place of what it adds to the residual stream."""
    inside: Place | None
    """The place of its heads' or neurons' activations. A recurrent layer and a mixture of experts have none."""


class DirectLogits:
    """One pass of a prompt, and the share of one logit, or of the difference of two, that each place has."""

    @torch.no_grad()
    def __init__(self, lm: LanguageModel, ids: Ids, target: int, foil: int | None, also: list[Place]) -> None:
        """`also` lists further places whose activations are kept in `values`."""
        self._lm, last = lm, Place(lm.n_layers - 1)
        self.parts = [_part(lm, layer, name) for layer in range(lm.n_layers) for name in _INSIDE]
        places = [Place(-1), last, *also]
        for name, added, inside in self.parts:
            places += [
                added,
                inside or added,
                Place(added.layer, name) if norm_after(lm, added.layer, name) else added,
            ]
        [values] = capture_at(lm, [ids], list(dict.fromkeys(places)))
        self.values = {place: value[-1].cpu() for place, value in values.items()}
        """The activation [width] at the last token, by place."""
        self._check_sum(last)

        def of_tokens(rows: Tensor) -> Tensor:
            return (
                lm.scaling.scale * (rows[target].float() - (0 if foil is None else rows[foil].float())).cpu()
            )

        unembedding = of_tokens(lm.head.weight)
        self._of_stream, norm_bias = self._through(lm.final_norm, self.values[last], unembedding)
        self.final_bias = norm_bias + (0.0 if lm.head.bias is None else float(of_tokens(lm.head.bias)))
        """The share of the final norm's bias and the unembedding's."""

    def share(self, place: Place) -> float:
        """Return the share of the whole activation at a place."""
        return float(self.readout(place) @ self.values[place])

    def has_bias(self, part: Part) -> bool:
        """Whether a part adds a constant beside its heads or neurons."""
        projection = part.inside and module_at(self._lm, part.inside)
        modules = projection, norm_after(self._lm, part.added.layer, part.name)
        return any(getattr(module, "bias", None) is not None for module in modules)

    @torch.no_grad()
    def readout(self, place: Place) -> Tensor:
        """Return the vector [width] whose dot product with an activation at this place is that activation's share."""
        if place.site == "resid":
            return self._of_stream
        lm, name = self._lm, "attn" if place.site in ("head", "attn", "attn_added") else "mlp"
        readout = self._of_stream * residual_factor(lm, place.layer)
        if not place.site.endswith("_added") and (norm := norm_after(lm, place.layer, name)):
            readout = self._through(norm, self.values[Place(place.layer, name)], readout)[0]
        if place.site in _INSIDE.values():
            if (weight := weight_at(lm, place)).shape != (len(self.values[place]), lm.d_model):
                raise TwinLensError(
                    f'The weights of {lm.source.name} are packed, so only layers can be told apart. Use by="layer".'
                )
            readout = (weight.float() @ readout.to(weight.device)).cpu()
        return readout

    def _through(self, norm: nn.Module, value: Tensor, readout: Tensor) -> tuple[Tensor, float]:
        """Take a readout of a norm's output back to its input, with the scale that the norm has at `value` held.

        Return the new readout, and the share of the norm's bias. The gain, the bias and any centring are measured from
        the module, since each family stores them in its own way.
        """
        signs = 1.0 - 2 * (torch.arange(len(value)) % 2)
        probes = torch.stack([0 * signs, _PROBE * signs, _PROBE * signs.abs(), value])
        device = next(norm.parameters(), self._lm.head.weight).device
        outputs = norm(probes.to(device, self._lm.dtype)).float().cpu()
        alternating, constant, at_value = outputs[1:] - outputs[0]
        gain, centres = alternating * signs, constant.norm() < alternating.norm() / 2
        unscaled = gain * (value - value.mean() if centres else value)
        back = readout * gain * (at_value @ unscaled) / (unscaled @ unscaled)
        return back - back.mean() if centres else back, float(readout @ outputs[0])

    def _check_sum(self, last: Place) -> None:
        lm = self._lm
        if not self.values[last].isfinite().all():
            raise TwinLensError('The residual is not finite. Use dtype = "float32".')
        added = (self.values[part.added] * residual_factor(lm, part.added.layer) for part in self.parts)
        if (
            not (error := relative_error(sum(added, self.values[Place(-1)]), self.values[last]))
            <= AGREEMENT[lm.dtype]
        ):
            raise TwinLensError(
                f"The residual stream of {lm.source.name} is not the sum of its embedding, attention and MLPs (the "
                f"relative error is {error:.1e}), so no part has a direct share of a logit. Test its parts instead."
            )


def _part(lm: LanguageModel, layer: int, name: str) -> Part:
    added, inside = Place(layer, f"{name}_added"), Place(layer, _INSIDE[name])
    if (
        name == "mlp" and not has(lm, added) and has(lm, inside)
    ):  # OPT's block holds the MLP's projections itself
        added = Place(layer, "neuron_out")
    module_at(lm, added)
    return Part(name, added, inside if has(lm, inside) else None)
