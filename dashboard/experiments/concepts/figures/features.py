"""The searchable list of a run's features, and the tables of one feature's ungraded edits at single tokens."""

import polars as pl

from dashboard.experiments.concepts.figures.feature_effects import EXPERIMENTS, experiment_in_words
from dashboard.figures.edit_parts import CONTROL_COLUMNS, without_noise
from dashboard.figures.figure import Figure
from store.findings.claims import GRADES
from store.findings.words import counted


def _list_says(rows: pl.DataFrame) -> str:
    return f"{len(rows):,} found. Click a feature's number for its page, or a heading to sort."


def _as_words(sql: str) -> str:
    """Return SQL that rewrites a text as lower-case words, each after a space.

    A search then matches from the start of a word: `positive sentiment` finds `positive_sentiment`, and `the` does
    not find `mathematics`.
    """
    return rf"' ' || trim(regexp_replace(lower({sql}), '[^\pL\pN]+', ' ', 'g'))"


def _mentions(text: str) -> str:
    """Return a SQL condition that a text holds the search.

    Plain words match from the start of a word. A search with a sign in it, such as `C++`, or in a script that puts no
    spaces between its words, matches anywhere, as it was typed.
    """
    is_words = r"regexp_full_match($search, '[\pL\pN\s_-]*') "
    is_words += r"AND NOT regexp_matches($search, '[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]')"
    by_words = f"{_as_words('$search')} <> ' ' AND contains({_as_words(text)}, {_as_words('$search')})"
    return f"if({is_words}, {by_words}, contains(lower({text}), bare))"


FEATURE_LIST = Figure(
    title="Features that fire, or have a hint or a label",
    # The em space parts the tokens, and is left alone when their own spaces are made visible.
    sql=f"""
WITH edited AS (
    SELECT layer, feature, count(*) AS n_effects,
           min(list_position({list(GRADES)}, grade)) FILTER (n_features = 1 AND NOT stale) AS grade_place,
           min(list_position({list(GRADES)}, grade)) FILTER (n_features = 1 AND NOT stale AND mode <> 'inject')
               AS place_without_adding
    FROM feature_effects GROUP BY layer, feature
), claimed AS (
    SELECT layer, feature, string_agg(DISTINCT name, ' ') AS claim_names FROM claims WHERE name <> subject GROUP BY ALL
), matched AS (
    SELECT *, array_to_string(top_tokens, '\u2003') AS each_token, lower(trim($search)) AS bare,
           CASE WHEN $search = '' OR feature::VARCHAR = bare THEN 0
                WHEN bare <> '' AND label_source IS NULL AND {_mentions("label")} THEN 1
                WHEN list_contains(top_tokens, $search) THEN 2
                WHEN bare = '' THEN NULL
                WHEN {_mentions("claim_names")} THEN 3
                WHEN list_contains([lower(trim(t)) FOR t IN top_tokens], bare) THEN 4
                WHEN {_mentions("concat_ws(' ', hint, said)")} THEN 5
                WHEN contains(lower(each_token), bare) THEN 6 END AS place
    FROM feature_list FULL JOIN feature_names USING (run, layer, feature) LEFT JOIN claimed USING (layer, feature)
    WHERE layer = coalesce($layer, layer)
)
SELECT layer, feature, label, hint, train_auroc, test_auroc, 100 * firing_rate AS percent,
       coalesce(n_effects, 0) AS n_effects, each_token,
       -- That adding a feature steers the model does not show that the model uses it.
       {list(GRADES)}[grade_place] || if(grade_place IS DISTINCT FROM place_without_adding, ', when added', '')
           AS best_grade
FROM matched LEFT JOIN edited USING (layer, feature)
WHERE place IS NOT NULL
ORDER BY place, label IS NULL OR label_source IS NOT NULL, grade_place, train_auroc DESC NULLS LAST,
         n_effects > 0 DESC NULLS LAST, firing_rate DESC, layer, feature""",
    says=_list_says,
    caveat="Your own labels come first, then exact tokens and the names of claims, such as a test's. A hint "
    "is the concept that a feature predicts best: a correlation, not a meaning.",
    empty="No feature has this number, and none has this text in its label, notes, claims, hint or tokens.",
    columns={
        "layer": "Layer",
        "feature": "Feature",
        "label": "Label",
        "each_token": "Strongest tokens",
        "hint": "Hint",
        "test_auroc": "Held-out AUROC",
        "percent": "Corpus tokens (%)",
        "n_effects": "Effects",
        "best_grade": "Best grade",
    },
)


def _edits_say(rows: pl.DataFrame) -> str:
    tested = rows.filter("tested")
    if tested.is_empty():
        return f"It is inactive at the edited token in all {len(rows)} of these edits."
    text = (
        f"{counted(len(tested), 'edit')} on the concepts' tasks, in "
        f"{counted(tested['experiment'].n_unique(), 'experiment')}"
    )
    n_inactive = len(rows) - len(tested)
    return f"{text}; in {n_inactive} more it is inactive at the edited token." if n_inactive else f"{text}."


ONE_TOKEN_EDITS = Figure(
    title="Its exploratory edits at one token",
    sql=f"""
WITH own AS (
    SELECT *, activations[list_position(features, $feature)] AS activation,
           -- A set's effect says nothing of a member that does not fire.
           mode = 'inject' OR coalesce(activation > 0, active) AS tested,
           list_position({list(EXPERIMENTS)}, experiment) AS place
    FROM {without_noise("edit_stats")}
    WHERE layer = $layer AND list_contains(features, $feature)
    QUALIFY row_number() OVER (
        PARTITION BY experiment, edit_id, target ORDER BY null_kind != 'isotropic', null_kind) = 1
)
SELECT {experiment_in_words("own.experiment")} AS experiment,
       edit_id, task, prompt, target, layer, position, token, activation, tested, mode, null_kind, n_controls,
       CASE mode WHEN 'scale' THEN format('Scale × {{:g}}', coefficient)
            WHEN 'inject' THEN format('Inject {{:g}}', coefficient)
            ELSE if(len(features) > 1, format('Ablate {{}} features', len(features)), 'Ablate') END AS edit,
       if(tested, COLUMNS('^(effect|js|specificity|tail)$'), NULL) AS "\\0"
FROM own
ORDER BY place, own.experiment, mode, length(task), task, policy DESC, len(features), coefficient,
         own_target DESC, target""",
    says=_edits_say,
    caveat="Inactive means untested, not without effect. Experiments repeat one another's edits, so the rows are "
    "not independent. Injection is steering, not natural use, and with few controls the tail is no test.",
    stages=("causal", "cross_target"),
    empty="It has none. A study makes them for each concept's best predictors, and for the candidates at the tasks' "
    "tokens.",
    columns={
        "experiment": "Experiment",
        "task": "Task",
        "edit": "Edit",
        "token": "Edited token",
        "target": "Target",
        "effect": "Effect (nats)",
        "specificity": "× controls",
        "tail": "Tail",
        "n_controls": "Controls",
        "prompt": "Prompt",
    },
    recomputable=True,
)


LIVE_EFFECTS = Figure(
    title="Its live edits at one token",
    sql="""
SELECT if(stale, 'Live, outdated', 'Live') AS origin, job, experiment, mode, coefficient, len(features) AS n_features,
       prompt, token, target, mode = 'inject' OR activations[list_position(features, $feature)] > 0 AS tested,
       if(tested, effect, NULL) AS effect, if(tested, specificity, NULL) AS specificity,
       if(tested, tail, NULL) AS tail, n_controls
FROM live_edit_stats
WHERE layer = $layer AND list_contains(features, $feature)
-- A job that only adds an edit's greedy text has no controls, and says nothing new here.
QUALIFY n_controls IS NOT NULL OR row_number() OVER (PARTITION BY edit_id, target, stale ORDER BY n_controls, job) = 1
ORDER BY prompt, job, coefficient, target""",
    says=lambda rows: f"{counted(len(rows), 'edit')} from {counted(rows['job'].n_unique(), 'live job')}.",
    caveat="Live rows never enter the run's summaries. An outdated one was made with other weights, or by another "
    "method, than the run has now. A dash: the feature is inactive at the token.",
    empty="No live job has edited this feature.",
    columns={
        "origin": "Origin",
        "prompt": "Prompt",
        "token": "Edited token",
        "mode": "Edit",
        "coefficient": "Amount",
        "n_features": "Features edited",
        "target": "Target",
        "effect": "Effect (nats)",
        **CONTROL_COLUMNS,
    },
)
