"""Drawing our own HTML on a page. Unlike Streamlit's canvas tables, it never cuts a number, and its text can be
searched.
"""

import json
from collections.abc import Iterable
from html import escape
from itertools import zip_longest
from pathlib import Path
from typing import Any

import streamlit as st

from dashboard.components import address

STYLE = Path(__file__).with_name("style.css")
_SCRIPT = Path(__file__).with_name("markup.js").read_text(encoding="utf-8")


def show_markup(html: str, name: str, reveal: str | None = None) -> Any:
    """Draw HTML in which every text has already been escaped. If an `acting` element was just clicked,
    return its value.

    If `reveal` is a new text, and the HTML lies low in the window or outside it, the page scrolls to it.
    """
    key = address.unique(f"markup-{name}".lower().replace("_", "-").replace(" ", "-"))

    def take() -> None:
        if sent := st.session_state.get(key, {}).get("sent"):
            changes = sent.get("changes", {}).items()
            address.change({str(name): None if value is None else str(value) for name, value in changes})

    component = st.components.v2.component(
        "twinlens_markup", html='<div class="twinlens"></div>', js=_SCRIPT, isolate_styles=False
    )
    state = component(key=key, data={"html": html, "reveal": reveal}, on_sent_change=address.callback(take))
    return (state.get("sent") or {}).get("action")


def changing(**changes: object) -> str:
    """Return the HTML attribute that makes a click on an element apply these changes to the URL."""
    return f'data-send="{escape(json.dumps({"changes": changes}))}"'


def acting(value: object) -> str:
    """Return the HTML attribute that makes `show_markup` return `value` after a click on the element."""
    return f'data-send="{escape(json.dumps({"action": value}))}"'


def chips(texts: Iterable[str], asides: Iterable[str] = ()) -> str:
    """Return HTML with each text in a small box, followed in grey by the matching item of `asides` if there is one."""
    boxes = []
    for text, aside in zip_longest(texts, asides, fillvalue=""):
        note = f' <span class="faint">{escape(aside)}</span>' if aside else ""
        boxes.append(f'<span class="chip">{escape(text)}{note}</span>')
    return "".join(boxes)
