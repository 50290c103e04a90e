"""A loaded sparse autoencoder or transcoder, which encodes a model's activations as sparse
features and decodes them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from compute.model.memory import sent
from compute.sae.sites import Placement

ARCHITECTURES = ("standard", "topk", "jumprelu", "gated")
NORMALISATIONS = ("none", "constant_norm_rescale", "layer_norm")

CHUNK_ENTRIES = 2**22
"""Encoding works in chunks, so that a dense [tokens, features] matrix has at most this many entries."""


class Codes(NamedTuple):
    """Sparse SAE feature activations, as three parallel tensors with one entry for each feature that fires on a token.

    The entries are sorted by token and then by feature.
    """

    token: Tensor
    feature: Tensor
    value: Tensor


@dataclass(frozen=True)
class Encoding:
    """All the settings, apart from the weights, that decide how an SAE computes its feature activations."""

    architecture: str
    k: int | None = None
    subtract_b_dec: bool = False
    centre: bool = False
    """Whether each input vector has its own mean over d_model subtracted before it is encoded."""
    normalisation: str = "none"
    input_factor: float = 1.0
    """The input is multiplied by this constant before it is encoded."""
    rescale_by_decoder_norm: bool = False
    """Whether each pre-activation is multiplied by the norm of its decoder row, and that row is
    scaled to unit length.
    """
    threshold: float | None = None
    """A JumpReLU threshold that all features share. It is used only if the weights hold no thresholds."""
    trained_at: tuple[float, float] | None = None
    """The factors by which the input and the output were multiplied in training. They are folded into the weights."""

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as a dict, which a dictionary's id hashes.

        `threshold` and `trained_at` are included only when they are set, because ids that are already stored lack
        them.
        """
        optional = ("threshold", "trained_at")
        return {
            name: value for name, value in asdict(self).items() if value is not None or name not in optional
        }


class Weights(NamedTuple):
    """The weight tensors of an SAE or a transcoder. `width` is its number of features.

    W_enc and W_dec are [width, d_model], b_dec is [d_model], W_skip is [out, in], and the rest are [width]. The
    threshold may also be one number. For a dictionary of attention heads, d_model stands for the size of all heads
    together.
    """

    W_enc: Tensor
    b_enc: Tensor
    W_dec: Tensor
    b_dec: Tensor
    threshold: Tensor | None = None
    b_gate: Tensor | None = None
    r_mag: Tensor | None = None
    W_skip: Tensor | None = None


class _Input(NamedTuple):
    """The encoder's normalised input x, and the scale and shift, each [tokens, 1], that undo that normalisation."""

    x: Tensor
    scale: Tensor
    shift: Tensor


class Dictionary:
    """A sparse autoencoder or transcoder with its weights loaded. All its results are on its own device.

    It reads an activation h, and gives each feature i an activation z_i, also called its code. That feature
    contributes scale(h) * z_i * direction_i to the activation that the dictionary reconstructs.
    """

    def __init__(self, encoding: Encoding, weights: Weights, placement: Placement | None = None) -> None:
        """Without a `placement`, the dictionary is taken for an autoencoder rather than a transcoder."""
        self.encoding = encoding
        self.width, self.d_model = weights.W_dec.shape
        self.device = weights.W_dec.device
        self._transcodes = bool(placement and placement.transcodes)
        # A model with centred weights writes mean-free vectors to the residual. Heads' values and the MLP's input
        # are not mean-free even then, so they are never centred.
        self._centres = encoding.centre and not (placement and placement.reads.site in ("head", "mlp_in"))
        self._threshold = encoding.threshold if weights.threshold is None else weights.threshold
        # A wide decoder is never copied: its rows are stretched as they are used.
        self._gain, self._stretch = None, torch.ones_like(weights.b_enc)
        if encoding.trained_at:
            into, out = encoding.trained_at
            weights = weights._replace(b_enc=weights.b_enc / into, b_dec=weights.b_dec / out)
            self._stretch *= into / out
        if encoding.rescale_by_decoder_norm:
            lengths = weights.W_dec.norm(dim=-1)
            self._gain, self._stretch = lengths * self._stretch, 1 / lengths.clamp_min(1e-12)
        self._weights = weights

    def encode(self, h: Tensor) -> Codes:
        """Encode model activations [tokens, d_model] into sparse feature activations."""
        step = max(1, CHUNK_ENTRIES // self.width)
        parts = []
        for index, chunk in enumerate(h.split(step)):
            z = self._activations(self._input(chunk).x)
            token, feature = (z > 0).nonzero(as_tuple=True)
            parts.append((token + index * step, feature, z[token, feature]))
        return Codes(*map(torch.cat, zip(*parts, strict=True)))

    def codes_of(self, h: Tensor, features: Sequence[int]) -> Tensor:
        """Encode model activations [tokens, d_model], and return the given features' activations [tokens, features]."""
        chunks = h.split(max(1, CHUNK_ENTRIES // self.width))
        indices = sent(torch.as_tensor(features, dtype=torch.long), self.device)
        return torch.cat([self._activations(self._input(chunk).x)[:, indices] for chunk in chunks])

    def decode(self, codes: Codes, h: Tensor, output: Tensor | None = None) -> Tensor:
        """Reconstruct activations [tokens, d_model] from features: scale * (Σ z_i * direction_i
        + b_dec) + shift + W_skip h.

        `h` is the activation that was encoded. The result approximates `h` or, for a transcoder, the MLP's `output`.
        A mean-centred transcoder does not predict that output's mean, so the mean is taken from `output` if it is
        given.
        """
        _, scale, shift = self._input(h)
        if self._transcodes and self.encoding.centre and output is not None:
            shift = output.to(self.device).mean(-1, keepdim=True)
        if self._weights.W_skip is not None:
            shift = shift + h.to(self.device, torch.float32) @ self._weights.W_skip.T
        token, feature, value = (part.to(self.device) for part in codes)
        starts = torch.searchsorted(token, torch.arange(len(h), device=self.device))
        amounts = value * self._stretch[feature]
        summed = embedding_bag(feature, self._weights.W_dec, starts, mode="sum", per_sample_weights=amounts)
        return scale * (summed + self._weights.b_dec) + shift

    def directions(self, features: Sequence[int]) -> Tensor:
        """Return these features' decoder directions [features, d_model], at the length that decoding uses."""
        indices = sent(torch.as_tensor(features, dtype=torch.long), self.device)
        return self._weights.W_dec[indices] * self._stretch[indices, None]

    def scale(self, h: Tensor) -> Tensor:
        """Return for each token the factor that undoes the normalisation of the input `h`. It is 1 if there is none."""
        return self._input(h).scale[:, 0]

    def _input(self, h: Tensor) -> _Input:
        h, encoding = h.to(self.device, torch.float32), self.encoding
        scale, shift = torch.ones_like(h[:, :1]), torch.zeros_like(h[:, :1])
        if self._centres or encoding.normalisation == "layer_norm":
            shift = h.mean(-1, keepdim=True)
        x = h - shift
        if encoding.normalisation == "constant_norm_rescale":
            scale = x.norm(dim=-1, keepdim=True) / self.d_model**0.5
            x = x / scale.clamp_min(torch.finfo().tiny)
        elif encoding.normalisation == "layer_norm":
            scale = x.std(-1, keepdim=True)
            x = x / (scale + 1e-5)  # as in SAELens, whose decoder leaves the epsilon out
        if self._transcodes:  # its output is not its input, so it has no normalisation to undo
            scale, shift = torch.ones_like(scale), torch.zeros_like(shift)
        return _Input(x * encoding.input_factor, scale / encoding.input_factor, shift)

    def _activations(self, x: Tensor) -> Tensor:
        """Compute dense feature activations [tokens, width] from the normalised input [tokens, d_model]."""
        weights, encoding = self._weights, self.encoding
        drive = (x - weights.b_dec if encoding.subtract_b_dec else x) @ weights.W_enc.T
        if weights.b_gate is not None and weights.r_mag is not None:
            return (drive * weights.r_mag.exp() + weights.b_enc).relu() * (drive + weights.b_gate > 0)
        pre = drive + weights.b_enc
        if self._gain is not None:
            pre = pre * self._gain
        if self._threshold is not None:
            pre = pre * (pre > self._threshold)
        if encoding.k is not None:
            top = pre.topk(encoding.k, sorted=False)
            pre = torch.zeros_like(pre).scatter_(-1, top.indices, top.values)
        return pre.relu()
