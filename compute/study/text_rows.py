"""Building the rows that store a text's tokens, its SAE feature activations, and how well the SAE reconstructs it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import polars as pl
import torch
from torch import Tensor

from compute.model.pieces import pieces
from compute.sae.dictionary import Dictionary
from compute.study.cases import Case
from compute.study.context import Reading, UnitContext
from compute.study.prepared import PreparedStudy
from store.tables.schema import Rows


def token_stats(reading: Reading, dictionary: Dictionary) -> dict[str, Tensor]:
    """Compute one text's columns of the table `token_stats`, such as its reconstruction error, each as [tokens]."""
    h, codes = reading.output, reading.codes
    rebuilt = dictionary.decode(codes, reading.residual, h)
    counts = torch.bincount(codes.token, minlength=len(h))
    # Token by token: at a sink, a wide dictionary can fire most of its features.
    shares = [of_token / of_token.sum() for of_token in codes.value.split(counts.tolist())]
    positions = torch.arange(len(h))
    return {
        "position": positions,
        "is_final": positions == reading.final,
        "sink": reading.sink,
        "masked": reading.masked,
        "norm": h.norm(dim=-1),
        "cosine": torch.cosine_similarity(h, rebuilt),
        "nmse": (h - rebuilt).square().sum(-1) / h.square().sum(-1),
        "n_active": counts,
        "top5_mass": torch.stack([of_token.topk(min(5, len(of_token))).values.sum() for of_token in shares]),
        "entropy": torch.stack([torch.special.entr(of_token).sum() for of_token in shares])
        / counts.clamp_min(2).log(),
    }


def text_rows(context: UnitContext, source: str, texts: Iterable[tuple[str, dict[int, Reading]]]) -> Rows:
    """Return the rows of feature activations and reconstruction measures for some (text id, readings by layer) pairs.

    For the labelled prompts, whose `source` is `prompt`, the last token's residuals and the residuals' sums are
    added.
    """
    activations, stats, finals = [], [], []
    sums: dict[int, dict[str, Any]] = defaultdict(lambda: {"total": 0, "total_squared_norm": 0})
    for text_id, readings in texts:
        for layer, reading in readings.items():
            names = {
                "layer": layer,
                "dictionary": context.dictionary_id(layer),
                "source": source,
                "text_id": text_id,
            }
            token, feature, value = reading.unmasked
            activations.append(_frame(names, {"position": token, "feature": feature, "activation": value}))
            stats.append(_frame(names, token_stats(reading, context.dictionaries[layer])))
            finals.append(
                {
                    "layer": layer,
                    "prompt_id": text_id,
                    "final": reading.residual[reading.final].cpu().numpy().copy(),
                }
            )
            unmasked = reading.output[~reading.masked].cpu().double()
            sums[layer]["total"] += unmasked.sum(0).numpy()
            sums[layer]["total_squared_norm"] += unmasked.square().sum().item()
    rows = {"activations": pl.concat(activations), "token_stats": pl.concat(stats)}
    if source != "prompt":
        return rows
    first = finals[0]["prompt_id"]
    totals = [{"layer": layer, "first_prompt_id": first, **values} for layer, values in sums.items()]
    return {**rows, "residuals": finals, "residual_sums": totals}


def _frame(constants: dict[str, Any], columns: dict[str, Tensor]) -> pl.DataFrame:
    frame = pl.DataFrame({name: values.cpu().numpy() for name, values in columns.items()})
    return frame.with_columns(**{name: pl.lit(value) for name, value in constants.items()})


def task_row(prepared: PreparedStudy, case: Case) -> dict[str, Any]:
    """Return a task's row of the table `tasks`."""
    return {
        "task": case.task,
        "concept": case.concept,
        "prompt": case.prompt,
        "target": case.target.text or None,
        "token_ids": case.ids,
        "tokens": pieces(prepared.source, case.ids),
        "target_ids": case.target.ids,
    }
