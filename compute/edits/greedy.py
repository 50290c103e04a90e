"""Generating greedy continuations of a prompt with and without an edit, for the table `greedy_texts`."""

from collections.abc import Sequence
from typing import Any

from compute.edits.one_token import TokenEdit
from compute.model.generate import generate_many, require_finite
from compute.model.writes import Edit
from compute.study.context import UnitContext

NEW_TOKENS = 12


def greedy_texts(context: UnitContext, edits: Sequence[TokenEdit]) -> list[dict[str, Any]]:
    """Return one row for each edit, with the model's greedy continuation of the prompt before and after the edit.

    The edit acts only on its token of the prompt. An edit that adds zero is not run, and gets the unedited text.
    """
    rows = list(
        dict.fromkeys(
            (edit.site.case.ids, each)
            for edit in edits
            for each in (None, edit if edit.delta.any() else None)
        )
    )
    applied = [Edit([edit.write] if edit else ()) for _, edit in rows]
    texts = generate_many(context.lm, [ids for ids, _ in rows], NEW_TOKENS, applied, context.engine.fast)
    continuations = dict(zip(rows, require_finite(texts), strict=True))
    records = []
    for edit in edits:
        before = continuations[edit.site.case.ids, None]
        after = continuations.get((edit.site.case.ids, edit), before)
        records.append(
            {
                "experiment": edit.experiment,
                "edit_id": edit.id,
                "text_before": context.prepared.source.decode(before),
                "text_after": context.prepared.source.decode(after),
                "ids_before": before,
                "ids_after": after,
            }
        )
    return records
