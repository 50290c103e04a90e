"""What is said of activation patching on a set of pairs: where the behaviour is carried, and by how many features."""

from typing import Any

import polars as pl

from store.findings import sites
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind
from store.findings.claim_warnings import about, from_sources
from store.findings.effect_sources import EffectSource
from store.findings.glossary import Terms
from store.findings.inputs import task_warnings
from store.findings.metrics import after_number, with_metric
from store.findings.summary import Check, Topic
from store.findings.words import (
    NARROWEST_SHARE,
    bracketed,
    counted,
    interval_text,
    layers_text,
    listed,
    share_interval_text,
    with_shown_intervals,
)
from store.grading.metrics import is_told_apart, scores_answers
from store.query.reader import Reader

BASES = {
    "feature": "features",
    "coordinate": "residual coordinates",
    "principal": "principal directions",
    "random": "random features",
}
SITES = {"resid": "the residual", "attn": "attention's output", "mlp": "the MLP's output", "head": "a head"}
ENOUGH = 0.8
"""A set of features is said to carry the behaviour if patching it gives this share of what patching its whole layer
gives.
"""
CLOSE = 0.05
"""A layer is pointed out if the sum of its attributions misses the measured effect by more than this share of that
effect.
"""

SHARES = with_shown_intervals(
    "patch_shares", "(SELECT n_pairs FROM patch_sets s WHERE s.pairs = t.pairs)", NARROWEST_SHARE
)
_CURVE = with_shown_intervals(
    "patch_curve", "(SELECT n_held_out FROM patch_sets s WHERE s.pairs = t.pairs)", NARROWEST_SHARE
)
CURVES = f"FROM {_CURVE} JOIN patch_blocks USING (run, pairs, layer) WHERE share IS NOT NULL"
_MAPS = "FROM patch_shares WHERE share IS NOT NULL"
_AT_THE_SINK = """SELECT pairs, count(*) FROM patch_pairs
                  WHERE left_out IS NULL AND token_ids[1] <> counterfactual_ids[1] GROUP BY ALL ORDER BY ALL"""
BLOCKS = f"FROM {with_metric('patch_blocks', 'pairs')} WHERE attributed IS NOT NULL"
SETS = with_metric("patch_sets", "pairs")


def behaviour_says(row: dict[str, Any]) -> str:
    """Word the model's mean score on a set's prompts and on their counterfactuals, from the set's row of
    `SETS`.
    """
    wrong = (
        "" if row["n_wrong"] is None else f" The model prefers the foil on {row['n_wrong']} of the prompts."
    )
    n_lost = row["n_left_out"]
    lost = f" {n_lost} left out: their prompts are the same, or of unequal length." if n_lost else ""
    return (
        f"On {counted(row['n_pairs'], 'pair')} the mean score is {row['score']:z.3g}{after_number(row['metric'])}, "
        f"and {row['counterfactual_score']:.3g} on the counterfactuals.{wrong}{lost}"
    )


def _tokens(group: str) -> str:
    return "last token" if group == "last" else f"{group} tokens"


def map_says(rows: pl.DataFrame) -> str:
    """Say at which layers and tokens, or at which head, patching has most effect, from one set's rows of
    `patch_shares` at one site.
    """
    row = rows.sort(pl.col("share").abs().round(6), "layer", descending=[True, False]).row(0, named=True)
    if row["site"] == "head":
        return (
            f"The head that carries most is {row['layer']}.{row['head']}, with a share of {row['share']:.2f}."
        )
    if row["site"] != "resid":
        return (
            f"Of {SITES[row['site']]}, layer {row['layer']} carries most, at the {_tokens(row['tokens'])}: a share "
            f"of {row['share']:.2f}."
        )
    carrying = (
        rows.filter(pl.col("share") >= 0.5).group_by("tokens").agg(low=pl.min("layer"), high=pl.max("layer"))
    )
    spans = [
        f"the {_tokens(tokens)} in {layers_text(low, high)}"
        for tokens, low, high in carrying.sort("low", "tokens").rows()
    ]
    if not spans:
        return f"No group of tokens carries half at any layer. The most is {row['share']:.2f}, at layer {row['layer']}."
    return f"Half or more of the effect is carried at {', and at '.join(spans)}."


def curve_says(rows: pl.DataFrame) -> str:
    """Say for each layer how few features carry the behaviour, and how other bases compare, from one set's rows of
    `CURVES`.
    """
    return " ".join(_block_says(layer_rows) for layer_rows in rows.sort("layer", "k").partition_by("layer"))


def _block_says(rows: pl.DataFrame) -> str:
    layer, ceiling = rows["layer"][0], rows["ceiling"][0]
    has_features = not rows.filter(basis="feature").is_empty()
    candidates = rows.filter(basis="feature") if has_features else rows
    enough = candidates.filter(pl.col("share") >= ENOUGH * ceiling, ceiling > 0)
    row = (
        enough.sort("k", -pl.col("share")) if len(enough) else candidates.sort("share", descending=True)
    ).row(0, named=True)
    interval = bracketed(share_interval_text(row["ci_low"], row["ci_high"]))
    what = BASES[row["basis"]]
    subject = (
        f"the top {what.removesuffix('s')} carries" if row["k"] == 1 else f"the top {row['k']} {what} carry"
    )
    text = f"At layer {layer}, {subject} {'' if len(enough) else 'only '}{row['share']:.2f}{interval}"
    rivals = rows.filter(pl.col("basis") != "feature", pl.col("k") <= row["k"]).sort("share", descending=True)
    if not has_features or rivals.is_empty():
        return f"{text}."
    best = rivals.row(0, named=True)
    if best["share"] >= (row["share"] if row["ci_low"] is None else row["ci_low"]):
        return f"{text}, but {BASES[best['basis']]} do about as well or better, with {best['share']:.2f}."
    return f"{text}, against {best['share']:.2f} for as many {BASES[best['basis']]}."


def ceilings_say(rows: pl.DataFrame, dictionaries: dict[int, sites.Record]) -> str:
    """Say how much of the behaviour each traced site carries in all, from one set's rows of `CURVES`.

    Only sites such as an MLP's output are named, since the residual stream carries all of it. Return "" if there is
    none.
    """
    parts = [
        f"{ceiling:.2f} at layer {layer} ({sites.written(dictionaries[layer])})"
        for layer, ceiling in rows["layer", "ceiling"].unique().drop_nulls().sort("layer").rows()
        if sites.site(dictionaries.get(layer, {})) != "resid"
    ]
    return f"Only part of a layer was traced, and all of that part carries {listed(parts)}." if parts else ""


def attributions_say(rows: pl.DataFrame) -> str:
    """Say how closely each layer's attributions sum to its measured effect, from one set's rows of `BLOCKS`."""
    off = [
        f"layer {layer} ({attributed:+.3g} against {exact:+.3g}{after_number(rows['metric'][0])})"
        for layer, exact, attributed in rows["layer", "exact", "attributed"].unique().sort("layer").rows()
        if abs(attributed - exact) > CLOSE * abs(exact)
    ]
    if off:
        return (
            f"With the missed term, attributions are over {CLOSE:.0%} from the exact effect at {listed(off)}."
        )
    worst = max((abs(a / e - 1) for e, a in rows["exact", "attributed"].rows() if e), default=0)
    return (
        f"With what the dictionary misses, each layer's attributions sum to within {worst:.2%} of its effect."
    )


def sentences(reader: Reader) -> list[str]:
    texts = []
    for row in reader.records(f"FROM {SETS} ORDER BY pairs"):
        maps, curves = (reader.query(f"{sql} AND pairs = ?", [row["pairs"]]) for sql in (_MAPS, CURVES))
        parts = [behaviour_says(row), *map(map_says, maps.sort("site", descending=True).partition_by("site"))]
        if len(curves):
            parts.append(
                f"Of the difference, on {counted(row['n_held_out'], 'held-out pair')}: {curve_says(curves)}"
            )
            parts += filter(None, [ceilings_say(curves, sites.of_run(reader))])
        elif not row["n_held_out"]:
            parts.append("There is no curve, since no other pair can be held out.")
        texts.append(f"{row['pairs']}: {' '.join(parts)}")
    return texts


def warnings(reader: Reader) -> list[str]:
    texts = []
    for row in reader.records(f"FROM {SETS} ORDER BY pairs"):
        name = row["pairs"]
        if not is_told_apart(row["metric"], row["whole_effect"], row["ci_low"], row["ci_high"]):
            ends = bracketed(interval_text(row["ci_low"], row["ci_high"]))
            question = " Is each target its own prompt's answer?" if scores_answers(row["metric"]) else ""
            text = (
                f"The model does not tell the two prompts of {name} apart in one direction: the mean difference is "
                f"{row['whole_effect']:+.3g}{after_number(row['metric'])}{ends}, so shares of it mean little.{question}"
            )
            texts.append((name, text))
        elif 2 * (row["n_wrong"] or 0) > row["n_pairs"]:
            texts.append(
                (name, f"The model prefers the foil on most prompts of {name}. Are two columns swapped?")
            )
    for name, n in reader.query(_AT_THE_SINK).rows():
        text = (
            f"In {name}, the prompts of {counted(n, 'pair')} differ at the first token. It is an attention sink, which "
            "the curves leave out. Put a word before it, or set bos = true."
        )
        texts.append((name, text))
    own = [about(text, name, job=reader.job) for name, text in texts]
    return own + task_warnings(reader, "pairs", "FROM patch_pairs")


CLAIMS = ClaimKind(
    source="pairs",
    order=20,
    label="Pairs",
    plural="Top features of pair sets",
    subject_in_general="a layer's top feature",
    how_chosen="The feature had its layer's largest attribution on the other half of the pairs.",
    page="pairs",
    page_key="pairs",
    task_noun="pair",
)
TOPIC = Topic("Pairs", 20, (sentences, CLAIMS))
CHECK = Check(warnings, 20, is_about=from_sources("pairs"))
NEEDS = StudyNeeds(("pairs", "pair_shares", "pairs_grades"), ("[[pairs]]",))
EFFECTS = EffectSource(
    order=20, stages=("pairs",), labels={"patch_curve": "Patching curve"}, by_name=True, tokens="all tokens"
)
TERMS = Terms(
    "Pairs and steering",
    30,
    {
        "patch": "An edit that runs one prompt of a pair with some of the other's values: activation patching.",
        "share": "A patch's effect over that of replacing the whole prompt: 1 is all of the behaviour.",
        "ceiling": "The share that patching a whole layer gives. No set of its features is expected to pass it.",
        "attribution": "A gradient's estimate of what patching a feature would do. It ranks, and does not measure.",
    },
)
