"""The names of a model's writers and readers, as requests, tables and figures spell them.

Writers are `embed`, heads such as `9.9`, and MLPs such as `mlp3`. Readers are a head's query, key or value, such as
`9.9.q`, MLPs, and `logits`.
"""

from collections.abc import Sequence

Edge = tuple[str, str]
"""An edge, as the names of its writer and its reader."""

EMBEDDING, LOGITS = "embed", "logits"
_MOST_NAMED = 3


def head_name(layer: int, head: int) -> str:
    return f"{layer}.{head}"


def mlp_name(layer: int) -> str:
    return f"mlp{layer}"


def head_of(name: str) -> tuple[int, int] | None:
    """Return the layer and the index of the head that a writer or a reader belongs to, or None if it is no head's."""
    numbers = name.split(".")[:2]
    return (int(numbers[0]), int(numbers[1])) if len(numbers) == 2 else None


def layer_of(name: str) -> int | None:
    """Return the layer of a writer or a reader, or None for the embedding and the logits."""
    return None if name in (EMBEDDING, LOGITS) else int(name.removeprefix("mlp").partition(".")[0])


def edges_in_words(edges: Sequence[Edge]) -> str:
    """Return a phrase such as "edge 5.5 → 8.6.v". More than three edges are only counted, as "650 edges"."""
    if len(edges) > _MOST_NAMED:
        return f"{len(edges):,} edges"
    return (
        f"edge{'s' if len(edges) > 1 else ''} {', '.join(f'{writer} → {reader}' for writer, reader in edges)}"
    )
