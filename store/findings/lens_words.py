"""The sentence on a vector's lens words, which a session and a feature's page share."""

from collections.abc import Mapping
from typing import Any

from store.findings.words import counted
from store.tables.lenses import LOGIT_LENS

N_WORDS, MAX_WORDS = 8, 32
"""A vector is rebuilt from up to `N_WORDS` words, unless a call asks for another number up to `MAX_WORDS`."""
N_RANDOM = 39
"""The share is compared with those of this many random vectors. Their range holds a further one 95% of the time."""


def share_sentence(row: Mapping[str, Any]) -> str:
    """Say how much of a vector its words explain, beside random vectors, from a row like those of `feature_words`."""
    lens = "the logit lens" if row["lens"] == LOGIT_LENS else f"the lens {row['lens']}"
    share, low, high = row["share"], row["random_low"], row["random_high"]
    verdict = "above" if share > high else "below" if share < low else "within"
    return (
        f"Under {lens}, a mix of {counted(len(row['token_ids']), 'word')} explains {share:.1%} of it. That is "
        f"{verdict} the range that the same search gives for {N_RANDOM} random vectors "
        f"(median {row['random_share']:.1%}, from {low:.1%} to {high:.1%})."
    )
