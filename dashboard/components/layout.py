"""The frame of a page: its title with the controls beside it, and its tabs."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from dashboard.components import controls
from dashboard.slots import Section


def title_row(title: str, explanation: str | None = None) -> Any:
    """Draw a page's title, and return the row in which controls stand beside it. Both texts are Markdown."""
    row = st.container(horizontal=True, vertical_alignment="center")
    row.title(title, anchor=False, help=explanation, width="content")
    return row


def choose_section(sections: Sequence[Section], key: str = "view") -> Section:
    """Draw a tab for each section, by their order, and return the chosen one. By default it is the first with rows."""
    by_label = {section.label: section for section in sorted(sections, key=lambda section: section.order)}
    first = next((label for label, section in by_label.items() if section.has_rows()), None)
    return by_label[controls.tabs("Show", list(by_label), key, first)]


def show_tabbed_page(title: str, sections: Sequence[Section], explanation: str | None = None) -> None:
    """Draw a title with the tabs of these sections beside it, and the chosen section below."""
    with title_row(title, explanation):
        section = choose_section(sections)
    section.draw()
