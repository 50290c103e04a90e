"""Qwen-Scope: `layer{L}.sae.pt`, with no configuration. z = TopK(ReLU(W_enc h + b_enc))."""

import re
from collections.abc import Iterator
from functools import partial
from posixpath import dirname

from compute.sae.dictionary import Encoding
from compute.sae.file import PLAIN_NAMES, Candidate, Layout
from compute.sae.repository import Repository

FORMAT = "qwen-scope"
DEFAULT_K = 50


def candidates(repository: Repository) -> Iterator[Candidate]:
    for file in repository.files:
        if match := re.search(r"(?:^|/)layer(\d+)\.sae\.pt$", file):
            yield Candidate(dirname(file), file, int(match[1]), partial(_read, repository, file))


def _read(repository: Repository, file: str) -> Layout:
    named = re.findall(r"L0_(\d+)", repository.long_name(file), re.IGNORECASE)
    encoding = Encoding("topk", k=int(named[-1]) if named else DEFAULT_K)
    return Layout(FORMAT, file, encoding, PLAIN_NAMES, transposed="W_dec")
