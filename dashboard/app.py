"""The dashboard's entry point: `twinlens serve` runs this with Streamlit."""

import streamlit as st

from dashboard.components.context import choose_run, current_run
from dashboard.figures.marks import escaped
from store.errors import TwinLensError

SECTIONS = {
    "Results": {
        "overview": "Overview",
        "tests": "Tests",
        "pairs": "Pairs",
        "concepts": "Concepts",
        "causal": "Causal tests",
        "evidence": "Evidence",
    },
    "Features": {
        "features": "Features",
        "interventions": "Interventions",
        "concordance": "Concordance",
        "profiles": "Cross-target profiles",
    },
    "Lens": {
        "lens_explorer": "Lens explorer",
        "lens_results": "Lens results",
        "two_lenses": "The two lenses",
    },
    "Live": {"workbench": "Workbench", "jobs": "Jobs"},
    "Store": {"sql": "SQL", "runs": "Runs", "compare": "Compare runs", "source_checks": "Source checks"},
}

st.set_page_config(page_title="TwinLens", layout="wide")
pages = {
    section: [st.Page(f"app_pages/{name}.py", title=title) for name, title in titles.items()]
    for section, titles in SECTIONS.items()
}
# The links are drawn by hand so that the run's selector can stand above them.
page = st.navigation(pages, position="hidden")
try:
    if choose_run():
        with st.sidebar.container(gap="xsmall"):
            for section, members in pages.items():
                st.space("xxsmall")
                st.caption(section)
                st.space("xxsmall")
                for member in members:
                    st.page_link(member, query_params={"run": current_run().name})
        page.run()
except TwinLensError as error:
    st.error(escaped(str(error)))
