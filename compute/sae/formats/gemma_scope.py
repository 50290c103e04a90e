"""Gemma Scope (`params.npz`) and Gemma Scope 2 (`params.safetensors`): JumpReLU, with a BOS."""

import re
from collections.abc import Iterator
from functools import partial
from posixpath import basename, dirname, join

from compute.sae.dictionary import Encoding
from compute.sae.file import PLAIN_NAMES, Candidate, Layout
from compute.sae.repository import Config, Repository
from compute.sae.sites import Site, site_of
from store.errors import TwinLensError

_HOOK = "hf_hook_point_in"
_FIRST = PLAIN_NAMES | {"threshold": "threshold"}
_FORMATS = {
    "params.npz": ("gemma-scope", _FIRST),
    "params.safetensors": ("gemma-scope-2", _FIRST | {"W_enc": "w_enc", "W_dec": "w_dec"}),
}
# Dictionaries for these sites can have a residual dictionary's shapes, and may come without a configuration.
_OTHER_SITES = (
    r"gemma-scope-[^/]*-(mlp|att|transcoders)\b",
    r"/(mlp_out|attn_out|transcoder|crosscoder|clt)(?:_all)?/layer_",
    r"/(embedding)/width_",
)


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if basename(file) in _FORMATS:
            site = _path_site(repository.long_name(file))
            # On the hub, a path that names the layer spares a download for each of the other dictionaries.
            if site is None or (repository.is_local and isinstance(site, int)):
                hook = _config(repository, file).text(_HOOK)
                site = site if hook is None else site_of(hook)
            yield Candidate(dirname(file), file, site, partial(_read, repository, file, site))


def _config(repository: Repository, file: str) -> Config:
    return repository.optional_config(join(dirname(file), "config.json"))


def _path_site(path: str) -> Site:
    for pattern in _OTHER_SITES:
        if match := re.search(pattern, path):
            return match[1]
    layers = re.findall(r"/layer_(\d+)(?=[_/])", path)
    return int(layers[-1]) if layers else None


def _path_model(path: str) -> str | None:
    """As the published repositories' names state it."""
    named = re.findall(r"gemma-scope-(2-)?(\d+[bm])-(pt|it)\b", path.lower())
    if not named:
        return None
    second, size, kind = named[-1]
    suffix = "" if kind == "pt" and (not second or size == "270m") else f"-{kind}"
    return f"google/gemma-{3 if second else 2}-{size}{suffix}"


def _read(repository: Repository, file: str, site: Site) -> Layout:
    name, names = _FORMATS[basename(file)]
    config = _config(repository, file)
    config.choice("architecture", "jump_relu", ("jump_relu",))
    config.choice("type", "sae", ("sae",))
    config.choice("affine_connection", False, (False,))
    if (hook := config.text(_HOOK)) and site_of(hook) != site:
        raise TwinLensError(
            f"{config.where} has {_HOOK} = {hook!r}, which its folder's name contradicts. Download the "
            "folder and give it as the source to go by the file."
        )
    if hook:  # a dictionary that stands for another place than it reads is a transcoder
        config.choice("hf_hook_point_out", hook, (hook,))
    facts = {"model": _path_model(repository.long_name(file)), "bos": True} | config.facts()
    return Layout(name, file, Encoding("jumprelu"), names, "W_enc", ones=("scaling_factor",), facts=facts)
