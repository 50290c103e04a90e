"""The figures of the claims that the model uses a concept's selected feature, or its difference of means."""

from dashboard.figures.claims import claims_figure
from dashboard.figures.figure import InReport

CONCEPT_CLAIMS = claims_figure(
    "concept",
    "Does the model use each concept's best predictor?",
    "The selected feature is ablated on the concept's tasks. A grade speaks only for tasks like those on which it "
    "fires.",
    report=InReport("Concepts", 15),
)

BASELINE_CLAIMS = claims_figure(
    "baseline",
    "Does the model use each concept's difference of means?",
    "That direction is ablated at the selected feature's layer, on the concept's tasks.",
    report=InReport("Concepts", 41),
)
