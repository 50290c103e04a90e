"""Decoder geometry."""

from store.jobs.request import Request


class Geometry(Request):
    """The cosine between each two features' directions, and the lengths of their ablations."""

    kind = "geometry"
    n_features = range(2, 9)
