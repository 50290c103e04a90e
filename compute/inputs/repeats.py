"""Rows that say the same thing. A repeat is no new evidence, so it is counted once."""

import logging
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import Protocol, TypeVar

log = logging.getLogger(__name__)


class Placed(Protocol):
    @property
    def where(self) -> str: ...


R = TypeVar("R", bound=Placed)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def plain(text: str) -> str:
    """What near-copies share: the text without its letter case, its spacing and its choice of code points."""
    visible = re.sub("[\u00ad\u200b\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
    return " ".join(visible.casefold().translate(_STRAIGHT).split())


_STRAIGHT = str.maketrans("‘’“”", "''\"\"")


def counted_once(records: Iterable[R], key: Callable[[R], Hashable]) -> list[list[R]]:
    """The records with each key, in the order of their first. Warns if any has more than one."""
    groups: dict[Hashable, list[R]] = {}
    for record in records:
        groups.setdefault(key(record), []).append(record)
    if repeated := [group for group in groups.values() if len(group) > 1]:
        first, second, *_ = repeated[0]
        log.warning(
            "%s repeats %s. A repeat is no new evidence, so each is counted once: %d of %d rows are left out.",
            second.where,
            first.where,
            sum(map(len, repeated)) - len(repeated),
            sum(map(len, groups.values())),
        )
    return list(groups.values())
