"""Figures of the texts and tokens on which one feature fires. Each takes the parameters `$layer` and `$feature`."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.display import FIRING, Display
from dashboard.figures.figure import Figure
from dashboard.figures.first_edits import first_edits
from dashboard.figures.palette import BLUE, ORANGE, coloured, row_axis
from store.experiments.concepts.request import Contrast
from store.views.view import views

THIS_FEATURE = "layer = $layer AND feature = $feature"
_NO_CORPUS = "The feature fires at no token of the corpus."
_NOT_READ = "The feature fires nowhere in this run."


def _trace_says(rows: pl.DataFrame) -> str:
    top, n_tasks = rows.row(0, named=True), (rows["source"] == "task").sum()
    return (
        f"It fires in {len(rows) - n_tasks} of the labelled prompts and {n_tasks} of the tasks, most strongly on "
        f"{top['peak_token']} ({top['peak']:.3g})."
    )


TOKEN_TRACE = Figure(
    title="Token trace",
    sql=f"""
SELECT source, concept, prompt, n_tokens_active,
       if(source = 'task', 'Task ' || text_id, concept) AS heading,
       if(source = 'task', 'Task ', 'Prompt ') || text_id AS text,
       list(token ORDER BY position) AS pieces, list(activation ORDER BY position) AS activations,
       max(activation) AS peak, any_value(token) FILTER (is_peak) AS peak_token,
       any_value(position) FILTER (is_peak) AS peak_position, any_value(template_positions) AS template
FROM token_trace LEFT JOIN template_tokens USING (run, source, text_id)
WHERE {THIS_FEATURE}
GROUP BY source, text_id, concept, prompt, n_tokens_active
ORDER BY peak DESC, source, length(text_id), text_id""",
    says=_trace_says,
    caveat="The strongest texts are shown. Zero means outside the dictionary's active set, not that the direction "
    "is absent. Dotted tokens are masked attention sinks, and grey ones a chat template's.",
    stages=("activations",),
    empty="The feature fires in no labelled prompt and in no task.",
    columns={},
)

CONTEXTS = Figure(
    title="Strongest contexts in the corpus",
    sql=f"""
WITH contexts AS (
    SELECT *, range(greatest(position - 12, 0), least(position + 7, len(tokens))) AS shown
    FROM (FROM corpus_contexts WHERE {THIS_FEATURE}) JOIN (SELECT passage, tokens FROM corpus_passages) USING (passage)
), neighbours AS (
    SELECT passage, list(position ORDER BY position) AS places, list(activation ORDER BY position) AS strengths
    FROM corpus_neighbours WHERE {THIS_FEATURE} GROUP BY passage
)
SELECT 'corpus' AS source, rank, document, position, token AS peak_token, activation AS peak,
       'Text ' || document AS heading, [tokens[p + 1] FOR p IN shown] AS pieces,
       [if(p = position, activation, coalesce(strengths[list_position(places, p)], 0)) FOR p IN shown] AS activations
FROM contexts LEFT JOIN neighbours USING (passage)
ORDER BY rank""",
    says=lambda rows: f"It peaks on {', '.join(rows['peak_token'].unique(maintain_order=True))}.",
    caveat="Every token is shaded by the feature's activation; a run of an earlier TwinLens has only the peaks. The "
    "strongest contexts may be unlike those where it fires weakly.",
    stages=("corpus",),
    empty=_NO_CORPUS,
    columns={},
)


def _histogram_says(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    return f"It fires at {row['n_fired']:,} of {row['n_read']:,} corpus tokens ({100 * row['firing_rate']:.3g}%)."


def _histogram_chart(rows: pl.DataFrame) -> Any:
    edges = [alt.Tooltip(f"{edge}:Q", title=title, format=".3g") for edge, title in _EDGES.items()]
    return (
        alt.Chart(rows)
        .mark_rect(color=BLUE, x2Offset=-1)
        .encode(
            x=alt.X(
                "low:Q",
                title="Activation (log scale)",
                scale=alt.Scale(type="log", base=2),
                axis=alt.Axis(format="~g", labelOverlap=True),
            ),
            x2="high:Q",
            y=alt.Y("n_tokens:Q", title="Tokens", axis=alt.Axis(tickMinStep=1, format="d")),
            y2=alt.datum(0),
            tooltip=[*edges, alt.Tooltip("n_tokens:Q", title="Tokens")],
        )
        .properties(height=220)
    )


_EDGES = {"low": "From", "high": "Up to"}
HISTOGRAM = Figure(
    title="Firing rate and activations",
    sql=f"""
FROM corpus_histogram JOIN corpus_rates USING (run, layer, dictionary, feature)
WHERE {THIS_FEATURE}
ORDER BY low""",
    says=_histogram_says,
    chart=_histogram_chart,
    caveat="True of this corpus only. Masked attention sinks are not counted.",
    stages=("corpus",),
    empty=_NO_CORPUS,
    columns={**_EDGES, "n_tokens": "Tokens"},
)


def _contrast_says(rows: pl.DataFrame) -> str:
    row = rows.row(0, named=True)
    if row["leader"] is None:
        return f"It is inactive on all {rows['n_prompts'].sum()} prompts of the contrast batch, so no concept leads."
    if row["ratio"] is None:
        return f"In the contrast batch it fires on {row['leader']} and on no other concept."
    return f"In the contrast batch {row['leader']} leads, with {row['ratio']:.2f} times the mean of {row['runner_up']}."


def _contrast_chart(rows: pl.DataFrame) -> Any:
    colours = {"Mean": BLUE, "Maximum": ORANGE}
    base = alt.Chart(rows).encode(y=row_axis("concept"), color=coloured("series", colours))
    mean, maximum = (base.transform_calculate(series=repr(name)) for name in colours)
    scale = alt.Scale(domain=[0, max(rows["maximum"]) or 1], nice=True)
    bars = mean.mark_bar().encode(x=alt.X("mean:Q", title="A prompt's peak activation", scale=scale))
    ticks = maximum.transform_filter("datum.maximum > 0").mark_tick(thickness=3).encode(x="maximum:Q")
    return (bars + ticks).properties(height=alt.Step(26))


CONCEPT_CONTRAST = Figure(
    title="Concept contrast",
    # The leaders are worked out from this feature's rows, or `activations` would be read twice.
    sql=f"""
WITH concept_contrast AS MATERIALIZED (FROM main.concept_contrast WHERE {THIS_FEATURE}),
contrast_leaders AS (
{views()["contrast_leaders"].sql}
)
FROM concept_contrast JOIN contrast_leaders USING (run, layer, dictionary, feature)
ORDER BY mean DESC, active_rate DESC, maximum DESC, concept""",
    says=_contrast_says,
    chart=_contrast_chart,
    caveat="Exploratory: a few prompts for each concept, held-out ones among them. It never sets a hint.",
    stages=("activations",),
    empty=_NOT_READ,
    columns={
        "concept": "Concept",
        "n_prompts": "Prompts",
        "mean": "Mean",
        "median": "Median",
        "active_rate": "Share active",
        "mean_active": "Mean when active",
        "maximum": "Maximum",
    },
)


LIVE_CONTRAST = Display(
    request=Contrast,
    figures=(CONCEPT_CONTRAST,),
    buttons={"Contrast": {}},
    row=FIRING,
    order=11,
    next_steps=first_edits,
)
