"""Dose response."""

from store.jobs.request import Request


class Dose(Request):
    """One feature's activation times a range of factors."""

    kind = "dose"
    n_features = n_targets = range(1, 2)
