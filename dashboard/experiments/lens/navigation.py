"""The place of this experiment's pages in the dashboard's navigation."""

from dashboard.navigation import Page

LENS_QUESTION = "What does the lens show?"

EXPLORER = Page("lens_explorer", "Lens explorer", LENS_QUESTION, 60)
RESULTS = Page("lens_results", "Lens results", LENS_QUESTION, 61)
