"""A target's token ids: those that, after a prompt's, decode to the prompt and then exactly the target.

Tokenising the target alone does not give them. SentencePiece puts a space before any text, and WordPiece
begins a new word.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache

from compute.model.chat import ChatIds
from compute.model.source import Ids, ModelSource

_CONTEXT_TOKENS = 16
"""As much of a prompt's end as decides how the text after it is tokenised."""
_BREAKS = ("\n", "0", "=", "q")
"""Texts that few tokens continue, so that what follows one is tokenised as within a text, and by itself."""


def target_ids(source: ModelSource, prompt_ids: Ids, text: str) -> Ids | None:
    """None where the tokenizer cannot write `text` after these ids."""
    return next(
        (ids for ids in _candidates(source, prompt_ids, text) if spells(source, prompt_ids, ids, text)), None
    )


def spells(source: ModelSource, prompt_ids: Ids, ids: Ids, text: str) -> bool:
    """Whether `ids` add just `text` to the prompt. Many tokenizers compose accents, which changes no text."""
    written, wanted = source.decode((*prompt_ids, *ids)), source.decode(prompt_ids) + text
    return bool(ids) and unicodedata.normalize("NFC", written) == unicodedata.normalize("NFC", wanted)


def left_out(source: ModelSource, prompt: str, prompt_ids: Ids) -> str:
    """The end of a prompt that its ids do not hold, and that a target's must: mostly a trailing space."""
    if isinstance(prompt_ids, ChatIds):
        return prompt_ids.left_out
    held = source.decode(prompt_ids)
    whole = source.decode(source.encode(prompt, bos=prompt_ids[:1] == (source.tokenizer.bos_token_id,)))
    dropped = prompt[-1:].isspace() and not whole[-1:].isspace()
    return whole[len(held) :] + " " * dropped


def _candidates(source: ModelSource, prompt_ids: Ids, text: str) -> Iterator[Ids]:
    yield source.encode_target(text)
    if (running := _behind(source, source.decode(prompt_ids[-_CONTEXT_TOKENS:]), text)) is not None:
        # These are the ids that the model knows this text by. If they misspell it, others would only look right.
        yield running
        return
    # In running text one token would span the boundary, as `plums` does that of `plum` and `s`.
    yield from (ids for before in _BREAKS if (ids := _behind(source, before, text)))
    yield _fewest_pieces(source, text)


def _behind(source: ModelSource, before: str, text: str) -> Ids | None:
    """The ids that `text` adds to those of `before`; None if it changes those."""
    lead, joint = source.encode_target(before), source.encode_target(before + text)
    return joint[len(lead) :] if joint[: len(lead)] == lead else None


def _fewest_pieces(source: ModelSource, text: str) -> Ids:
    """The shortest run of the vocabulary's tokens that spells `text`; empty if there is none."""
    pieces = _pieces(source)
    longest = max(map(len, pieces))
    best: dict[int, Ids] = {0: ()}
    for end in range(1, len(text) + 1):
        starts = [s for s in range(max(0, end - longest), end) if s in best and text[s:end] in pieces]
        if starts:
            start = min(starts, key=lambda s: len(best[s]))
            best[end] = (*best[start], pieces[text[start:end]])
    return best.get(len(text), ())


@cache
def _pieces(source: ModelSource) -> dict[str, int]:
    """Text -> id. Of two tokens with one text the later is kept: SentencePiece lists its spare bytes first."""
    ids = [
        i for i in range(min(len(source.tokenizer), source.config.vocab_size)) if i not in source.special_ids
    ]
    return dict(zip(source.tokens(ids), ids, strict=True))
