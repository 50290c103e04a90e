"""Preparing a study's lens items: reading them from files or generating them, and tokenising
their prompts and targets.
"""

import logging
from dataclasses import dataclass

from compute.lens.items.arithmetic import GeneratedItems, generate_items
from compute.lens.items.files import Item, read_items
from compute.lens.items.variants import Variant, variants, wordings
from compute.lens.items.vocabulary import concept_ids
from compute.model.chat import check_outside_reasoning, content_positions
from compute.model.source import Ids, ModelSource
from compute.model.targets import left_out, spells
from compute.study.cases import Target
from compute.study.inputs import StudyInputs
from compute.study.prepared import PreparedStudy
from compute.study.sections import ReadoutSection
from store.errors import TwinLensError

log = logging.getLogger(__name__)

GENERATED_SET = "arithmetic"
GREEDY_TOKENS = 6
SAMPLE_TOKENS = 32


@dataclass(frozen=True)
class ItemSets:
    """All the lens items of a study, with their tokenised prompts and targets."""

    items: list[Item]
    variants: list[Variant]
    generated: GeneratedItems | None
    targets: dict[Variant, Target]
    """The tokenised target on which an edit of each prompt is scored. It is empty if the study declares no lens."""


def greedy_tokens(source: ModelSource, item: Item) -> int:
    """Return how many tokens to generate greedily for an item: six, or more to cover a long
    target that is not arithmetic.
    """
    needed = 0 if item.arithmetic else len(source.encode_target(item.target or "")) + 2
    return max(GREEDY_TOKENS, needed)


def item_sets(prepared: PreparedStudy) -> ItemSets | None:
    """Return the lens items of the study's `[readout]` section, or None if the study has no such section."""
    return prepared.once(_read_item_sets)


def _read_item_sets(inputs: StudyInputs) -> ItemSets | None:
    if (readout := inputs.study.readout) is None:
        return None
    sets: dict[str, list[Item]] = {}
    for given in readout.items:
        path = inputs.input_file(given.source, given.sha256)
        name = given.name or path.stem
        if name in sets or (readout.generate and name == GENERATED_SET):
            raise TwinLensError(
                f"Two sets of items are named {name!r}. Rename {given.source}, or name its set: "
                f'{{ source = "{given.source}", name = "..." }}.'
            )
        alone = len(readout.items) == 1 and given.columns is None
        place = (
            "under [readout]" if alone else f'beside source in items = [{{ source = "{given.source}" }}, ...]'
        )
        columns = readout.columns if given.columns is None else given.columns
        sets[name] = read_items(path, name, inputs.table_settings(columns, place))
    items = [item for members in sets.values() for item in members]
    inputs.warn_of_joined_words((i.where, i.prompt, i.target) for i in items if i.target and not i.arithmetic)
    generated = _generate(inputs.source, readout.generate_seed, items) if readout.generate else None
    items += generated.items if generated else []
    all_variants = [each for item in items for each in _variants(inputs, item, readout)]
    edited = [v for v in all_variants if inputs.study.lens and v.item.target and v.name != "nospace"]
    return ItemSets(items, all_variants, generated, {variant: _target(inputs, variant) for variant in edited})


def in_running_text(inputs: StudyInputs, variant: Variant) -> Ids:
    """Tokenise an item's prompt and target as one text, and return the ids that follow the prompt's.

    The result is empty in a chat study, or if one token spans the boundary between the two.
    """
    if inputs.study.model.chat:
        return ()
    joint = inputs.source.encode(f"{variant.prompt}{variant.item.target}", inputs.bos)
    return joint[len(variant.ids) :] if joint[: len(variant.ids)] == variant.ids else ()


def _target(inputs: StudyInputs, variant: Variant) -> Target:
    """Tokenise an item's target. If the prompt's trailing space is not among its tokens, the target begins with it."""
    source, written = inputs.source, str(variant.item.target)
    text = left_out(source, variant.prompt, variant.ids) + written
    if spells(source, variant.ids, ids := in_running_text(inputs, variant), text):
        return Target(text, ids)
    return inputs.target_after(variant.ids, written, variant.item.where, variant.prompt)


def _generate(source: ModelSource, seed: int, given: list[Item]) -> GeneratedItems:
    avoided = [item.prompt for item in given if item.arithmetic]
    generated = generate_items(lambda number: bool(concept_ids(source, number)), seed, GENERATED_SET, avoided)
    if generated.shortfall:
        log.warning("%s", generated.shortfall)
    return generated


def _variants(inputs: StudyInputs, item: Item, readout: ReadoutSection) -> list[Variant]:
    source = inputs.source
    new_tokens = SAMPLE_TOKENS if item.arithmetic and readout.gate else greedy_tokens(source, item)
    if inputs.study.model.chat:
        item_variants = [_in_chat(inputs, item, name, prompt) for name, prompt in wordings(item).items()]
    else:
        item_variants = variants(item, inputs.ids_of, source.decode)
    for variant in item_variants:
        inputs.encode(variant.prompt, item.where, new_tokens if item.target else 0)
    return item_variants


def _in_chat(inputs: StudyInputs, item: Item, name: str, prompt: str) -> Variant:
    """Tokenise an item under the chat template.

    It is read at the last token or, if its rule says so, the user's last newline.
    """
    ids = inputs.ids_of(prompt, item.where)
    if item.target:
        check_outside_reasoning(ids, item.where)
    breaks = [p for p in content_positions(ids) if "\n" in inputs.source.decode([ids[p]])]
    position = breaks[-1] if breaks and item.position_rule == "last_newline" else len(ids) - 1
    return Variant(item, name, prompt, ids, position)
