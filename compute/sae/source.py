"""Finding the dictionary for one layer in a folder, on the hub or in SAELens's registry."""

from collections.abc import Iterable
from dataclasses import replace

from compute.sae import registry
from compute.sae.file import Candidate, DictionaryFile, Layout
from compute.sae.formats import gemma_scope, qwen_scope, saelens, sparsify
from compute.sae.repository import Repository
from store.errors import TwinLensError

_FORMATS = (gemma_scope, qwen_scope, saelens, sparsify)
_MOST_LISTED = 40


def find_dictionary(
    source: str,
    layer: int,
    *,
    k: int | None = None,
    revision: str | None = None,
    folder: str | None = None,
    centre: bool | None = None,
) -> DictionaryFile:
    """The dictionary that reads the output of zero-based block `layer` (-1: the input of block 0).

    Fetches that layer's files alone, and reads only their headers. `folder` picks one of several
    dictionaries for the layer, `k` is for files that do not state it, and `centre` overrides mean-centring.
    """
    if (release := registry.find_release(source)) is None:
        repository = Repository(source, revision)
        found = [candidate for module in _FORMATS for candidate in module.candidates(repository)]
    else:
        repository = Repository(release.repo_id, revision)
        found = list(registry.candidates(release, repository))
    if repository.only_cached and not any(c.site == layer for c in found):
        raise TwinLensError(
            f"The Hugging Face hub is out of reach, and layer {layer} of {source!r} is not in the cache. "
            "Check your connection."
        )
    layout = _overridden(_choose(found, source, layer, folder).read(), source, k, centre)
    return DictionaryFile(layout, repository.fetch(layout.weights), layer, repository.revision)


def _choose(found: list[Candidate], source: str, layer: int, folder: str | None) -> Candidate:
    if not found:
        raise TwinLensError(
            f"{source!r} holds no dictionary in a known format. Expected sae_weights.safetensors (SAELens), "
            "layer{L}.sae.pt (Qwen-Scope), sae.safetensors (sparsify), or params.npz or params.safetensors "
            "(Gemma Scope)."
        )
    if folder is not None:
        name = folder.strip("/")
        named = [c for c in found if c.folder == name] or [c for c in found if f"/{name}/" in f"/{c.folder}/"]
        if not named:
            choices = [c.folder for c in found if c.site == layer] or [c.folder for c in found]
            raise TwinLensError(f"{source!r} has no folder {folder!r}. Choose from {_listed(choices)}.")
        found = named
    # A dictionary that does not say what it reads is taken at the user's word, if it is the only one.
    matches = [c for c in found if c.site == layer or (c.site is None and len(found) == 1)]
    if len(matches) > 1:
        raise TwinLensError(
            f"{source!r} has {len(matches)} dictionaries for layer {layer}. Set folder to one of "
            f"{_listed(c.folder for c in matches)}."
        )
    if not matches:
        raise TwinLensError(f"{source!r} has no dictionary for layer {layer}. {_what_there_is(found)}")
    return matches[0]


def _what_there_is(found: list[Candidate]) -> str:
    sites = [c.site for c in found if isinstance(c.site, str)]
    if layers := sorted({c.site for c in found if isinstance(c.site, int)}):
        others = f" Others lie outside the residual stream, such as {sites[0]!r}." if sites else ""
        return (
            f"Choose from layers {_listed(layers)} (a layer is the output of that zero-based block).{others}"
        )
    if sites:
        return f"It reads {_listed(sites)}; only the residual stream between blocks is supported."
    return f"Its files name no layer: set folder to one of {_listed(c.folder for c in found)}."


def _listed(values: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(repr, values)))
    more = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _overridden(layout: Layout, source: str, k: int | None, centre: bool | None) -> Layout:
    encoding = layout.encoding
    if k not in (None, encoding.k) and layout.format != qwen_scope.FORMAT:
        stated = f"k = {encoding.k}" if encoding.k else f"a {encoding.architecture} encoder, with no k"
        raise TwinLensError(f"k = {k} was given, but the files of {source!r} state {stated}. Leave k out.")
    used = replace(
        encoding, k=encoding.k if k is None else k, centre=encoding.centre if centre is None else centre
    )
    lost = {
        name: value for name in layout.stated if (value := getattr(encoding, name)) != getattr(used, name)
    }
    return replace(layout, encoding=used, facts={**layout.facts, **({"overridden": lost} if lost else {})})
