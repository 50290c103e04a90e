"""Tokenising a lens item's prompt, and choosing the token position at which the lens is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compute.inputs.files import shown
from compute.lens.items.files import Item
from store.errors import TwinLensError

Encode = Callable[[str], tuple[int, ...]]
"""This kind of function turns a prompt's text into token ids, with a BOS token if the caller wants one."""
Decode = Callable[[Sequence[int]], str]
"""This kind of function turns token ids into text."""


@dataclass(frozen=True)
class Variant:
    """One tokenised form of a lens item's prompt. An arithmetic item has two: with and without a trailing space."""

    item: Item
    name: str
    """This is `space` or `nospace` for an arithmetic item, and `as_given` for any other."""
    prompt: str
    ids: tuple[int, ...]
    position: int
    """The index in `ids`, from 0, of the token at which the lens is read."""


def wordings(item: Item) -> dict[str, str]:
    """Map the name of each of an item's variants to its prompt.

    An arithmetic prompt comes with and without a final space.
    """
    bare = item.prompt.rstrip(" ")
    return {"space": f"{bare} ", "nospace": bare} if item.arithmetic else {"as_given": item.prompt}


def variants(item: Item, encode: Encode, decode: Decode) -> list[Variant]:
    """Tokenise each variant of an item's prompt, and find the position at which a lens reads it."""
    return [_variant(item, name, prompt, encode, decode) for name, prompt in wordings(item).items()]


def _variant(item: Item, name: str, prompt: str, encode: Encode, decode: Decode) -> Variant:
    ids = encode(prompt)
    if item.position_rule == "before_target":
        ids = _before_target(encode(f"{prompt}{item.target}"), decode(ids), decode)
    positions = range(len(ids) - 1, -1, -1)
    position = next(
        (p for p in positions if item.position_rule != "last_newline" or "\n" in decode([ids[p]])), None
    )
    # What the tokenizer gives for no text is a BOS, and no part of the prompt.
    if position is None or ids == encode(""):
        raise TwinLensError(
            f"{item.where}: this tokenizer leaves the prompt {shown(prompt)} no token to read under the "
            f"position rule {item.position_rule}. Lengthen the prompt, or choose another position_rule."
        )
    return Variant(item, name, prompt, ids, position)


def _before_target(joint: tuple[int, ...], prompt: str, decode: Decode) -> tuple[int, ...]:
    """Cut the token ids of prompt + target back to those that hold no part of the target.

    Tokenised alone, a trailing space is a token that the model would never see there: in running
    text it usually belongs to the target's first token.
    """
    while joint and not prompt.startswith(decode(joint)):
        joint = joint[:-1]
    return joint
