"""Contrastive preference."""

from store.jobs.requests.edit import WithMode


class Preference(WithMode):
    """One edit, scored on the first target and on each of the others."""

    kind = "preference"
    n_features, n_targets = range(1, 9), range(2, 6)
