"""The methods of a Python session that store nothing: readings of one prompt, and a difference of means."""

import logging
from collections.abc import Callable, Mapping, Sequence, Sized
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import torch

from compute.inputs.messages import as_text
from compute.inputs.repeats import group_duplicates
from compute.inputs.row import Row
from compute.lens import readout
from compute.lens.lens import Lens
from compute.lens.stored import stored_lens
from compute.model.attention import attention_weights
from compute.model.capture import capture
from compute.model.chat import template_positions
from compute.model.source import Ids
from compute.progress import Progress
from compute.study.attribution import attributions
from compute.study.cases import Target
from compute.study.context import UnitContext
from compute.study.lenses import GivenLens
from store.disk.weights import lens_entries
from store.errors import TwinLensError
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
        if _checked_layer(layer) not in self.prepared.dictionaries:
            known = list(self.prepared.dictionaries)
            remedy = f"Choose from {known}." if known else "Load a study that has [sae]."
            raise TwinLensError(f"There is no dictionary for layer {layer}. {remedy}")
        ids = self._ids(prompt, "The prompt")
        [readings] = self.context.readings([ids], [layer])
        position, feature, value = (part.numpy() for part in readings[layer].outside_sinks)
        codes = pl.DataFrame({"position": position, "feature": feature, "activation": value})
        return (
            self._tokens(ids)
            .join(codes, on="position")
            .sort("position", "activation", descending=[False, True])
        )

    def read(self, prompt: object) -> pl.DataFrame:
        """Return the likeliest tokens at each layer and position of a prompt, through each lens and the logit lens."""
        ids, lm, tokens = self._ids(prompt, "The prompt"), self.context.lm, self.prepared.source.tokens
        [residuals] = capture(lm, [ids], range(lm.n_layers))
        cells = []
        for name, lens in {**self._lenses(), LOGIT_LENS: None}.items():
            [result] = readout.read(lm, lens, [readout.Query(residuals, len(ids) - 1, [])], grid=True)
            assert result.grid is not None
            for layer, position in np.ndindex(result.grid.ids.shape[:2]):
                top, probs = (part[layer, position].tolist() for part in result.grid)
                where = {"lens": name, "layer": layer, "position": position}
                cells.append(where | {"top_tokens": tokens(top), "top_probs": probs, "top_ids": top})
        grid = pl.DataFrame(cells).join(self._tokens(ids), on="position", maintain_order="left")
        return grid.select("lens", "layer", "position", "token", "template", pl.selectors.starts_with("top_"))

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

    def _lenses(self) -> dict[str, Lens]:
        """Load the run's lenses by name. A stored lens that cannot be loaded is left out with a warning."""
        lenses = {
            name: each.lens for name, each in self.prepared.lenses.items() if isinstance(each, GivenLens)
        }
        for name in (name for name in lens_entries(self.run) if name not in lenses):
            try:
                lenses[name] = stored_lens(self.run, name)
            except TwinLensError as error:
                log.warning("The lens %s is left out. %s", name, error)
        return lenses


def _checked_layer(layer: object) -> int:
    if not isinstance(layer, Integral) or isinstance(layer, bool):
        raise TwinLensError(f"layer = {layer!r:.60} is not allowed: give one layer's number.")
    return int(layer)
