"""The figure that compares each concept's selected feature with detectors that need no dictionary, such as a dense
probe.
"""

from dashboard.experiments.concepts.figures.prediction import auroc_chart
from dashboard.figures.figure import Figure, InReport
from store.experiments.concepts import sentences as words

_METHODS = {
    "test_auroc": "Selected feature",
    "means_auroc": "Difference of means",
    "probe_auroc": "Dense probe",
    "words_auroc": "Bag-of-words",
}

DETECTION = Figure(
    title="Reading the concept",
    sql=words.DETECTION,
    says=words.detection_says,
    chart=lambda rows: auroc_chart(rows, _METHODS),
    caveat="The difference of means and the probe read the feature's layer and take the maximum over tokens, as it "
    "does. Bag-of-words uses no model: where it does as well, the words alone give the concept away.",
    stages=("baseline_scores", "bag_of_words"),
    columns={"concept": "Concept", "layer": "Layer", "feature": "Feature"} | _METHODS,
    report=InReport("Concepts", 40),
)
