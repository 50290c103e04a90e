"""Figures of how often each lens ranks the items' intermediates highly, beside chance, baselines and decoys."""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.lens.figures.parts import (
    LENS_LABEL,
    LENS_ORDER,
    VARIANT_WORDS,
    lens_colours,
    lens_in_words,
)
from dashboard.figures.figure import Figure, InReport, OnOverview, in_words, span
from dashboard.figures.palette import BLUE, GREY, VERMILION, coloured, row_axis
from store.experiments.lens.sentences import RIVAL_WORDS, sign_test_says
from store.findings.words import joined, p_text

SCOPE_WORDS = {
    "all": "All spellings",
    "no_chinese": "Without Chinese spellings",
    "transported": "Transported layers only",
    "output": "The model's own output",
}

_SET = "item_set IS NOT DISTINCT FROM $item_set AND rank_kind = $rank_kind AND subset = $subset"
_GROUP = f"{_SET} AND variant = $variant AND digits IS NULL AND scope = $scope"
_IN_SUBSET = "CASE $subset WHEN 'correct' THEN correct WHEN 'gated' THEN gated ELSE true END"
_EMPTY_GROUP = "No item of this set falls in the chosen group."
_BEST_OF_MANY = (
    "A rank is the best over all layers but the last, which favours any concept: compare with chance."
)
_SHARE = {"hits": "Passing", "n": "Of", "share": "Share", "ci_low": "95% low", "ci_high": "95% high"}

_WITH_CHANCE = f"""
SELECT *, {LENS_LABEL} AS label,
       max(share) FILTER (role = 'chance') OVER same AS chance
FROM lens_scores
WINDOW same AS (PARTITION BY lens, source, item_set, variant, rank_kind, subset, digits, scope, k)"""


def _intervals(rows: pl.DataFrame, title: str, is_narrow: bool = False) -> Any:
    """Chart a line for each `heading`, with each lens's share of items, its confidence interval, and a grey tick at
    chance.
    """
    labels = rows["label"].unique(maintain_order=True).to_list()
    base = alt.Chart(rows).encode(y=row_axis("heading"), yOffset=alt.YOffset("label:N", sort=labels))
    colours = lens_colours(rows)
    if is_narrow:
        colours = colours.legend(orient="top", title=None, columns=2)
    axis: dict[str, Any] = {
        "title": title,
        "scale": alt.Scale(domain=[0, 1], padding=8),
        "axis": alt.Axis(format="%", tickCount=2 if is_narrow else 10),
    }
    tooltip = [alt.Tooltip("label:N", title="Lens"), alt.Tooltip("share:Q", title="Share", format=".3f")]
    return alt.layer(
        base.mark_rule(strokeWidth=2).encode(x=alt.X("ci_low:Q", **axis), x2="ci_high:Q", color=colours),
        base.mark_tick(color=GREY, thickness=3, size=13, opacity=1).encode(x=alt.X("chance:Q", **axis)),
        base.mark_point(filled=True, size=70, opacity=1).encode(
            x=alt.X("share:Q", **axis), color=colours, tooltip=tooltip
        ),
    ).properties(height=75 + rows["heading"].n_unique() * (12 + (8 if is_narrow else 16) * len(labels)))


def _shares(rows: pl.DataFrame) -> str:
    return ", ".join(f"{row['label']} {row['share']:.0%}" for row in rows.to_dicts())


def _by_set_says(rows: pl.DataFrame) -> str:
    parts = [
        f"{span(lens_rows['share'], '.0%')} under {lens_in_words(str(label))}"
        for (label,), lens_rows in rows.group_by("label", maintain_order=True)
    ]
    return (
        f"Share of each set's items whose intermediate word is the top token at some layer: {joined(parts)}."
    )


BY_SET = Figure(
    title="How often each lens reads the intermediate",
    sql=f"""
SELECT *, item_set || ' (' || max(n) OVER (PARTITION BY item_set) || ' items)' AS heading
FROM ({_WITH_CHANCE})
WHERE role = 'intermediate' AND k = 1 AND subset = 'all' AND scope = 'all' AND digits IS NULL
  AND variant <> 'nospace' AND item_set IS NOT NULL
QUALIFY rank_kind = min(rank_kind) OVER (PARTITION BY lens, source, item_set)
ORDER BY item_set, {LENS_ORDER}""",
    says=_by_set_says,
    chart=lambda rows: _intervals(
        rows, "Share of items read (pass@1), with its 95% interval; grey ticks are chance"
    ),
    caveat=f"{_BEST_OF_MANY} Chance is other items' intermediates, read on the same prompts.",
    stages=("lens_scores",),
    columns={
        "item_set": "Items",
        "label": "Lens",
        **_SHARE,
        "chance": "Chance",
        "n_unreachable": "Unreachable",
    },
    report=InReport("Lens readings", 60),
)

READINGS = replace(
    BY_SET,
    title="What the lens reads",
    says=lambda rows: f"{_by_set_says(rows)} A reading does not show that the model uses it.",
    chart=lambda rows: _intervals(
        rows.with_columns(heading="item_set"), "Items read (grey: chance)", is_narrow=True
    ),
    report=None,
    overview=OnOverview(20, "lens_results"),
)

BY_K = Figure(
    title="Within the top k",
    sql=f"""
SELECT *, 'pass@' || k AS heading
FROM (SELECT *, max(share) FILTER (role = 'baseline') OVER same AS digit,
             max(share) FILTER (role = 'matched_baseline') OVER same AS matched
      FROM ({_WITH_CHANCE}) WHERE {_GROUP} WINDOW same AS (PARTITION BY label, k))
WHERE role = 'intermediate'
ORDER BY k, {LENS_ORDER}""",
    says=lambda rows: (
        f"Within the top three, over {rows['n'][0]} items: {_shares(rows.filter(pl.col('k') == 3))}."
    ),
    chart=lambda rows: _intervals(rows, "Share of items with its 95% interval; grey ticks are chance"),
    caveat="The published digit baseline has one spelling where the intermediate has three; the matched one has all.",
    stages=("lens_scores",),
    empty=_EMPTY_GROUP,
    columns={
        "k": "k",
        "label": "Lens",
        **_SHARE,
        "chance": "Chance",
        "digit": "Digit baseline",
        "matched": "Matched baseline",
    },
)

_OUTCOMES = {"Ranks better": BLUE, "Ties": GREY, "Ranks worse": VERMILION}


def _tests_chart(rows: pl.DataFrame) -> Any:
    named = rows.rename(dict(zip(("wins", "ties", "losses"), _OUTCOMES, strict=True))).with_columns(
        heading=pl.Series(
            [f"{r['label']} against {r['against']}, {p_text(r['p_value'])}" for r in rows.to_dicts()]
        )
    )
    long = named.unpivot(list(_OUTCOMES), index="heading", variable_name="outcome").with_row_index("order")
    return (
        alt.Chart(long)
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title="Items", axis=alt.Axis(tickMinStep=1)),
            y=row_axis("heading"),
            color=coloured("outcome", _OUTCOMES),
            order="order:Q",
            tooltip=[
                alt.Tooltip("outcome:N", title="The intermediate"),
                alt.Tooltip("value:Q", title="Items"),
            ],
        )
        .properties(height=alt.Step(24))
    )


def _tests_says(rows: pl.DataFrame) -> str:
    first = rows.filter(pl.col("label") == rows["label"][0]).to_dicts()
    return f"Under {first[0]['label']}, the intermediate's rank is {'; '.join(map(sign_test_says, first))}."


AGAINST_RIVALS = Figure(
    title="Against baselines and decoys",
    sql=f"""
SELECT *, {LENS_LABEL} AS label, {in_words("rival", RIVAL_WORDS)} AS against
FROM lens_tests WHERE {_GROUP} ORDER BY {LENS_ORDER}, rival""",
    says=_tests_says,
    chart=_tests_chart,
    caveat="Paired sign tests, not corrected for their number. Ranking above a rival is not the same as ranking high.",
    stages=("lens_scores",),
    empty="These items have no rival here: the group is empty, or the set has a single item.",
    columns={
        "label": "Lens",
        "against": "Against",
        "wins": "Better",
        "losses": "Worse",
        "ties": "Ties",
        "p_value": "p",
    },
)


def _breakdown_says(rows: pl.DataFrame) -> str:
    lens_rows = rows.filter(
        pl.col("label") == rows["label"][0], pl.col("role") == "intermediate", pl.col("scope") != "output"
    )
    return f"Over these ways of counting, the pass@1 of {lens_rows['label'][0]} is {span(lens_rows['share'], '.0%')}."


BREAKDOWN = Figure(
    title="What the hits depend on",
    sql=f"""
SELECT * REPLACE (CASE WHEN role = 'intermediate' THEN chance END AS chance),
       concat_ws(', ', CASE WHEN variant <> 'as_given' THEN {in_words("variant", VARIANT_WORDS)} END,
                 digits || '-digit', CASE WHEN role = 'operation' THEN 'the operation instead' END,
                 CASE WHEN scope <> 'all' OR variant = 'as_given' THEN {in_words("scope", SCOPE_WORDS)} END) AS heading
FROM ({_WITH_CHANCE})
WHERE {_SET} AND k = 1 AND (role = 'intermediate' OR role = 'operation' AND scope = 'all' AND digits IS NULL)
  AND (variant <> 'nospace' OR role = 'intermediate' AND scope = 'all' AND digits IS NULL)
  AND (digits IS NULL OR scope IN ('all', 'no_chinese'))
ORDER BY variant DESC, role, digits NULLS FIRST, scope = 'output', scope, {LENS_ORDER}""",
    says=_breakdown_says,
    chart=lambda rows: _intervals(rows, "pass@1 with its 95% interval"),
    caveat="A hit that the model's own output also has may be a wrong answer on its way, not a hidden step.",
    stages=("lens_scores",),
    empty=_EMPTY_GROUP,
    columns={"heading": "Counted", "label": "Lens", **_SHARE, "chance": "Chance"},
)


def _spellings_says(rows: pl.DataFrame) -> str:
    lens_rows = rows.filter(pl.col("label") == rows["label"][0])
    parts = ", ".join(f"{row['n']} {row['kind']}" for row in lens_rows.to_dicts())
    return f"Of the {lens_rows['n'].sum()} hits within the top three of {lens_rows['label'][0]}: {parts}."


BY_SPELLING = Figure(
    title="Which spelling carries the hits",
    sql=f"""
WITH best AS (
    SELECT lens, source, min((rank, layer, spelling_kind)) AS place
    FROM (FROM spelling_hits WHERE rank_kind = $rank_kind AND variant = $variant)
    JOIN lenses USING (lens, source) JOIN lens_items USING (item_set, item) LEFT JOIN lens_gate USING (item_set, item)
    WHERE item_set = coalesce($item_set, item_set) AND {_IN_SUBSET}
      AND CASE $scope WHEN 'output' THEN layer = n_layers - 1
               WHEN 'transported' THEN list_contains(source_layers, layer)
               ELSE layer < n_layers - 1 AND ($scope = 'all' OR spelling_kind <> 'chinese') END
    GROUP BY lens, source, item_set, item, concept
)
SELECT {LENS_LABEL} AS label, count(*) FILTER (place[1] = 1) AS first, count(*) AS n,
       {in_words("place[3]", {"digits": "in digits", "english": "in English", "chinese": "in Chinese"})} AS kind
FROM best GROUP BY lens, source, place[3] ORDER BY {LENS_ORDER}, n DESC, kind""",
    says=_spellings_says,
    chart=lambda rows: (
        alt.Chart(rows)
        .mark_bar()
        .encode(
            x=alt.X(
                "n:Q", title="Items with the intermediate in the top three", axis=alt.Axis(tickMinStep=1)
            ),
            y=row_axis("kind"),
            yOffset=alt.YOffset("label:N", sort=None),
            color=lens_colours(rows),
        )
        .properties(height=alt.Step(18))
    ),
    caveat="Many tokenizers split a two-digit number, so that only a word or a Chinese numeral can carry it.",
    stages=("lens_scores",),
    empty="No lens has the intermediate within its top three for these items.",
    columns={"label": "Lens", "kind": "Spelled", "first": "At rank 1", "n": "Within rank 3"},
)

ITEM_RANKS = f"""
SELECT item_set, item, prompt, array_to_string(intermediates, ', ') AS intermediates, correct, gated,
       {LENS_LABEL} AS label,
       min(CASE $scope WHEN 'no_chinese' THEN rank_no_chinese WHEN 'transported' THEN rank_transported
                WHEN 'output' THEN rank_output ELSE rank END) AS rank
FROM (FROM lens_ranks WHERE role = 'intermediate' AND variant = $variant AND rank_kind = $rank_kind)
JOIN lens_items USING (item_set, item) LEFT JOIN lens_gate USING (item_set, item)
WHERE coalesce(item_set = $item_set, arithmetic) AND {_IN_SUBSET}
GROUP BY item_set, item, prompt, lens_items.intermediates, correct, gated, lens, source
ORDER BY item_set, item, {LENS_ORDER}"""
