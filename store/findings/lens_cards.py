"""A lens's report card in words: how it reads the shipped items, and a warning if the logit lens does as well."""

import polars as pl

from store.findings.words import listed, p_text
from store.grading.resampling import sign_p
from store.query.reader import Reader

MADE_ON_FIRST_USE = "`chained` approximates the Jacobian lens. It is fitted on first use, and then kept."
ALL_CARDS = """
SELECT lens, item_set, item, rank, logit_rank FROM lens_card_ranks
UNION ALL
SELECT DISTINCT ON (lens, item_set, item) lens, item_set, item, rank, logit_rank FROM live_lens_card_ranks
WHERE lens NOT IN (SELECT lens FROM lens_card_ranks)"""
"""The report cards of a run's own lenses, and of one that was made for a live job."""
_LEVEL = 0.05


def scores(ranks: pl.DataFrame) -> pl.DataFrame:
    """Summarise rows of `lens_card_ranks` for each lens and set of items, with a sign test against the logit lens.

    A typical rank is the geometric mean of the items' ranks.
    """
    rank, logit_rank = pl.col("rank"), pl.col("logit_rank")
    counts = ranks.group_by("lens", "item_set").agg(
        n=pl.len(),
        first=(rank == 1).sum(),
        logit_first=(logit_rank == 1).sum(),
        typical=rank.log().mean().exp(),
        logit_typical=logit_rank.log().mean().exp(),
        wins=(rank < logit_rank).sum(),
        losses=(rank > logit_rank).sum(),
    )
    p_values = pl.Series([sign_p(*pair) for pair in counts.select("wins", "losses").rows()], dtype=pl.Float64)
    verdict = (
        pl.when(pl.col("p_value") >= _LEVEL)
        .then(pl.lit("not clearly unlike"))
        .when(pl.col("wins") > pl.col("losses"))
        .then(pl.lit("better than"))
        .otherwise(pl.lit("worse than"))
    )
    return counts.with_columns(p_value=p_values).with_columns(verdict=verdict).sort("lens", "item_set")


def sentences(ranks: pl.DataFrame) -> list[str]:
    """Say for each lens and set of items how it compares with the logit lens."""
    return [
        f"On {row['n']} {row['item_set']} items, the lens {row['lens']} ranks the intermediate {row['verdict']} the "
        f"logit lens ({row['wins']} won, {row['losses']} lost, {p_text(row['p_value'])}): first in {row['first']} "
        f"against {row['logit_first']}, and typically at {row['typical']:,.0f} against {row['logit_typical']:,.0f}."
        for row in scores(ranks).to_dicts()
    ]


def warnings_about(ranks: pl.DataFrame) -> list[str]:
    """Warn of each lens that reads a set of the shipped items worse than the logit lens, or none of them better."""
    texts = []
    for (lens,), sets in scores(ranks).group_by("lens", maintain_order=True):
        if worse := sets.filter(verdict="worse than")["item_set"].to_list():
            finding = f"reads the shipped {listed(worse)} items worse than"
        elif "better than" not in sets["verdict"]:
            finding = "reads the shipped items no better than"
        else:
            continue
        texts.append(
            f"On this model the lens {lens} {finding} the logit lens. Compare what it shows with the logit lens "
            "before you rely on it. A lens with an earlier target layer may do better."
        )
    return texts


def warnings(reader: Reader) -> list[str]:
    """Return the warnings of the report cards of a run's own lenses."""
    return warnings_about(reader.query("FROM lens_card_ranks"))
