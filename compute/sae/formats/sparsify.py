"""sparsify: a folder named after the hooked module, with `cfg.json` and `sae.safetensors`."""

import re
from collections.abc import Iterator
from functools import partial
from posixpath import basename, dirname, join

from compute.sae.dictionary import Encoding
from compute.sae.file import Candidate, Layout
from compute.sae.repository import Repository

_NAMES = {"W_enc": "encoder.weight", "b_enc": "encoder.bias", "W_dec": "W_dec", "b_dec": "b_dec"}


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if basename(file) == "sae.safetensors":
            module = basename(dirname(repository.long_name(file)))
            yield Candidate(dirname(file), file, module_site(module), partial(_read, repository, file))


def module_site(module: str) -> int | str:
    """The layer that a Hugging Face module puts out, or its name if it is not a whole block."""
    match = re.fullmatch(r"(?:\w+\.)*(?:layers|h)\.(\d+)", module)
    return int(match[1]) if match else module


def _read(repository: Repository, file: str) -> Layout:
    config = repository.read_config(join(dirname(file), "cfg.json"))
    config.choice("activation", "topk", ("topk",))
    for variant in ("transcode", "skip_connection", "signed"):
        config.choice(variant, False, (False,))
    return Layout("sparsify", file, Encoding("topk", config.values.get("k"), subtract_b_dec=True), _NAMES)
