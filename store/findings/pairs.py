"""Pair sets in plain sentences."""

from typing import Any

import polars as pl

from store.findings.spaces import glued
from store.findings.words import listed
from store.jobs.requests.hypothesis import MIN_EFFECT
from store.query.reader import Reader

BASES = {
    "feature": "features",
    "coordinate": "residual coordinates",
    "principal": "principal directions",
    "random": "random features",
}
ENOUGH = 0.8
"""The share of a block's ceiling from which a set is said to carry the behaviour."""
CLOSE = 0.05
"""Attributions that miss the exact effect by more than this share of it are pointed out."""

CURVES = "FROM patch_curve JOIN patch_blocks USING (run, pairs, layer) WHERE share IS NOT NULL"
BLOCKS = "FROM patch_blocks WHERE attributed IS NOT NULL"


def is_told_apart(whole_effect: float, low: float | None = None, high: float | None = None) -> bool:
    return abs(whole_effect) >= MIN_EFFECT and (low is None or high is None or low * high > 0)


def behaviour_says(row: dict[str, Any]) -> str:
    """A row of `patch_sets`."""
    wrong = (
        "" if row["n_wrong"] is None else f" The model prefers the foil on {row['n_wrong']} of the prompts."
    )
    lost = f" {row['n_left_out']} more do not line up token for token, and are left out." * bool(
        row["n_left_out"]
    )
    return (
        f"On {row['n_pairs']} pair(s) the mean score is {row['score']:.3g} nats, and "
        f"{row['counterfactual_score']:.3g} on the counterfactuals.{wrong}{lost}"
    )


def curve_says(rows: pl.DataFrame) -> str:
    """Rows of `CURVES` for one pair set."""
    return " ".join(_block_says(own) for own in rows.sort("layer", "k").partition_by("layer"))


def _block_says(rows: pl.DataFrame) -> str:
    layer, ceiling = rows["layer"][0], rows["ceiling"][0]
    has_features = not rows.filter(basis="feature").is_empty()
    own = rows.filter(basis="feature") if has_features else rows
    enough = own.filter(pl.col("share") >= ENOUGH * ceiling, ceiling > 0)
    row = (enough.sort("k", -pl.col("share")) if len(enough) else own.sort("share", descending=True)).row(
        0, named=True
    )
    interval = "" if row["ci_low"] is None else f" ({row['ci_low']:.2f} to {row['ci_high']:.2f})"
    what = BASES[row["basis"]]
    subject = (
        f"the top {what.removesuffix('s')} carries" if row["k"] == 1 else f"the top {row['k']} {what} carry"
    )
    text = f"At block {layer}, {subject} {'only ' * (not len(enough))}{row['share']:.2f}{interval}"
    rivals = rows.filter(pl.col("basis") != "feature", pl.col("k") <= row["k"]).sort("share", descending=True)
    if not has_features or rivals.is_empty():
        return f"{text}."
    best = rivals.row(0, named=True)
    if best["share"] >= (row["share"] if row["ci_low"] is None else row["ci_low"]):
        return f"{text}, but {BASES[best['basis']]} do as well, with {best['share']:.2f}."
    return f"{text}, against {best['share']:.2f} for as many {BASES[best['basis']]}."


def attributions_say(rows: pl.DataFrame) -> str:
    """Rows of `BLOCKS` for one pair set."""
    off = [
        f"block {layer} ({attributed:+.3g} against {exact:+.3g} nats)"
        for layer, exact, attributed in rows["layer", "exact", "attributed"].unique().sort("layer").rows()
        if abs(attributed - exact) > CLOSE * abs(exact)
    ]
    if off:
        return (
            f"With the missed term, attributions are over {CLOSE:.0%} from the exact effect at {listed(off)}."
        )
    worst = max((abs(a / e - 1) for e, a in rows["exact", "attributed"].rows() if e), default=0)
    return f"With what the dictionary misses, each block's attributions sum to within {worst:.2%} of its effect."


def sentences(reader: Reader) -> list[str]:
    found = []
    for row in reader.records("FROM patch_sets ORDER BY pairs"):
        curves = reader.query(f"{CURVES} AND pairs = ?", [row["pairs"]])
        carried = f" Of that difference, on {row['n_held_out']} held-out pair(s): {curve_says(curves)}"
        found.append(f"{row['pairs']}: {behaviour_says(row)}{carried if len(curves) else ''}")
    return found


def warnings(reader: Reader) -> list[str]:
    apart = [
        f"The model does not tell the two prompts of {row['pairs']} apart: they differ by {row['whole_effect']:+.3g} "
        "nats on average. Shares of so uncertain a difference mean little."
        for row in reader.records("FROM patch_sets ORDER BY pairs")
        if not is_told_apart(row["whole_effect"], row["ci_low"], row["ci_high"])
    ]
    return apart + glued(reader, "pairs", "FROM patch_pairs")
