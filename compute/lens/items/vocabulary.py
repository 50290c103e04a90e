"""Finding the tokens in a model's vocabulary that spell a given concept."""

from collections import defaultdict
from functools import cache

from compute.lens.items.spellings import normalised, spellings
from compute.model.source import ModelSource


@cache
def _vocabulary(source: ModelSource) -> dict[str, list[int]]:
    ids_by_spelling = defaultdict(list)
    n_tokens = min(len(source.tokenizer), source.config.vocab_size)
    for token_id, text in enumerate(source.tokens(range(n_tokens))):
        ids_by_spelling[normalised(text)].append(token_id)
    return dict(ids_by_spelling)


def spelling_ids(source: ModelSource, spelling: str) -> list[int]:
    """List the ids of all tokens whose text, once stripped and put in lower case, equals this spelling."""
    return _vocabulary(source).get(spelling, [])


def concept_ids(source: ModelSource, concept: str) -> list[int]:
    """List the ids of all tokens that are one of a concept's accepted spellings."""
    return [token for spelling in spellings(concept) for token in spelling_ids(source, spelling.text)]
