"""Reading and checking the calibration prompts and the settings for fitting a lens, before any weights are loaded."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compute.builtin import DATA
from compute.inputs.files import json_values, read_text, text_lines
from compute.lens.fitting.families import check_family
from compute.model.language_model import dtype_named
from compute.model.quantised import check_differentiable
from compute.model.source import Ids, ModelSource
from store.errors import TwinLensError
from store.lens_methods import CHAINED, JACOBIAN, FitMethod

SHIPPED_TEXT = DATA / "calibration.jsonl"
"""The prompts that a chained lens is fitted on unless others are given: 16 model-written passages of many kinds."""

Prompt = str | Ids
"""A calibration prompt is given either as text or as exact token ids."""


@dataclass(frozen=True)
class FitPlan:
    """The checked inputs for fitting a lens: the model, the tokenised prompts and the settings."""

    source: ModelSource
    prompts: tuple[Ids, ...]
    """The token ids of each calibration prompt, exactly as the model will get them."""
    too_short: tuple[int, ...]
    """The numbers, counted from 1, of the given prompts that are left out because they have no position to fit on."""
    target_layer: int
    skip_first: int
    bos: bool
    dtype: str
    method: FitMethod = JACOBIAN

    def provenance(self) -> dict[str, Any]:
        """Build the record of the model, settings and prompts that is saved with the lens.

        This downloads the weights.
        """
        return {
            "model_id": self.source.name,
            "model_revision": self.source.revision,
            "model_identity": self.source.identity,
            "method": self.method,
            "target_layer": self.target_layer,
            "skip_first": self.skip_first,
            "bos": self.bos,
            "dtype": self.dtype,
            "input_ids": [list(ids) for ids in self.prompts],
        }


def plan_fit(
    source: ModelSource,
    prompts: Sequence[Prompt],
    target_layer: int | None = None,
    skip_first: int = 16,
    max_tokens: int = 128,
    bos: bool = False,
    dtype: str = "float32",
    method: FitMethod = JACOBIAN,
) -> FitPlan:
    """Check the settings for fitting a lens, and tokenise and truncate its prompts.

    The default target is the last layer.
    """
    target = source.n_layers - 1 if target_layer is None else target_layer
    if not 1 <= target < source.n_layers:
        raise TwinLensError(
            f"Target layer {target} is out of range: it must be a layer of {source.name} with another before "
            f"it. Choose from 1 to {source.n_layers - 1}."
        )
    dtype_named(dtype)
    check_differentiable(source)
    if method == CHAINED:
        check_family(source)
    if skip_first < 0:
        raise TwinLensError(f"Cannot skip the first {skip_first} positions. Give 0 or more.")
    shortest = skip_first + 2
    rule = f"the first {skip_first} positions and the last are not fitted on"
    if not shortest <= max_tokens <= source.max_tokens:
        raise TwinLensError(
            f"Prompts cannot be cut to {max_tokens} tokens: {rule}, and {source.name} is given at most "
            f"{source.max_tokens}. Choose from {shortest} to {source.max_tokens}, or skip fewer positions."
        )
    encoded = [_encode(source, prompt, number, bos)[:max_tokens] for number, prompt in enumerate(prompts, 1)]
    if not (kept := tuple(ids for ids in encoded if len(ids) >= shortest)):
        raise TwinLensError(
            f"None of the {len(prompts)} prompts has {shortest} tokens, and {rule}. "
            "Give longer prompts, or skip fewer positions."
        )
    too_short = tuple(number for number, ids in enumerate(encoded, 1) if len(ids) < shortest)
    return FitPlan(source, kept, too_short, target, skip_first, source.adds_bos(bos), dtype, method)


def _encode(source: ModelSource, prompt: Prompt, number: int, bos: bool) -> Ids:
    if isinstance(prompt, str):
        return source.encode(prompt, bos)
    if strange := [i for i in prompt if not 0 <= i < source.config.vocab_size]:
        raise TwinLensError(
            f"Prompt {number} holds token id {strange[0]}, but {source.name} has ids 0 to "
            f"{source.config.vocab_size - 1}. Give ids from this model's tokenizer, or text."
        )
    first = source.encode("", bos)
    return tuple(prompt) if tuple(prompt[:1]) == first else (*first, *prompt)


def read_calibration(path: Path) -> list[Prompt]:
    """Read the prompts to fit a lens on, from JSON (a list, or one under `prompts`), JSON
    Lines, or text with one a line.
    """
    kind = path.suffix.lower()
    if kind in (".csv", ".tsv", ".xlsx"):
        raise TwinLensError(
            f"{path} is a table, whose header and other columns would be fitted on. "
            "Save the prompts as .txt with one on each line, or as .json or .jsonl."
        )
    if kind not in (".json", ".jsonl", ".ndjson"):
        return list(text_lines(path).values())
    # Data sets give either ending to either form, so the content tells which it is.
    values = list(_json_values(path))
    if len(values) != 1 or _is_one_prompt(content := values[0][1]):
        return [_prompt(value, f"{path}, line {line}") for line, value in values]
    records = content.get("prompts") if isinstance(content, dict) else content
    if not isinstance(records, list):
        raise TwinLensError(
            f'{path} has no list of prompts. Write a list, {{"prompts": [...]}}, or on each line an object with '
            "`text` or `input_ids`."
        )
    return [_prompt(record, f"{path}, prompt {n}") for n, record in enumerate(records, 1)]


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    def explain(error: json.JSONDecodeError, line: int, _: int) -> str:
        return f"{path}, line {line} is not valid JSON ({error}). Write one list, or one value on each line."

    return json_values(path, read_text(path), json.JSONDecoder(), explain)


def _is_one_prompt(value: Any) -> bool:
    """Whether a file's only top-level JSON value is itself a prompt, rather than a container of the prompts."""
    if isinstance(value, dict):
        names = {key.strip().lower() for key in value}
        return not isinstance(value.get("prompts"), list) and bool(names & {"text", "input_ids"})
    return isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) == {int})


def _prompt(record: Any, place: str) -> Prompt:
    """Take a prompt from one JSON record. If it has both token ids and text, the ids are used, since they are exact."""
    if isinstance(record, dict):
        fields = {key.strip().lower(): value for key, value in record.items() if value is not None}
        ids, text = fields.get("input_ids"), fields.get("text")
    else:
        ids, text = (None, record) if isinstance(record, str) else (record, None)
    if isinstance(ids, list) and all(type(i) is int for i in ids):
        return tuple(ids)
    if ids is None and isinstance(text, str):
        return text
    raise TwinLensError(
        f"{place} is not a prompt: {json.dumps(record)[:60]}. Give `text`, a string, or `input_ids`, "
        "a list of whole numbers."
    )
