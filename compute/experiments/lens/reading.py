"""Reading lens items through several lenses from one forward pass, as rows to store.

Studies and live jobs share this.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from compute.experiments.lens import rows
from compute.experiments.lens.rows import Read, Row
from compute.lens import readout
from compute.lens.continuation import continued
from compute.lens.items.files import Item
from compute.lens.items.variants import Variant
from compute.lens.items.vocabulary import spelling_ids
from compute.lens.lens import Lens
from compute.model.capture import Residuals, capture
from compute.model.chat import template_rows
from compute.model.language_model import LanguageModel
from compute.model.saved_passes import saving_passes
from compute.model.source import Ids, ModelSource
from compute.model.writes import Edit, Write, applied_to_batch
from store.jobs.request import LIVE_TASK
from store.tables.lenses import LOGIT_LENS

SpellingsByItem = Mapping[tuple[str, str], Sequence[str]]
"""This maps (item set, item name) to the spellings whose tokens are to be ranked in that item."""
Edits = Mapping[str, Sequence[Write]]
"""This maps the name of a prompt's variant to the edits that are applied to the model while it is read."""


def sought_spellings(concept_rows: Sequence[Row]) -> SpellingsByItem:
    """Collect for each item the spellings of its concepts and controls, plus the ten digits if it has an operation."""
    by_item = defaultdict(set)
    for row in concept_rows:
        digits = "0123456789" if row["role"] == "operation" else ""
        by_item[row["item_set"], row["item"]].update([row["spelling"], *digits])
    return {item: sorted(spellings) for item, spellings in by_item.items()}


def lens_row(source: ModelSource, name: str, lens: Lens | None) -> Row:
    """Build a lens's row of the table `lenses`. `lens=None` stands for the logit lens."""
    row = {"lens": name, "source": "local", "n_layers": source.n_layers, "source_layers": []}
    if lens is None:
        return row
    # Other tools' files may hold anything under these names.
    kinds = {
        "target_layer": int,
        "skip_first": int,
        "fit_methods": list,
        "fit_seconds": float,
    }
    stated = {key: value for key, kind in kinds.items() if type(value := lens.provenance.get(key)) is kind}
    return row | {
        "fitted_on": lens.model_name,
        **stated,
        "source_layers": lens.source_layers,
        "sha256": lens.sha256,
        "n_prompts": lens.n_prompts,
        "same_model": lens.fitted_on(source),
    }


def variant_rows(source: ModelSource, variants: Sequence[Variant]) -> dict[str, list[Row]]:
    """Build the rows that record the items' tokenised prompts: `lens_prompts` and, in a chat
    study, `template_tokens`.
    """
    prompts = [
        rows.prompt_row(v.item, v.name, v.prompt, v.ids, source.tokens(v.ids), v.position) for v in variants
    ]
    named = ((f"{v.item.item_set}/{v.item.name}/{v.name}", v.ids) for v in variants)
    return {"lens_prompts": prompts, **template_rows("lens", named)}


def clean_residuals(lm: LanguageModel, prompts: Sequence[Ids]) -> list[Residuals]:
    """Return each prompt's residual stream at every layer. A prompt that begins another is cut from that one's pass.

    The others run in order of length, in batches that are small enough to need little padding.
    """
    longest: dict[Ids, Ids] = {}
    after: Ids = ()
    for ids in sorted(set(prompts), reverse=True):  # a prompt comes right after those that it begins
        longest[ids] = after = after if after[: len(ids)] == ids else ids
    to_run = sorted(set(longest.values()), key=lambda ids: (len(ids), ids))
    batch_tokens = lm.pass_tokens() // 4
    captured = dict(zip(to_run, capture(lm, to_run, range(lm.n_layers), batch_tokens), strict=True))
    return [{layer: h[: len(ids)] for layer, h in captured[longest[ids]].items()} for ids in prompts]


def _captured(lm: LanguageModel, variants: Sequence[Variant], edits: Edits) -> Iterator[Residuals]:
    """Yield each variant's residual stream at every layer, with that variant's edits applied.

    The edits' hooks are entered first, so the captured values include them. Saving passes is switched off, because
    `capture` does not know of these edits, and would save each pass as a clean one.
    """
    for variant in variants:
        with saving_passes(None), applied_to_batch(lm, [Edit(edits.get(variant.name, ()))]):
            [residuals] = capture(lm, [variant.ids], range(lm.n_layers))
        yield residuals


def read_variants(
    lm: LanguageModel,
    lenses: Mapping[str, Lens],
    variants: Sequence[Variant],
    sought: SpellingsByItem,
    edits: Edits | None = None,
    without_grid: Container[Item] = (),
) -> dict[str, list[Row]]:
    """Read prompts through these lenses and the logit lens, as rows of `lens_reads`, `lens_grid` and `lens_exact`.

    The items in `without_grid` are read at their scored position alone.
    """
    text = cache(lambda token_id: lm.source.decode([token_id]))

    def tops(ids: np.ndarray, probs: np.ndarray) -> list[rows.Top]:
        return [rows.Top(list(map(text, i)), p, i) for i, p in zip(ids.tolist(), probs.tolist(), strict=True)]

    spellings = [sought.get((v.item.item_set, v.item.name), []) for v in variants]
    captured = _captured(lm, variants, edits) if edits else clean_residuals(lm, [v.ids for v in variants])
    candidates = [[i for each in texts for i in spelling_ids(lm.source, each)] for texts in spellings]
    queries = [
        readout.Query(residuals, v.position, token_ids, None if edits else v.ids)
        for v, token_ids, residuals in zip(variants, candidates, captured, strict=True)
    ]
    rows_by_table: dict[str, list[Row]] = {"lens_reads": [], "lens_grid": [], "lens_exact": []}
    grids = {n for n, v in enumerate(variants) if v.item not in without_grid}
    for name, results in readout.read_all(lm, {**lenses, LOGIT_LENS: None}, queries, grids).items():
        for v, item_spellings, query, result in zip(variants, spellings, queries, results, strict=True):
            read = Read(name, "local", v.item.item_set, v.item.name, v.name)
            ranked = zip(map(text, query.candidates), result.ranks.T.tolist(), strict=True)
            rows_by_table["lens_reads"] += rows.top_rows(read, tops(*result.top))
            rows_by_table["lens_exact"] += rows.exact_rows(read, item_spellings, ranked)
            if grid := result.grid:
                for p in range(len(v.ids)):
                    rows_by_table["lens_grid"] += rows.grid_rows(
                        read, p, tops(grid.ids[:, p], grid.probs[:, p])
                    )
    return rows_by_table


def read_prompt(
    lm: LanguageModel,
    lenses: Mapping[str, Lens],
    prompt: str,
    ids: Ids,
    position: int | None = None,
    concepts: Sequence[str] = (),
    edits: Edits | None = None,
    generate: int = 0,
) -> dict[str, list[Row]]:
    """Read one prompt of a live job through the lenses, and return the rows of all tables that are needed to show it.

    The prompt is stored as the item `live` of the set `live`. `concepts` are ranked as its intermediates at
    `position`, by default the last token. Each entry of `edits` adds a variant of the prompt, which is read under
    those edits. With `generate`, the unedited model continues the prompt by so many tokens, which are read too.
    """
    named = tuple(dict.fromkeys(filter(None, map(str.strip, concepts))))
    item = Item(
        LIVE_TASK, LIVE_TASK, prompt, named, None, None, None, None, False, "last_token", "The prompt"
    )
    scored = len(ids) - 1 if position is None else position
    whole = continued(lm, ids, generate)
    variants = [Variant(item, name, prompt, whole, scored) for name in ("as_given", *(edits or ()))]
    described = rows.item_rows([item])
    if generate:
        written = {"first_written": len(ids), "text": lm.source.decode(whole[len(ids) :])}
        described["lens_written"] = [
            {"item_set": LIVE_TASK, "item": LIVE_TASK, "variant": v.name, **written} for v in variants
        ]
    return {
        **described,
        **read_variants(lm, lenses, variants, sought_spellings(described["lens_concepts"]), edits),
        **variant_rows(lm.source, variants),
        "lenses": [lens_row(lm.source, name, lens) for name, lens in {**lenses, LOGIT_LENS: None}.items()],
    }
