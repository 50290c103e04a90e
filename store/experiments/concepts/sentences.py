"""What is said of a run's concepts: how well their selected features detect them, and what should make a reader doubt
that.
"""

import polars as pl

from store.findings import sites
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind
from store.findings.summary import Check, Topic, sentence_about
from store.findings.words import N_HELD_OUT, counted, listed, mean_text
from store.query.reader import Reader

_BASELINE_WORDS = {
    "means_auroc": "the difference of means",
    "probe_auroc": "a dense probe on tokens",
    "words_auroc": "bag-of-words",
}


def detection_says(rows: pl.DataFrame) -> str:
    """Compare the selected features' mean AUROC with that of each baseline, from the rows of `DETECTION`."""
    others = [
        f"{mean} for {words}" for name, words in _BASELINE_WORDS.items() if (mean := mean_text(rows[name]))
    ]
    return (
        f"On the same {counted(rows['n_held_out'][0], 'held-out prompt')}, mean AUROC is "
        f"{mean_text(rows['test_auroc'])} for the features, {', '.join(others)}."
    )


DETECTION = f"""SELECT *, {N_HELD_OUT} FROM detection_baselines
                WHERE words_auroc IS NOT NULL OR means_auroc IS NOT NULL ORDER BY concept"""


LEAST_VARIANCE = 0.5


def poor_dictionaries(reader: Reader) -> list[str]:
    """Warn of the dictionaries that explain less than half of the variance on the labelled prompts."""
    rows = reader.records("FROM layer_metrics WHERE variance_explained < ? ORDER BY layer", [LEAST_VARIANCE])
    shares = listed(f"{row['variance_explained']:.0%} at layer {row['layer']}" for row in rows)
    records = sites.of_run(reader) if rows else {}
    outside = any(sites.site(records.get(row["layer"], {})) != "resid" for row in rows)
    what = "what it stands for on these prompts" if outside else "these prompts' residuals"
    text = (
        f"A dictionary explains little of the variance of {what}: {shares}. Check that it was "
        "trained on this model and layer, on enough text like these prompts, and the setting sae.centre."
    )
    return [text] if rows else []


def silent_features(reader: Reader) -> list[str]:
    """Warn of the concepts whose selected feature never fires on their tasks, and so is untested."""
    rows = reader.records("FROM claims WHERE source = 'concept' AND n_active = 0 ORDER BY name")
    names = listed(f"{row['name']} (layer {row['layer']}, feature {row['feature']})" for row in rows)
    text = (
        f"The selected feature never fires on the tasks of {names}. It is untested, not without effect. "
        "Add tasks that resemble the labelled prompts."
    )
    return [text] if rows else []


def prediction(reader: Reader) -> str | None:
    """Say how well the selected features detect their concepts on held-out prompts, or return None if
    none was selected.
    """
    rows = reader.query(
        f"""SELECT test_auroc, probe, {N_HELD_OUT} FROM selected_features
            LEFT JOIN (SELECT layer, concept, test_auroc AS probe FROM probe_scores) USING (layer, concept)"""
    )
    if rows.is_empty():
        return None
    probe = f"; a dense probe on the final token reaches {mean}" if (mean := mean_text(rows["probe"])) else ""
    size = f", on {counted(n, 'prompt')}" if (n := rows["n_held_out"][0]) else ""
    return (
        f"The best feature for each of {counted(len(rows), 'concept')} predicts it with a mean held-out AUROC of "
        f"{mean_text(rows['test_auroc'])} (lowest {min(rows['test_auroc']):.2f}{size}){probe}."
    )


FEATURE_CLAIMS = ClaimKind(
    source="concept",
    order=50,
    label="Concept",
    plural="Concepts' best-predicting features",
    names_in_count=True,
    subject_in_general="its concept's best predictor",
    how_chosen="The feature was chosen as the concept's best predictor by AUROC, on labelled training prompts.",
    page="concepts",
    uses_study_tasks=True,
)
DIRECTION_CLAIMS = ClaimKind(
    source="baseline",
    order=60,
    label="Baseline",
    plural="Concepts' differences of means",
    names_in_count=True,
    subject_in_general="the difference-of-means direction",
    how_chosen="The direction was computed on labelled training prompts, at the layer of the concept's best feature.",
    page="concepts",
    uses_study_tasks=True,
)
TOPIC = Topic(
    "Concepts", 50, (prediction, sentence_about(DETECTION, detection_says), FEATURE_CLAIMS, DIRECTION_CLAIMS)
)
DICTIONARY_CHECK = Check(poor_dictionaries, 70, of_whole_run=True)
FIRING_CHECK = Check(
    silent_features, 71, is_about=lambda claim: claim["source"] == "concept" and not claim["n_active"]
)

CONCEPT_SECTIONS = ("[sae]", "[concepts]")
CAUSAL_SECTIONS = (*CONCEPT_SECTIONS, "[causal]")
READING_NEEDS = StudyNeeds(
    ("activations", "bag_of_words", "baseline_scores", "paraphrases", "reconstruction", "selection"),
    CONCEPT_SECTIONS,
)
CORPUS_NEEDS = StudyNeeds(("corpus",), (*CONCEPT_SECTIONS, "concepts.corpus"))
GRADING_NEEDS = StudyNeeds(("concept_grades", "baseline_grades"), CAUSAL_SECTIONS)
