"""The thresholds that the grader applies, and the ids of claims and of groups of tasks."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

from store.hashing import stable_hash

Mode = Literal["ablate", "mean", "scale", "inject", "interchange"]
"""The ways in which a claim can edit its subject."""

LEVEL = Fraction(1, 20)
"""The significance level, which is also the false discovery rate that a family of claims may have."""
FEWEST_TASKS = 6
"""An effect needs this many tasks to be more than `anecdotal`. With fewer, no sign-flip test can reach 0.05, and a
bootstrap interval is far too narrow."""
DAMAGING = 0.5
"""An edit is `damaging` if it changes the predictions on ordinary text by this many nats a token. So large an edit
would have moved any task."""
MIN_EFFECT, MIN_SUCCESS = 0.1, 0.01
"""By default, the smallest effect that is graded `robust`: `MIN_EFFECT` in nats, `MIN_SUCCESS` in a steering's
success."""
DEFAULT_CONTROLS = 199
WINNERS = 10
"""A screen or a sweep grades at most this many of the edits that it has measured."""

RANDOM_NULLS = ("isotropic", "covariance")
"""The two kinds of random direction that an edit must beat, in the order in which they are drawn."""
RANDOM_SUBSPACE = "random_subspace"
"""The third kind of control that a subspace must beat: the same edit, made in a random subspace of the same rank."""
KEPT_HEADS = "kept_heads"
"""The only kind of control for heads that are kept while all others are edited: a random kept set of the same size."""
KEPT_EDGES = "kept_edges"
"""The only kind of control for edges that are kept while all others are cut: a random circuit with as many edges from
each layer's writers."""
CUT = "cut"
"""The stored mode of a claim about edges. A cut is an interchange that only one reader sees."""
RIVALS = ("active_feature", "other_heads")
"""The kinds of control that are real parts of the model. They are not random draws, so they give a rank and no
p-value."""


def controls_needed(family_size: int) -> int:
    """The fewest controls with which a lone real effect passes the correction for a family of this size."""
    return 20 * max(family_size, 1) - 1


def controls_for(family_size: int, requested: int | None, default: int = DEFAULT_CONTROLS) -> int:
    """The number of controls to draw: what the user requested, or else the default, raised if the family needs more."""
    return max(default, controls_needed(family_size)) if requested is None else requested


def topped_up(requested: int | None, family_size: int) -> int:
    """The number of controls for a member of a family that grows: N + 1 is doubled until the family has enough.

    Doubling keeps the number of times that a member is measured again small.
    """
    controls = DEFAULT_CONTROLS if requested is None else max(requested, controls_needed(1))
    while controls < controls_needed(family_size):
        controls = 2 * controls + 1
    return controls


def size_of_family(needed: int) -> int:
    """The size of the family whose claims need this many controls. It is the inverse of `controls_needed`."""
    return (needed + 1) // 20


def contradicting_check(claim: Mapping[str, Any]) -> str | None:
    """The name of the one-token check that contradicts a claim about a direction, or None if neither does.

    A check contradicts it if editing only that token has an effect of the other sign than editing all tokens, and not a
    small one. `claim` has the claim's settings and mean effects. `peak_effect` edits the token farthest from zero. If
    all tokens lie to one side of zero, that can be any of them. So a result that opposes its targets must also hold for
    `outlier_effect`, which edits the token that stands out from the others.
    """
    mean = claim["mean_effect"]
    opposes = (mean < 0) != claim["takes_away"]
    for column in ("peak_effect", "outlier_effect") if opposes else ("peak_effect",):
        if (effect := claim[column]) is not None and effect * mean < 0 and abs(effect) >= claim["min_effect"]:
            return column
    return None


def claim_id(family: str, *member: object) -> str:
    """A claim's id, for the column `claim`. `member` is whatever tells it from the other claims of its family."""
    return stable_hash(family, *member)[:12]


def prompt_group(token_ids: Sequence[int]) -> str:
    """The value of the column `counts_as` for the tasks that have this prompt."""
    return stable_hash(list(token_ids))[:12]
