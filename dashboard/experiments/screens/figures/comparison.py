"""The figure that compares two runs on the effect of ablating each feature of a shared dictionary."""

import polars as pl

from dashboard.figures.feature_changes import (
    FEATURE_NAME,
    MOST_DRAWN,
    MOST_LISTED,
    NEEDS_SAME_DICTIONARY,
    NO_CHANGE,
    RUN_NAMES,
    dumbbells,
    in_both_runs,
)
from dashboard.figures.figure import Figure, InComparison
from store.findings.words import counted


def _screens_say(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if abs(row["change"]) <= NO_CHANGE:
        return f"No screened effect changed by more than {NO_CHANGE:g} nats, among {row['n_features']:,} features."
    return (
        f"Among {row['n_features']:,} features, the effect changed most for feature {row['feature']} of "
        f"layer {row['layer']}, on {counted(row['n_tasks'], 'shared task')} of “{row['concept']}”: "
        f"{in_both_runs(row, '+.3g', ' nats')}."
    )


SCREEN_CHANGES = Figure(
    title="Features whose screened effect changed",
    sql=f"""
WITH {RUN_NAMES},
screened AS (
    SELECT *, dense_rank() OVER (ORDER BY token_ids, tokens, target_ids, concept) AS shared_task
    FROM kept_tasks SEMI JOIN (FROM screen_effects WHERE test IS NULL) USING (run, task)
), shared AS (
    SELECT run, task, shared_task, concept, layer, dictionary, position
    FROM screened
    JOIN (SELECT *, text_id AS task FROM token_stats WHERE source = 'task' AND NOT masked) USING (run, task)
    QUALIFY count(*) OVER (PARTITION BY shared_task, layer, dictionary, position) = 2
), sizes AS (SELECT concept, layer, dictionary, count(DISTINCT shared_task) AS n_tasks FROM shared GROUP BY ALL),
peaks AS (
    FROM screen_effects JOIN shared USING (run, task, concept, layer, dictionary, position) WHERE test IS NULL
    QUALIFY row_number() OVER (PARTITION BY run, task, layer, feature ORDER BY activation DESC, position) = 1
), by_task AS (
    SELECT concept, layer, dictionary, feature, shared_task, count(effect) = count(*) AS measured,
           sum(if(run = $run, effect, 0)) AS a, sum(if(run = $run, 0, effect)) AS b
    FROM peaks
    GROUP BY concept, layer, dictionary, feature, shared_task
), features AS (
    SELECT concept, layer, dictionary, feature, n_tasks, sum(a) / n_tasks AS first, sum(b) / n_tasks AS second,
           count(*) FILTER (b - a > {NO_CHANGE}) AS n_up, count(*) FILTER (a - b > {NO_CHANGE}) AS n_down
    FROM by_task JOIN sizes USING (concept, layer, dictionary)
    GROUP BY concept, layer, dictionary, feature, n_tasks HAVING bool_and(measured)
)
SELECT *, {FEATURE_NAME} || ', ' || concept AS label, second - first AS change,
       count(DISTINCT (layer, dictionary, feature)) OVER () AS n_features
FROM features, names
ORDER BY if(abs(change) > {NO_CHANGE}, abs(change), 0) DESC, abs(first) DESC, layer, feature, concept, dictionary
LIMIT {MOST_LISTED}""",
    says=_screens_say,
    chart=lambda rows: dumbbells(rows, "Effect of ablating it where it fires most (nats a token)", zero=True),
    caveat="These cover every feature that the screens measured, and have no controls. Each is a "
    "mean over a concept's tasks with the same prompt and target in both runs, and is zero where the feature is off. "
    f"Grade one with a test in each run. The chart has the {MOST_DRAWN} largest changes, and the table {MOST_LISTED}.",
    empty=f"{NEEDS_SAME_DICTIONARY}, and the screen of the whole dictionary on a task with the same prompt, "
    "target and concept.",
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "concept": "Concept",
        "first": "Effect in this run (nats)",
        "second": "In the other",
        "change": "Change",
        "n_tasks": "Shared tasks",
        "n_up": "Tasks where it rises",
        "n_down": "Where it falls",
    },
    comparison=InComparison("Ablations", 40),
)
