"""Figures on how well the concepts can be read."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figure import Figure, span
from dashboard.palette import BLUE, GREY, ORANGE, coloured, guide, row_axis

_NO_CONCEPTS = "This run has no features for concepts: its study needs an [sae] and a [concepts] section."
_READERS = {"Selected feature": BLUE, "Dense probe, same layer": ORANGE}


def _prediction_says(rows: pl.DataFrame) -> str:
    text = f"On held-out prompts the selected features reach a mean AUROC of {rows['test_auroc'].to_numpy().mean():.2f}"
    if rows["probe_auroc"].null_count():
        return f"{text}."
    ahead = (rows["probe_auroc"] > rows["test_auroc"]).sum()
    return f"{text}; the dense probe does better on {ahead} of {len(rows)} concepts."


def _prediction_chart(rows: pl.DataFrame) -> Any:
    named = rows.rename(dict(zip(("test_auroc", "probe_auroc"), _READERS, strict=True)))
    points = alt.Chart(named.unpivot(list(_READERS), index="concept", variable_name="reader").drop_nulls())
    marks = points.mark_point(size=110, filled=True, opacity=0.85).encode(
        x=alt.X("value:Q", title="Held-out AUROC (0.5 is chance)", scale=alt.Scale(zero=False, domainMax=1)),
        y=row_axis("concept"),
        color=coloured("reader", _READERS),
        shape=alt.Shape("reader:N", scale=alt.Scale(domain=list(_READERS), range=["circle", "diamond"])),
        tooltip=["concept", "reader", alt.Tooltip("value:Q", title="AUROC", format=".3f")],
    )
    return (marks + guide(x=0.5)).properties(height=alt.Step(30))


PREDICTION = Figure(
    title="One feature against a dense probe",
    sql="""
SELECT concept, layer, feature, train_auroc, test_auroc, test_f1, probe_auroc, probe_f1
FROM selected_features
LEFT JOIN (SELECT layer, concept, test_auroc AS probe_auroc, test_f1 AS probe_f1 FROM probe_scores)
    USING (layer, concept)
ORDER BY concept""",
    says=_prediction_says,
    chart=_prediction_chart,
    caveat="Correlation only. A strong probe beside a weak feature suggests a distributed code, but the two pool "
    "differently: the feature takes its maximum over tokens, the probe reads the final token.",
    empty=_NO_CONCEPTS,
    columns={
        "concept": "Concept",
        "layer": "Layer",
        "feature": "Feature",
        "train_auroc": "Training AUROC",
        "test_auroc": "Held-out AUROC",
        "test_f1": "Held-out F1",
        "probe_auroc": "Probe AUROC",
        "probe_f1": "Probe F1",
    },
)


def _reconstruction_says(rows: pl.DataFrame) -> str:
    if rows["variance_explained"].null_count():
        return f"The mean cosine of a residual with its reconstruction is {span(rows['cosine'], '.3f')}."
    row = rows.row(0, named=True)
    return (
        f"The dictionaries explain {span(rows['variance_explained'], '.0%')} of the variance in these prompts' "
        f"residuals. At layer {row['layer']}, {row['n_sinks']:,} of {row['n_tokens']:,} tokens are attention sinks"
        f"{' and were left out' if row['n_masked'] else ''}."
    )


def _reconstruction_chart(rows: pl.DataFrame) -> Any:
    measures = {"Variance explained, all tokens": BLUE, "Cosine, final token": ORANGE}
    named = rows.rename(dict(zip(("variance_explained", "cosine"), measures, strict=True)))
    return (
        alt.Chart(named.unpivot(list(measures), index="layer", variable_name="measure").drop_nulls())
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title="Reconstruction (1 is perfect)", scale=alt.Scale(domainMax=1)),
            y=alt.Y("layer:O", title="Layer"),
            yOffset=alt.YOffset("measure:N", sort=list(measures)),
            color=coloured("measure", measures),
            tooltip=["layer", "measure", alt.Tooltip("value:Q", format=".3f")],
        )
        .properties(height=alt.Step(18))
    )


RECONSTRUCTION = Figure(
    title="Reconstruction",
    sql="""
SELECT layer_metrics.* EXCLUDE (run, unit), test_auroc AS probe_auroc
FROM layer_metrics LEFT JOIN (FROM probe_scores WHERE concept IS NULL) USING (layer)
ORDER BY layer""",
    says=_reconstruction_says,
    chart=_reconstruction_chart,
    caveat="Reconstruction varies by layer and is no causal evidence. Columns other than variance explained and "
    "the counts are measured at final tokens.",
    empty=_NO_CONCEPTS,
    columns={
        "layer": "Layer",
        "variance_explained": "Variance explained",
        "cosine": "Cosine",
        "nmse": "Normalised error",
        "n_active": "Active features",
        "top5_mass": "Top-5 share",
        "entropy": "Entropy",
        "n_sinks": "Sinks",
        "probe_auroc": "Mean probe AUROC",
    },
)


def _paraphrases_say(rows: pl.DataFrame) -> str:
    cosines = {kind: part["cosine"] for (kind,), part in rows.group_by("kind")}
    if "Paraphrases" not in cosines:
        return "No two prompts share a pair_id, so there are only unrelated prompts to compare."
    text = f"By layer, paraphrases' codes have a mean cosine of {span(cosines['Paraphrases'], '.2f')}"
    if "Unrelated" not in cosines:
        return f"{text}. The source has no unrelated pairs, so it cannot be told how much of that any two prompts share."
    return f"{text}, against {span(cosines['Unrelated'], '.2f')} for unrelated prompts."


def _paraphrases_chart(rows: pl.DataFrame) -> Any:
    base = alt.Chart(rows).encode(
        y=alt.Y("layer:O", title="Layer"),
        yOffset="kind:N",
        color=coloured("kind", {"Paraphrases": BLUE, "Unrelated": GREY}),
    )
    axis = alt.X(
        "low:Q",
        title="Cosine of the two codes: mean, and 5th to 95th percentile",
        scale=alt.Scale(domain=[0, 1]),
    )
    spread = base.mark_rule(strokeWidth=2).encode(x=axis, x2="high:Q")
    means = base.mark_point(size=110, filled=True, opacity=1).encode(x="cosine:Q")
    return (spread + means).properties(height=alt.Step(20))


PARAPHRASES = Figure(
    title="Paraphrases beside unrelated prompts",
    sql="""
SELECT layer, if(kind = 'paraphrase', 'Paraphrases', 'Unrelated') AS kind, n_pairs, cosine, jaccard,
       cosine_p05 AS low, cosine_p95 AS high
FROM pair_summary
WHERE pooling = $pooling
ORDER BY layer, kind""",
    says=_paraphrases_say,
    chart=_paraphrases_chart,
    caveat="This describes the whole dictionary, not one feature. Two prompts' final tokens may play different roles.",
    empty=_NO_CONCEPTS,
    columns={
        "layer": "Layer",
        "kind": "Pairs",
        "n_pairs": "Count",
        "cosine": "Mean cosine",
        "jaccard": "Mean Jaccard",
    },
)

CATALOGUE = Figure(
    title="Runners-up",
    sql="FROM feature_catalog WHERE concept = $concept ORDER BY overall_rank",
    says=lambda rows: (
        f"The {len(rows)} best predictors of {rows['concept'][0]}; the first is the selected feature."
    ),
    caveat="Ordered on the training prompts alone. Held-out scores never affect the choice.",
    empty=_NO_CONCEPTS,
    columns={
        "overall_rank": "Rank",
        "layer": "Layer",
        "feature": "Feature",
        "train_auroc": "Training AUROC",
        "test_auroc": "Held-out AUROC",
        "test_f1": "Held-out F1",
        "rate_inside": "Fires inside",
        "rate_outside": "Fires outside",
    },
)
