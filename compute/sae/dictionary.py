"""A loaded sparse autoencoder: residuals to sparse codes, and codes back to residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

ARCHITECTURES = ("standard", "topk", "jumprelu", "gated")
NORMALISATIONS = ("none", "constant_norm_rescale", "layer_norm")

CHUNK_ENTRIES = 2**22
"""The most tokens x features that are dense at one time."""


class Codes(NamedTuple):
    """The entries with z > 0, sorted by token and then by feature: three tensors [entries]."""

    token: Tensor
    feature: Tensor
    value: Tensor


@dataclass(frozen=True)
class Encoding:
    """Every setting that affects codes, beside the weights."""

    architecture: str
    k: int | None = None
    subtract_b_dec: bool = False
    centre: bool = False
    """Whether the input is h minus its mean over d_model."""
    normalisation: str = "none"
    input_factor: float = 1.0
    """A constant by which the input is multiplied."""
    rescale_by_decoder_norm: bool = False
    """Whether pre-activations are multiplied by the decoder rows' norms, and directions are the unit rows."""


class Weights(NamedTuple):
    """W_enc and W_dec are [width, d_model], b_dec is [d_model] and the rest are [width]."""

    W_enc: Tensor
    b_enc: Tensor
    W_dec: Tensor
    b_dec: Tensor
    threshold: Tensor | None = None
    b_gate: Tensor | None = None
    r_mag: Tensor | None = None


class _Input(NamedTuple):
    """What the encoder sees, x, and the way back: h = scale * x + shift. Both of those are [tokens, 1]."""

    x: Tensor
    scale: Tensor
    shift: Tensor


class Dictionary:
    """Feature i adds scale(h) * z_i * direction_i to the residual. Results lie on the dictionary's device."""

    def __init__(self, encoding: Encoding, weights: Weights) -> None:
        self.encoding = encoding
        self.width, self.d_model = weights.W_dec.shape
        self.device = weights.W_dec.device
        self._gain = None
        if encoding.rescale_by_decoder_norm:
            self._gain = weights.W_dec.norm(dim=-1)
            weights = weights._replace(W_dec=torch.nn.functional.normalize(weights.W_dec, dim=-1))
        self._weights = weights

    def encode(self, h: Tensor) -> Codes:
        """Raw residuals [tokens, d_model] -> their codes."""
        step = max(1, CHUNK_ENTRIES // self.width)
        parts = []
        for index, chunk in enumerate(h.split(step)):
            z = self._activations(self._input(chunk).x)
            token, feature = (z > 0).nonzero(as_tuple=True)
            parts.append((token + index * step, feature, z[token, feature]))
        return Codes(*map(torch.cat, zip(*parts, strict=True)))

    def codes_of(self, h: Tensor, features: Sequence[int]) -> Tensor:
        """Raw residuals [tokens, d_model] -> dense z [tokens, features]."""
        chunks = h.split(max(1, CHUNK_ENTRIES // self.width))
        return torch.cat([self._activations(self._input(chunk).x)[:, list(features)] for chunk in chunks])

    def decode(self, codes: Codes, h: Tensor) -> Tensor:
        """scale * (Σ z_i * direction_i + b_dec) + shift, comparable with the raw h: [tokens, d_model]."""
        _, scale, shift = self._input(h)
        token, feature, value = (part.to(self.device) for part in codes)
        starts = torch.searchsorted(token, torch.arange(len(h), device=self.device))
        summed = embedding_bag(feature, self._weights.W_dec, starts, mode="sum", per_sample_weights=value)
        return scale * (summed + self._weights.b_dec) + shift

    def directions(self, features: Sequence[int]) -> Tensor:
        """Decoder rows, at the length at which they are decoded: [features, d_model]."""
        return self._weights.W_dec[torch.as_tensor(features, dtype=torch.long, device=self.device)]

    def scale(self, h: Tensor) -> Tensor:
        """The factor that undoes the input's normalisation, 1 where there is none: [tokens]."""
        return self._input(h).scale[:, 0]

    def _input(self, h: Tensor) -> _Input:
        h, encoding = h.to(self.device, torch.float32), self.encoding
        scale, shift = torch.ones_like(h[:, :1]), torch.zeros_like(h[:, :1])
        if encoding.centre or encoding.normalisation == "layer_norm":
            shift = h.mean(-1, keepdim=True)
        x = h - shift
        if encoding.normalisation == "constant_norm_rescale":
            scale = x.norm(dim=-1, keepdim=True) / self.d_model**0.5
            x = x / scale.clamp_min(torch.finfo().tiny)
        elif encoding.normalisation == "layer_norm":
            scale = x.std(-1, keepdim=True)
            x = x / (scale + 1e-5)  # as in SAELens, whose decoder leaves the epsilon out
        return _Input(x * encoding.input_factor, scale / encoding.input_factor, shift)

    def _activations(self, x: Tensor) -> Tensor:
        """Normalised input [tokens, d_model] -> dense z [tokens, width]."""
        weights, encoding = self._weights, self.encoding
        drive = (x - weights.b_dec if encoding.subtract_b_dec else x) @ weights.W_enc.T
        if weights.b_gate is not None and weights.r_mag is not None:
            return (drive * weights.r_mag.exp() + weights.b_enc).relu() * (drive + weights.b_gate > 0)
        pre = drive + weights.b_enc
        if self._gain is not None:
            pre = pre * self._gain
        if weights.threshold is not None:
            pre = pre * (pre > weights.threshold)
        if encoding.k is not None:
            top = pre.topk(encoding.k, sorted=False)
            pre = torch.zeros_like(pre).scatter_(-1, top.indices, top.values)
        return pre.relu()
