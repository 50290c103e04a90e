"""Figures of what changed between two runs that share a dictionary, such as a base model's and a fine-tuned one's.

`$run` is the first run. Features are compared only within one dictionary at one layer, and only on identical tokens.
"""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InComparison
from dashboard.figures.palette import BLUE, GREY, ORANGE, coloured, guide, row_axis

MOST_LISTED, MOST_DRAWN = 200, 15
NO_CHANGE = 1e-4
"""A difference up to this counts as no change. It is in nats for an effect, and a share of the larger value for an
activation.
"""

RUN_NAMES = (
    "names AS (SELECT $run AS first_run, any_value(run) FILTER (run <> $run) AS second_run FROM texts)"
)
FEATURE_NAME = "'Layer ' || layer || ', feature ' || feature"
NEEDS_SAME_DICTIONARY = "Both runs need the same dictionary at the same layer"

# A text that stands twice, as a labelled prompt and as a task, counts once.
_SHARED_TOKENS = f"""
{RUN_NAMES},
in_both AS (
    SELECT run, source, text_id, dense_rank() OVER (ORDER BY token_ids, tokens) AS text,
           row_number() OVER (ORDER BY source, text_id) AS place
    FROM (FROM texts QUALIFY min(run) OVER (PARTITION BY token_ids) <> max(run) OVER (PARTITION BY token_ids))
), read AS (
    SELECT * FROM token_stats JOIN in_both USING (run, source, text_id) WHERE NOT masked
    QUALIFY place = min(place) OVER (PARTITION BY text, position, layer, dictionary, run)
), shared AS (
    FROM read QUALIFY count(*) OVER (PARTITION BY text, position, layer, dictionary) = 2
)"""


def dumbbells(rows: pl.DataFrame, title: str, zero: bool = False) -> Any:
    """Chart each row as a line from a ring at its value in the first run to a dot at its value in the second."""
    runs = rows["first_run"][0], rows["second_run"][0]
    drawn = rows.head(MOST_DRAWN).select("label", "first", "second")
    ends = pl.concat(
        drawn.select("label", run=pl.lit(run), value=side, is_first=side == "first")
        for run, side in zip(runs, ("first", "second"), strict=True)
    )
    axis = alt.Axis(title=title, tickCount=6)
    y = row_axis("label").sort(drawn["label"].to_list())
    lines = alt.Chart(drawn).mark_rule(color=GREY).encode(x=alt.X("first:Q", axis=axis), x2="second:Q", y=y)
    points = alt.Chart(ends).encode(
        x=alt.X("value:Q", axis=axis),
        y=y,
        color=coloured("run", dict(zip(runs, (BLUE, ORANGE), strict=True))),
        tooltip=["label", "run", alt.Tooltip("value:Q", format=".3g")],
    )
    rings = points.transform_filter("datum.is_first").mark_point(size=130, opacity=1)
    dots = points.transform_filter("!datum.is_first").mark_circle(size=55, opacity=1)
    return alt.layer(lines, rings, dots, *([guide(x=0)] if zero else [])).properties(height=alt.Step(20))


def in_both_runs(row: dict[str, Any], style: str, unit: str = "") -> str:
    """Word a row's values in the two runs, such as "0.12 in base, and 0.31 in tuned"."""
    return f"{row['first']:{style}}{unit} in {row['first_run']}, and {row['second']:{style}} in {row['second_run']}"


def _fit_says(rows: pl.DataFrame) -> str:
    row = rows.sort(pl.col("change").abs(), descending=True, maintain_order=True).row(0, named=True)
    if abs(row["change"]) <= NO_CHANGE:
        return "Each shared dictionary fits both runs equally well."
    return f"The fit differs most at layer {row['layer']}, where the error is {in_both_runs(row, '.3g')}."


def _firing_says(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    features = f"the {row['n_features']:,} features that fire on the runs' shared tokens"
    if row["n_differing"]:
        return (
            f"{row['n_differing']:,} of {row['n_firings']:,} firings on shared tokens stand in only one run, most of "
            f"all for feature {row['feature']} of layer {row['layer']}: it fires on {row['n_lost']:,} tokens only in "
            f"{row['first_run']}, on {row['n_gained']:,} only in {row['second_run']}, and on {row['n_kept']:,} in both."
        )
    if row["n_rescaled"]:
        return f"Each of {features} fires on the same ones in both, and {row['n_rescaled']:,} differ in strength."
    return f"No firing changed: each of {features} fires on the same ones in both, and as strongly."


def _effects_say(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    shared = f"the {row['n_shared']:,} ablations that both runs measured"
    shared += f" ({row['n_alone']:,} more stand in only one)" if row["n_alone"] else ""
    if not row["n_changed"]:
        return f"No effect changed by more than {NO_CHANGE:g} nats, among {shared}."
    return (
        f"The effect changed in {row['n_changed']:,} of {shared}, most for feature {row['feature']} of layer "
        f"{row['layer']} on task {row['task']}: {in_both_runs(row, '+.3g', ' nats')}."
    )


DICTIONARY_FIT = Figure(
    title="Does the dictionary fit both?",
    sql=f"""
WITH {_SHARED_TOKENS}
SELECT first_run, second_run, layer, dictionary, 'Layer ' || layer AS label, count(*) // 2 AS n_tokens,
       avg(nmse) FILTER (run = $run) AS first, avg(nmse) FILTER (run <> $run) AS second, second - first AS change
FROM shared, names GROUP BY first_run, second_run, layer, dictionary ORDER BY layer, dictionary""",
    says=_fit_says,
    chart=lambda rows: dumbbells(rows, "Reconstruction error (squared, over the original's squared norm)"),
    caveat="Where the error grows, the change lies partly outside the dictionary, and no feature shows that part.",
    empty=f"{NEEDS_SAME_DICTIONARY}, and a prompt with the same tokens.",
    columns={
        "layer": "Layer",
        "n_tokens": "Shared tokens",
        "first": "Error in this run",
        "second": "In the other",
        "change": "Change",
    },
    comparison=InComparison("Firing", 20),
)

FIRING_CHANGES = Figure(
    title="Features whose firing changed",
    sql=f"""
WITH {_SHARED_TOKENS},
sizes AS (SELECT layer, dictionary, count(*) // 2 AS n_tokens FROM shared GROUP BY ALL),
codes AS (
    SELECT layer, dictionary, feature, text, position,
           max(if(run = $run, activation, NULL)) AS a, max(if(run = $run, NULL, activation)) AS b
    -- A text's activations lie in the same unit as its `token_stats`, so other units' files need not be read.
    FROM (FROM activations WHERE unit IN (SELECT DISTINCT unit FROM shared))
    JOIN shared USING (run, layer, dictionary, source, text_id, position)
    GROUP BY layer, dictionary, feature, text, position
), features AS (
    SELECT layer, dictionary, feature, count(*) FILTER (a IS NULL) AS n_gained, count(*) FILTER (b IS NULL) AS n_lost,
           count(a + b) AS n_kept, count(DISTINCT text) FILTER (a + b IS NULL) AS n_texts,
           avg(a) AS first_strength, avg(b) AS second_strength,
           max(abs(b - a) / greatest(abs(a), abs(b))) AS rescaling
    FROM codes GROUP BY layer, dictionary, feature
)
SELECT *, {FEATURE_NAME} AS label,
       100 * (n_kept + n_lost) / n_tokens AS first, 100 * (n_kept + n_gained) / n_tokens AS second,
       count(*) OVER () AS n_features, sum(n_gained + n_lost) OVER ()::BIGINT AS n_differing,
       sum(n_gained + n_lost + n_kept) OVER ()::BIGINT AS n_firings,
       count(*) FILTER (rescaling > {NO_CHANGE}) OVER () AS n_rescaled
FROM features JOIN sizes USING (layer, dictionary), names
ORDER BY n_gained + n_lost DESC, if(rescaling > {NO_CHANGE}, rescaling, 0) DESC, first DESC, layer, feature, dictionary
LIMIT {MOST_LISTED}""",
    says=_firing_says,
    chart=lambda rows: dumbbells(rows, "Shared tokens on which it fires (%)"),
    caveat="Only prompts with the same tokens count, at positions that neither run masks. A feature near its "
    "threshold starts or stops at any small change, so see on how many prompts it does. No test is made. The chart "
    f"has the {MOST_DRAWN} that start or stop most often, and the table {MOST_LISTED}.",
    empty=f"{NEEDS_SAME_DICTIONARY}, and a prompt with the same tokens on which a feature fires.",
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "first": "Tokens in this run (%)",
        "second": "In the other (%)",
        "n_gained": "Only in the other",
        "n_lost": "Only in this run",
        "n_texts": "Prompts where it differs",
        "first_strength": "Mean activation here",
        "second_strength": "Mean activation there",
    },
    comparison=InComparison("Firing", 30),
)


# Several experiments may make one ablation. That of an inactive feature adds nothing, so its effect is zero.
EFFECT_CHANGES = Figure(
    title="Ablations whose measured effect changed",
    sql=f"""
WITH {RUN_NAMES},
ablations AS (
    SELECT layer, dictionary, features[1] AS feature, position, any_value(token) AS token,
           min(task) FILTER (run = $run) AS task, min(t.prompt) AS prompt, min(t.target) AS target,
           avg(effect) FILTER (run = $run) AS first, avg(effect) FILTER (run <> $run) AS second,
           bool_or(active) FILTER (run = $run) AS on_first, bool_or(active) FILTER (run <> $run) AS on_second
    FROM edit_rows JOIN kept_tasks t USING (run, task)
    WHERE direction = 'feature' AND len(features) = 1 AND mode = 'ablate'
      AND dictionary IS NOT NULL AND token_ids IS NOT NULL AND target_ids IS NOT NULL
    GROUP BY layer, dictionary, features, position, token_ids, tokens, target_ids
    HAVING bool_or(active)
), counted AS (
    SELECT *, second - first AS change, count(change) OVER () AS n_shared, count(*) OVER () - n_shared AS n_alone,
           count(*) FILTER (abs(change) > {NO_CHANGE}) OVER () AS n_changed
    FROM ablations
)
SELECT *, {FEATURE_NAME} || ', task ' || task || ', token ' || position AS label,
       CASE WHEN NOT on_first THEN second_run WHEN NOT on_second THEN first_run ELSE 'Both' END AS fires_in
FROM counted, names WHERE change IS NOT NULL
ORDER BY if(abs(change) > {NO_CHANGE}, abs(change), 0) DESC, abs(first) DESC, layer, feature, task, position
LIMIT {MOST_LISTED}""",
    says=_effects_say,
    chart=lambda rows: dumbbells(rows, "Effect of the ablation (nats a token)", zero=True),
    caveat="An ablation is matched by its feature, token, prompt and target. Each run chooses what it measures, so a "
    "feature that matters in only one is often missing here: the screens have it. No test is made, and half "
    f"precision alone moves effects. The chart has the {MOST_DRAWN} largest changes, and the table {MOST_LISTED}.",
    empty=f"{NEEDS_SAME_DICTIONARY}, and an ablation of one feature at the same token of a task with the same "
    "prompt and target.",
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "prompt": "Prompt",
        "token": "Token",
        "position": "Position",
        "target": "Target",
        "first": "Effect in this run (nats)",
        "second": "In the other",
        "change": "Change",
        "fires_in": "Fires in",
    },
    comparison=InComparison("Ablations", 50),
)
