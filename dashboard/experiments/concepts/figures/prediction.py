"""Figures of how well features detect the concepts, and of the SAEs' reconstruction and stability under paraphrase."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.figure import Figure, InReport, span
from dashboard.figures.palette import BLUE, GREY, ORANGE, SERIES, coloured, guide, row_axis
from store.findings.words import N_HELD_OUT, counted, mean_text

_READERS = {"test_auroc": "Selected feature", "probe_auroc": "Dense probe on the final token, same layer"}


def _prediction_says(rows: pl.DataFrame) -> str:
    prompts = counted(n, "held-out prompt") if (n := rows["n_held_out"][0]) else "held-out prompts"
    text = f"On {prompts} the selected features reach a mean AUROC of {mean_text(rows['test_auroc'])}"
    if rows["probe_auroc"].null_count():
        return f"{text}."
    ahead = (rows["probe_auroc"] > rows["test_auroc"]).sum()
    return f"{text}; the dense probe does better on {ahead} of {counted(len(rows), 'concept')}."


def auroc_chart(rows: pl.DataFrame, readers: Mapping[str, str]) -> Any:
    """Chart each concept's held-out AUROC for several detectors. `readers` maps each detector's column
    to its legend.
    """
    scores = rows.select("concept", *readers).rename(readers).unpivot(index="concept", variable_name="reader")
    names, shapes = list(readers.values()), ["circle", "diamond", "square", "triangle"]
    marks = (
        alt.Chart(scores.drop_nulls())
        .mark_point(size=90, filled=True, opacity=0.9)
        .encode(
            x=alt.X(
                "value:Q", title="Held-out AUROC (0.5 is chance)", scale=alt.Scale(zero=False, domainMax=1)
            ),
            y=row_axis("concept").scale(paddingInner=0.35).axis(grid=True, tickBand="extent", labelLimit=0),
            yOffset=alt.YOffset("reader:N", sort=names),
            color=coloured("reader", dict(zip(names, SERIES, strict=False))),
            shape=alt.Shape("reader:N", scale=alt.Scale(domain=names, range=shapes)),
            tooltip=["concept", "reader", alt.Tooltip("value:Q", title="AUROC", format=".3f")],
        )
    )
    return (marks + guide(x=0.5)).properties(height=110 + 40 * len(rows))


PREDICTION = Figure(
    title="One feature against a dense probe",
    sql=f"""
SELECT concept, layer, feature, train_auroc, test_auroc, test_f1, probe_auroc, probe_f1, {N_HELD_OUT},
       (SELECT nullif(count(*), 0) FROM prompts p
        WHERE split = 'test' AND p.concept = selected_features.concept) AS n_own
FROM selected_features
LEFT JOIN (SELECT layer, concept, test_auroc AS probe_auroc, test_f1 AS probe_f1 FROM probe_scores)
    USING (layer, concept)
ORDER BY concept""",
    says=_prediction_says,
    chart=lambda rows: auroc_chart(rows, _READERS),
    caveat="Correlation only. A strong probe beside a weak feature suggests a distributed code, but the two pool "
    "differently: the feature takes its maximum over tokens, the probe reads the final token. “Reading the concept” "
    "has baselines on equal terms.",
    stages=("selection",),
    columns={
        "concept": "Concept",
        "layer": "Layer",
        "feature": "Feature",
        "train_auroc": "Training AUROC",
        "test_auroc": "Held-out AUROC",
        "n_own": "Its held-out prompts",
        "test_f1": "Held-out F1",
        "probe_auroc": "Probe AUROC",
        "probe_f1": "Probe F1",
    },
    report=InReport("Concepts", 30),
)


def _reconstruction_says(rows: pl.DataFrame) -> str:
    if rows["variance_explained"].null_count():
        return (
            f"The mean cosine of a reconstruction with what it stands for is {span(rows['cosine'], '.3f')}."
        )
    row = rows.row(0, named=True)
    return (
        f"The dictionaries explain {span(rows['variance_explained'], '.0%')} of the variance at their sites, on these "
        f"prompts. Of layer {row['layer']}'s {row['n_tokens']:,} tokens, {row['n_sinks']:,} are attention sinks"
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
    stages=("reconstruction",),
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
    report=InReport("Concepts", 31),
)


def _paraphrases_say(rows: pl.DataFrame) -> str:
    cosines = {kind: part["cosine"] for (kind,), part in rows.group_by("kind")}
    if "Paraphrases" not in cosines:
        return "No two prompts share a pair_id, so there are only unrelated prompts to compare."
    text = f"By layer, paraphrases' codes have a mean cosine of {span(cosines['Paraphrases'], '.2f')}"
    if "Unrelated" not in cosines:
        return f"{text}. The source has no unrelated pairs to show how much of that any two prompts share."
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
    stages=("paraphrases",),
    columns={
        "layer": "Layer",
        "kind": "Pairs",
        "n_pairs": "Count",
        "cosine": "Mean cosine",
        "jaccard": "Mean Jaccard",
    },
    report=InReport("Concepts", 32, {"pooling": "profile"}),
)

CATALOGUE = Figure(
    title="Runners-up",
    sql="FROM feature_catalog WHERE concept = $concept ORDER BY overall_rank",
    says=lambda rows: (
        f"Each layer's best predictors of {rows['concept'][0]}, up to {rows['layer'].unique_counts().max()!s} a layer. "
        "A feature that is not listed may beat another layer's last. The first is the selected feature."
    ),
    caveat="Ordered on the training prompts alone. Held-out scores never affect the choice.",
    stages=("selection",),
    columns={
        "overall_rank": "Place in this list",
        "layer": "Layer",
        "feature": "Feature",
        "train_auroc": "Training AUROC",
        "test_auroc": "Held-out AUROC",
        "test_f1": "Held-out F1",
        "rate_inside": "Fires inside",
        "rate_outside": "Fires outside",
    },
)
