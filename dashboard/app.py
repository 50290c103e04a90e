"""The dashboard's entry point: `twinlens serve` runs this with Streamlit."""

import streamlit as st

from dashboard.components import address
from dashboard.components.context import go_to
from dashboard.components.markup import STYLE
from dashboard.components.run_choice import choose_run
from dashboard.figures import forest
from dashboard.figures.marks import escaped
from dashboard.navigation import Page, all_pages, pages_by_question
from store.errors import TwinLensError


def show_links(current: Page) -> None:
    """Draw a link to each question in the sidebar, and above the page a link to each page of the current question."""
    questions = pages_by_question()
    with st.sidebar.container(gap="xxsmall"):
        for question, pages in questions.items():
            with st.container(key="here" if question == current.question else None):
                kept = {} if question == current.question else shared_choices(current, pages[0])
                go_to(pages[0].name, question, **kept)
    if len(siblings := questions[current.question]) > 1:
        with st.container(horizontal=True, gap="xsmall", key="siblings"):
            for sibling in siblings:
                go_to(sibling.name, sibling.title, **shared_choices(current, sibling))


def shared_choices(current: Page, other: Page) -> dict[str, str]:
    """Return the URL parameters of the current page that a link to the other page keeps."""
    keys = (key for key in current.shared_keys if key in other.shared_keys)
    return {key: value for key in keys if (value := address.get(key)) is not None}


st.set_page_config(page_title="TwinLens", layout="wide", initial_sidebar_state=250)
st.html(STYLE)
st.html(forest.STYLE)
scripts = [st.Page(page.script, title=page.title) for page in all_pages().values()]
# The links are drawn by hand so that the run's selector can stand above them.
script = st.navigation(scripts, position="hidden")
address.begin(name := script.url_path or "overview")
try:
    if choose_run():
        with st.container(gap="xsmall"):
            show_links(all_pages()[name])
            script.run()
except TwinLensError as error:
    st.error(escaped(str(error)))
address.write(finished=True)
