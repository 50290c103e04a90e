"""Set size."""

from store.jobs.request import Controlled


class Sets(Controlled):
    """Ablate the most active features at a token together, in sets of several sizes."""

    kind = "sets"
    n_targets = range(1, 2)
    n_edits = 3
