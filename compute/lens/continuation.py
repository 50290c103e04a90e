"""Extending a prompt with the model's own continuation, so that a lens can read both."""

from compute.model.chat import ChatIds
from compute.model.generate import generate, require_finite
from compute.model.language_model import LanguageModel
from compute.model.source import Ids
from store.errors import TwinLensError


def continued(lm: LanguageModel, ids: Ids, new_tokens: int) -> Ids:
    """Return a prompt's ids followed by up to `new_tokens` greedy ones, which end with any stop token.

    The new ids are never decoded and tokenised again, since a text can have other tokens than those that wrote it. A
    chat keeps the record of its template's positions, and no generated token is among those.
    """
    if not new_tokens:
        return ids
    if (room := lm.source.max_tokens - len(ids)) < new_tokens:
        raise TwinLensError(
            f"generate = {new_tokens} is too many: the prompt has {len(ids)} tokens, and the limit for "
            f"{lm.source.name} is {lm.source.max_tokens}. Generate at most {room}, or shorten the prompt."
        )
    [written] = require_finite(generate(lm, [ids], new_tokens))
    if not isinstance(ids, ChatIds):
        return ids + written
    whole = ChatIds(ids + written)
    whole.template = ids.template
    return whole
