"""Reading lens items from a file. An item is a prompt with an unwritten intermediate step that a lens may reveal."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from compute.inputs.columns import ITEM_FIELDS, TableSettings
from compute.inputs.files import shown
from compute.inputs.records import read_fields
from compute.inputs.repeats import composed, group_duplicates
from compute.inputs.row import Row, column_name
from compute.inputs.table import check_unique
from compute.lens.items.decoy import derive_decoy
from compute.lens.items.numbers import number_value
from compute.lens.items.spellings import normalised
from store.errors import TwinLensError

PositionRule = Literal["last_token", "before_target", "last_newline"]
"""This says at which token an item is read: the prompt's last, the last before the target, or the last newline."""

# In the upstream shape, an arithmetic item's intermediates are a number and then one of these.
_OPERATIONS = ("addition", "subtraction", "multiplication", "division", "mod", "squared")
_POETRY = "lens-eval-poetry"  # the one upstream set whose position rule cannot be told from its items


@dataclass(frozen=True)
class Item:
    """A prompt for a lens, with the concepts that the model is expected to think of on its way to the target answer.

    The decoy is a plausible but wrong intermediate, which serves as a control.
    """

    item_set: str
    name: str
    prompt: str
    intermediates: tuple[str, ...]
    """The concepts that the lens is scored on finding. An arithmetic item has one, the result of its first step."""
    target: str | None
    operation: str | None
    """The name of an arithmetic item's last operation, such as `addition`. It is scored apart from the intermediate."""
    decoy: str | None
    decoy_source: Literal["item", "derived"] | None
    arithmetic: bool
    position_rule: PositionRule
    where: str


def read_items(
    path: Path, name: str | None = None, settings: TableSettings | None = None, keep_repeats: bool = False
) -> list[Item]:
    """Read a file of lens items as the set `name`, which by default is the file's name without its extension.

    The fields are prompt, intermediates (in a table: intermediate, or intermediate_1, ...) and, optionally, name,
    target, operation, decoy and position_rule. Of duplicate items only the first is kept, unless `keep_repeats` is
    set.
    """
    rows = read_fields(path, ITEM_FIELDS, settings or TableSettings())
    items = [_item(row, name or path.stem, number, path.stem == _POETRY) for number, row in enumerate(rows)]
    if not keep_repeats:
        items = [first for first, *_ in group_duplicates(items, _duplicate_key)]
    check_unique(items, "name", [item.name for item in items])
    return items


def _duplicate_key(item: Item) -> tuple[object, ...]:
    """Build a key that is equal for duplicate items, which give the model the same text and
    look for the same concepts.
    """
    prompt, target = item.prompt.rstrip(" ") if item.arithmetic else item.prompt, item.target or ""
    if item.position_rule == "before_target" and target.startswith(" "):
        prompt, target = f"{prompt} ", target[1:]
    sought = frozenset(map(normalised, item.intermediates))
    return composed(prompt), composed(target), sought, item.position_rule, item.arithmetic


def _item(row: Row, item_set: str, number: int, poetry: bool) -> Item:
    prompt, target = row.required_words("prompt"), row.text("target") or None
    intermediates, operation = _concepts(row)
    if operation:
        _check_arithmetic(row, intermediates, target)
    decoy = given = _clean_concept(row.label("decoy")) or None
    if given and normalised(given) in map(normalised, intermediates):
        raise TwinLensError(f"{row.where}: the decoy {shown(given)} is an intermediate. Change or delete it.")
    if operation and target and not given:
        decoy = derive_decoy(prompt, intermediates[0], target)
    default_rule: PositionRule = "last_token"
    if poetry:
        default_rule = "last_newline"
    elif target and not operation:
        default_rule = "before_target"
    return Item(
        item_set=item_set,
        name=row.label("name") or str(number),
        prompt=prompt,
        intermediates=intermediates,
        target=target,
        operation=operation,
        decoy=decoy,
        decoy_source="item" if given else "derived" if decoy else None,
        arithmetic=operation is not None,
        position_rule=_position_rule(row, default_rule),
        where=row.where,
    )


def _concepts(row: Row) -> tuple[tuple[str, ...], str | None]:
    """Read an item's intermediates from its row, and its operation, which is None unless the item is arithmetic."""
    named = tuple(dict.fromkeys(_clean_concept(text) for text in row.several("intermediate") if text.strip()))
    if not named:
        raise TwinLensError(
            f"{row.where} has no intermediate. Name what the lens should read: in a column intermediate, "
            "or in a JSON list intermediates."
        )
    operation = row.label("operation").lower() or None
    if (
        not operation
        and len(named) == 2
        and named[1].lower() in _OPERATIONS
        and re.fullmatch("-?[0-9]+", named[0])
    ):
        return named[:1], named[1].lower()
    return named, operation


def _clean_concept(text: str) -> str:
    """Strip a concept's text, compose its accents, and turn `7.0`, which pandas writes in a
    column with blanks, into `7`.
    """
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", composed(text.strip()))


def _check_arithmetic(row: Row, intermediates: tuple[str, ...], target: str | None) -> None:
    if len(intermediates) > 1 or not re.fullmatch("0|-?[1-9][0-9]*", intermediates[0]):
        raise TwinLensError(
            f"{row.where}: an item with an operation has one intermediate, a whole number in plain digits, "
            f"not {shown(', '.join(intermediates))}. Correct it, or delete the operation."
        )
    if number_value(target or "") is None:
        raise TwinLensError(
            f"{row.where}: an item with an operation needs a target that is a number, not "
            f"{shown(target or '')}. Write it in digits, or in English words up to ninety-nine."
        )


def _position_rule(row: Row, default_rule: PositionRule) -> PositionRule:
    given = column_name(row.label("position_rule")) or default_rule
    rules: tuple[PositionRule, ...] = get_args(PositionRule)
    if (rule := next((each for each in rules if each == given), None)) is None:
        raise TwinLensError(f"{row.where}: position_rule is {shown(given)}. Choose from {', '.join(rules)}.")
    if rule == "before_target" and not row.text("target"):
        raise TwinLensError(f"{row.where}: position_rule before_target needs a target. Add one.")
    if rule == "last_newline" and "\n" not in row.text("prompt"):
        raise TwinLensError(
            f"{row.where}: position_rule last_newline needs a line break in the prompt. Add one."
        )
    return rule
