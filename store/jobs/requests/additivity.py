"""Non-additivity."""

from store.jobs.request import Request


class Additivity(Request):
    """Ablate features one by one, and together."""

    kind = "additivity"
    n_features, n_targets = range(2, 6), range(1, 2)
