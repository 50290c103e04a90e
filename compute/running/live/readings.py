"""The methods of a Python session that store nothing: readings of one prompt, a difference of means, and a vector's
lens words.
"""

import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from compute.inputs.messages import as_text
from compute.inputs.repeats import group_duplicates
from compute.inputs.row import Row
from compute.lens import readout
from compute.lens.continuation import continued
from compute.lens.lens import Lens
from compute.model.attention import attention_weights
from compute.model.capture import capture
from compute.model.chat import template_positions
from compute.model.source import Ids
from compute.progress import Progress
from compute.study.attribution import attributions
from compute.study.cases import Target
from compute.study.context import UnitContext
from compute.study.directions import read_direction
from compute.study.lens_choice import choose_lens, known_lens
from compute.study.lens_words import Words, feature_vectors, words_of
from store.disk.weights import can_be_fitted_again
from store.errors import TwinLensError
from store.findings.lens_words import MAX_WORDS
from store.from_python import FromPython
from store.tables.lenses import LOGIT_LENS

log = logging.getLogger(__name__)


class Readings:
    """Reads prompts with a run's model, dictionaries and lenses, and returns the results without storing them."""

    def __init__(self, context: UnitContext) -> None:
        self.context, self.prepared, self.run = context, context.prepared, context.run

    def features(self, prompt: object, layer: int) -> pl.DataFrame:
        """Return a row for each SAE feature that fires at each token of a prompt, leaving out
        masked attention sinks.
        """
        self._require_dictionary(_checked_layer(layer))
        ids = self._ids(prompt, "The prompt")
        [readings] = self.context.readings([ids], [layer])
        position, feature, value = (part.numpy() for part in readings[layer].outside_sinks)
        codes = pl.DataFrame({"position": position, "feature": feature, "activation": value})
        return (
            self._tokens(ids)
            .join(codes, on="position")
            .sort("position", "activation", descending=[False, True])
        )

    def read(self, prompt: object, lens: str | None, generate: object, progress: Progress) -> pl.DataFrame:
        """Return the likeliest tokens at each layer and position of a prompt and its greedy continuation, through
        the named lens, or else each of the run's, and the logit lens.
        """
        prompt_ids = self._ids(prompt, "The prompt")
        new_tokens = _checked_count("generate", generate, 0, self.prepared.source.max_tokens)
        chosen = (
            self._lenses(progress)
            if lens is None
            else {lens: self._lens(known_lens(self.prepared, lens), progress)}
        )
        lenses, lm = {**chosen, LOGIT_LENS: None}, self.context.lm
        ids = continued(lm, prompt_ids, new_tokens)
        [residuals] = capture(lm, [ids], range(lm.n_layers))
        cells, text = [], cache(lambda token: self.prepared.source.decode([token]))
        for name, [result] in readout.read_all(lm, lenses, [readout.Query(residuals, -1)], grids=[0]).items():
            assert result.grid is not None
            for layer, position in np.ndindex(result.grid.ids.shape[:2]):
                top, probs = (part[layer, position].tolist() for part in result.grid)
                where = {"lens": name, "layer": layer, "position": position}
                cells.append(where | {"top_tokens": list(map(text, top)), "top_probs": probs, "top_ids": top})
        tokens = self._tokens(ids).with_columns(
            token_id=pl.Series(ids), generated=pl.col("position") >= len(prompt_ids)
        )
        grid = pl.DataFrame(cells).join(tokens, on="position", maintain_order="left")
        tops = pl.selectors.starts_with("top_")
        return grid.select("lens", "layer", "position", "token", "template", tops, "token_id", "generated")

    def words(
        self, given: object, layer: int, lens: str | None, n_words: object, progress: Progress
    ) -> Words:
        """Find the lens words that rebuild a feature of a layer, given by its number, or any vector."""
        layer, n_words = _checked_layer(layer), _checked_count("n_words", n_words, 1, MAX_WORDS)
        source = self.prepared.source
        name = choose_lens(self.prepared, lens, (layer, layer))
        if isinstance(given, Integral) and not isinstance(given, bool):
            self._require_dictionary(layer)
            feature = _checked_count("feature", given, 0, self.prepared.dictionaries[layer].width - 1)
            vectors = feature_vectors(self.context, layer, [feature])
        else:
            file = (
                Path(given).expanduser() if isinstance(given, str | Path) else FromPython("The vector", given)
            )
            vectors = read_direction(file, [layer], source.d_model, source.n_layers)
        [words] = words_of(self.context, name, self._lens(name, progress), layer, vectors, n_words)
        return words

    def attribute(
        self, prompt: object, target: object, foil: object, by: str, layer: int | None
    ) -> pl.DataFrame:
        """Return each part's direct share of the target's logit, less the foil's, the largest in size first."""
        ids = self._ids(prompt, "The prompt")

        def answer(name: str, text: object) -> Target:
            if not isinstance(text, str):
                raise TwinLensError(
                    f"The {name} is {text!r:.60}. Give the text of one token, with its leading space."
                )
            written = prompt if isinstance(prompt, str) else ""
            self.prepared.warn_of_joined_words([(f"The {name}", written, text)])
            return self.prepared.target_after(ids, text, f"The {name}", written)

        answers = answer("target", target), None if foil is None else answer("foil", foil)
        rows = attributions(self.context, ids, *answers, by, None if layer is None else _checked_layer(layer))
        return rows.drop("size").sort(pl.col("attribution").abs(), descending=True, maintain_order=True)

    def attention(self, prompt: object, layer: int) -> pl.DataFrame:
        """Return a row for each head of a layer, each position of a prompt, and each source up to that position."""
        self.prepared.source.check_layer(layer := _checked_layer(layer))
        weights = attention_weights(self.context.lm, self._ids(prompt, "The prompt"), [layer])[layer].numpy()
        head, position, source = np.tril(np.ones(weights.shape, dtype=bool)).nonzero()
        return pl.DataFrame(
            {"head": head, "position": position, "source": source, "weight": weights[head, position, source]}
        )

    def direction(
        self, prompts: Sequence[Any], others: Sequence[Any], layer: int, progress: Progress
    ) -> np.ndarray:
        """Return the mean last-token residual of `prompts` minus that of `others`, at one layer: [d_model]."""
        self.prepared.source.check_layer(_checked_layer(layer))
        groups = [self._group(name, given) for name, given in (("prompts", prompts), ("others", others))]
        progress.start("direction", sum(map(len, groups)))
        first, second = (self._mean_at_the_end(group, layer, progress.advance) for group in groups)
        return (first - second).float().numpy()

    def _require_dictionary(self, layer: int) -> None:
        if layer not in self.prepared.dictionaries:
            known = list(self.prepared.dictionaries)
            remedy = f"Choose from {known}." if known else "Load a study that has [sae]."
            raise TwinLensError(f"There is no dictionary for layer {layer}. {remedy}")

    def _mean_at_the_end(self, group: list[Ids], layer: int, step: Callable[[], None]) -> torch.Tensor:
        total = torch.zeros(self.prepared.source.d_model, dtype=torch.float64)
        for ids, residuals in zip(group, capture(self.context.lm, group, [layer]), strict=True):
            if not residuals[layer][-1].isfinite().all():
                raise TwinLensError(
                    f"The residual of {self.prepared.source.decode(ids)!r:.60} at layer {layer} is not finite. Use "
                    "float32, and check the model's weights and the embeddings of these tokens for nan."
                )
            total += residuals[layer][-1].cpu()
            step()
        return total / len(group)

    def _group(self, name: str, given: Sequence[Any]) -> list[Ids]:
        """Check a list of prompts that a user gave as the argument `name`, and return the token ids
        of the distinct ones.
        """
        if (
            isinstance(given, str | Mapping)
            or hasattr(given, "columns")
            or not (isinstance(given, Sized) and len(given))
        ):
            raise TwinLensError(
                f"{name} must be a list of at least one prompt, and is {given!r:.60}. Of a frame, give one column."
            )
        rows = [Row(f"{name}[{index}]", {"prompt": prompt}) for index, prompt in enumerate(given)]
        ids = {row.where: self._ids(row.cells["prompt"], row.where) for row in rows}
        if too_short := [where for where, prompt_ids in ids.items() if len(prompt_ids) == 1]:
            raise TwinLensError(
                f"{too_short[0]} is a single token, and the first of a prompt is an attention sink, whose residual "
                "dwarfs all others. Put some words before it."
            )
        return [ids[row.where] for row, *_ in group_duplicates(rows, lambda row: ids[row.where])]

    def _ids(self, prompt: object, where: str) -> Ids:
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], dict):
            prompt = as_text(prompt, where, bool(self.prepared.study.model.chat))
        if not (isinstance(prompt, str) and prompt.strip()):
            raise TwinLensError(f"{where} is {prompt!r:.60}. Give a text or, in a chat, a list of messages.")
        return self.prepared.encode(prompt, where)

    def _tokens(self, ids: Ids) -> pl.DataFrame:
        template = [position in template_positions(ids) for position in range(len(ids))]
        tokens = self.prepared.source.tokens(ids)
        return pl.DataFrame({"position": range(len(ids)), "token": tokens, "template": template})

    def _lens(self, name: str, progress: Progress) -> Lens | None:
        self.context.progress = progress  # a lens that the store lacks is fitted on its first use
        return self.context.lens_named(name)

    def _lenses(self, progress: Progress) -> dict[str, Lens | None]:
        """Load all of the run's lenses by name. One that cannot be loaded is left out with a warning, as is one that
        needs a full fit, which can take hours.
        """
        lenses = {}
        for name in self.prepared.lens_names:
            if can_be_fitted_again(self.run, name):
                log.warning(
                    "The lens %s is left out, since this store lacks it. Pass lens=%r to fit it.", name, name
                )
                continue
            try:
                lenses[name] = self._lens(name, progress)
            except TwinLensError as error:
                log.warning("The lens %s is left out. %s", name, error)
        return lenses


def _checked_layer(layer: object) -> int:
    if not isinstance(layer, Integral) or isinstance(layer, bool):
        raise TwinLensError(f"layer = {layer!r:.60} is not allowed: give one layer's number.")
    return int(layer)


def _checked_count(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise TwinLensError(
            f"{name} = {value!r:.60} is not allowed: give a whole number from {low} to {high}."
        )
    return int(value)
