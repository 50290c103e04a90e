"""Gemma Scope (`params.npz`) and Gemma Scope 2 (`params.safetensors`): JumpReLU, sited by the path."""

import re
from collections.abc import Iterator
from functools import partial
from posixpath import basename, dirname, join

from compute.sae.dictionary import Encoding
from compute.sae.file import PLAIN_NAMES, Candidate, Layout
from compute.sae.repository import Repository

_FIRST = PLAIN_NAMES | {"threshold": "threshold"}
_FORMATS = {
    "params.npz": ("gemma-scope", _FIRST),
    "params.safetensors": ("gemma-scope-2", _FIRST | {"W_enc": "w_enc", "W_dec": "w_dec"}),
}
# Dictionaries for these sites can have a residual dictionary's shapes: only the path tells them apart.
_OTHER_SITES = (
    r"gemma-scope-[^/]*-(mlp|att|transcoders)\b",
    r"/(mlp_out|attn_out|transcoder|crosscoder|clt)(?:_all)?/layer_",
    r"/(embedding)/width_",
)


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if basename(file) in _FORMATS:
            site = _site(repository.long_name(file))
            yield Candidate(dirname(file), file, site, partial(_read, repository, file))


def _site(path: str) -> int | str | None:
    for pattern in _OTHER_SITES:
        if match := re.search(pattern, path):
            return match[1]
    layers = re.findall(r"/layer_(\d+)(?=[_/])", path)
    return int(layers[-1]) if layers else None


def _read(repository: Repository, file: str) -> Layout:
    name, names = _FORMATS[basename(file)]
    model = None
    if (beside := join(dirname(file), "config.json")) in repository.files:
        config = repository.read_config(beside)
        config.choice("architecture", "jump_relu", ("jump_relu",))
        model = config.values.get("model_name")
    facts = {"model": model, "bos": True}
    return Layout(name, file, Encoding("jumprelu"), names, "W_enc", ones=("scaling_factor",), facts=facts)
