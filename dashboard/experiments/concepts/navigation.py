"""The place of this experiment's pages in the dashboard's navigation."""

from dashboard.navigation import Page

PREDICTORS_QUESTION = "Are predictors also causes?"

FEATURES = Page("features", "Features", "What does a feature do?", 30, shared_keys=("layer", "feature"))
CONCEPTS = Page("concepts", "Concepts", PREDICTORS_QUESTION, 50, shared_keys=("concept",))
