"""Finding the lens item that each saved read belongs to.

A hosted read names its item, but not the item's intermediate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from compute.inputs.files import shown
from compute.lens.items.decoy import derive_decoy
from compute.lens.items.files import Item, read_items
from compute.lens.items.variants import wordings
from compute.published.arithmetic.formats import Continuation, Described, Subject
from store.errors import TwinLensError

Items = dict[tuple[str, str], Item]

_SET_WITHOUT_DECOYS = "paper"


def known_items(
    given: Sequence[Path], released: Mapping[str, Path], subjects: Sequence[tuple[str, Subject]]
) -> Items:
    """Collect the items by (set, name) from all sources, and check that the captures' prompts match them.

    In order of preference, an item comes from a file that the user gave, the published study's files, a local
    capture, or a record of a continuation.
    """
    items: Items = {}
    for _, subject in subjects:
        if isinstance(subject, Continuation):
            items.setdefault(subject.item, _item_from_continuation(subject))
    items |= {s.item: _item_from_local_capture(s) for _, s in subjects if isinstance(s, Described)}
    read = partial(read_items, keep_repeats=True)  # a repeat may have been captured under its own name
    items |= {(name, item.name): item for name, path in released.items() for item in read(path, name)}
    origins: dict[tuple[str, str], Path] = {}
    for path in given:
        for item in _under_captured_name(read(path), [subject for _, subject in subjects]):
            if (other := origins.setdefault((item.item_set, item.name), path)) != path:
                raise TwinLensError(
                    f"{other} and {path} both give item {item.name!r} of the set {item.item_set!r}. Drop one."
                )
            items[item.item_set, item.name] = item
    for where, subject in subjects:
        if subject.item in items:
            _require_same_prompt(where, subject, items[subject.item])
    return items


def _under_captured_name(items: list[Item], subjects: Sequence[Subject]) -> list[Item]:
    """Move a file's items to the set name that the captures use for them, such as `paper`, if
    that is not the file's name.
    """
    if any(subject.item_set == items[0].item_set for subject in subjects):
        return items
    names_and_prompts = {(item.name, prompt) for item in items for prompt in wordings(item).values()}
    name = next((s.item_set for s in subjects if (s.name, s.prompt) in names_and_prompts), items[0].item_set)
    return [replace(item, item_set=name) for item in items]


def _require_same_prompt(where: str, subject: Subject, item: Item) -> None:
    if wordings(item).get(subject.variant) != subject.prompt:
        raise TwinLensError(
            f"{where} is the `{subject.variant}` variant of {shown(subject.prompt)}, which does not fit item "
            f"{item.name!r} ({item.where}: {shown(item.prompt)}). Give the items that were captured."
        )


def _item_from_local_capture(subject: Described) -> Item:
    number, operation = subject.intermediates
    item = _arithmetic(subject, number, subject.target, "its local capture")
    return replace(item, operation=operation, decoy=subject.decoy, decoy_source=subject.decoy_source)


def _item_from_continuation(subject: Continuation) -> Item:
    """Rebuild an item from the record of its continuation.

    A decoy is derived only for the set that is known to have none of its own, since a given one could differ from it.
    """
    item = _arithmetic(subject, subject.intermediate, subject.target, "its continuation")
    decoy = derive_decoy(item.prompt, subject.intermediate, subject.target)
    if decoy and subject.item_set == _SET_WITHOUT_DECOYS:
        return replace(item, decoy=decoy, decoy_source="derived")
    return item


def _arithmetic(subject: Subject, intermediate: str, target: str, where: str) -> Item:
    return Item(
        item_set=subject.item_set,
        name=subject.name,
        prompt=subject.prompt.rstrip(" ") + " ",
        intermediates=(intermediate,),
        target=target,
        operation=None,
        decoy=None,
        decoy_source=None,
        arithmetic=True,
        position_rule="last_token",
        where=where,
    )
