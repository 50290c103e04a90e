"""sparsify: a folder named after the hooked module, with `cfg.json` and `sae.safetensors`."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from posixpath import basename, dirname, join

from compute.sae.dictionary import Encoding
from compute.sae.file import Candidate, Layout
from compute.sae.repository import Config, Repository, parse_config
from compute.sae.sites import Site, site_of

_NAMES = {"W_enc": "encoder.weight", "b_enc": "encoder.bias", "W_dec": "W_dec", "b_dec": "b_dec"}
_MODULE = r"\d|embed|wte|wpe|norm|ln_f|mlp|attn|attention"
"""What a module's name holds. A folder named otherwise says nothing of the site."""


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if basename(file) == "sae.safetensors":
            folder = PurePosixPath(repository.long_name(file)).parent
            # A run with several seeds puts each in a subfolder of the module's.
            depth = 2 if re.fullmatch(r"seed\d+", folder.name) else 1
            site = _site(folder.parent.name if depth == 2 else folder.name)
            yield Candidate(dirname(file), file, site, partial(_read, repository, file, depth))


def _site(folder: str) -> Site:
    return site_of(folder) if re.search(_MODULE, folder) else None


def _training(repository: Repository, file: str, depth: int) -> Config:
    """The run's `config.json`, which lies beside the modules' folders, and so may lie above a local source."""
    if depth < len(parents := PurePosixPath(file).parents):
        return repository.optional_config((parents[depth] / "config.json").as_posix())
    path = Path(repository.long_name(file), *[".."] * (depth + 1), "config.json").resolve()
    if repository.is_local and path.is_file() and b'"hookpoints"' in path.read_bytes():
        return parse_config(path, str(path))
    return Config({}, str(path))


def _read(repository: Repository, file: str, depth: int) -> Layout:
    config = repository.read_config(join(dirname(file), "cfg.json"))
    config.choice("activation", "topk", ("topk",))
    for variant in ("transcode", "skip_connection", "signed"):
        config.choice(variant, False, (False,))
    training, where = _training(repository, file, depth)
    facts = Config(training | {"model_revision": training.get("revision")}, where).facts()
    encoding = Encoding("topk", config.values.get("k"), subtract_b_dec=True)
    return Layout("sparsify", file, encoding, _NAMES, facts=facts | config.facts())
