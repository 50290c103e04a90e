"""The URL is a page's whole state. Every control is drawn from it, and changes nothing else.

A change is held until the page has been drawn, and is then written as one step of the browser's history, without the
values that the page no longer uses. So the address always says what the page shows, and Back undoes one change.

The reader can be quicker than the page. Streamlit then breaks the drawing off at its next call, and the next one comes
with an address that lacks the latest changes. So each tab keeps its values here, and takes them from the browser only
when the reader has gone somewhere else: by a link, by Back or by Forward.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

import streamlit as st

from store.hashing import stable_hash

Changes = Mapping[str, str | None]
"""New values for the URL's parameters, by key. A value of None removes the parameter."""

_LONGEST = 24_000
"""The greatest length of one parameter's value, once it is percent-encoded. Servers refuse much longer URLs."""
_KEPT_ASIDE = "too-long-"


@dataclass
class _Drawing:
    """What one run of the page's script has used so far: the URL keys that it read, and the names that it gave out."""

    used: set[str] = field(default_factory=set)
    names: Counter[str] = field(default_factory=Counter)
    has_drawn_clicked_button: bool = False


@dataclass
class _Visit:
    """The state of a page since the user came to it by a link, by Back or by Forward."""

    page: str
    values: dict[str, str]
    addresses: list[dict[str, str]]
    """The URL parameters that the browser may hold now: the last that it sent, and then each set written since."""
    was_changed: bool = False
    needs_writing: bool = False
    clicked_button: str | None = None


@dataclass
class _Tab:
    """All that is kept for one browser tab between runs of the page's script."""

    visit: _Visit
    drawing: _Drawing = field(default_factory=_Drawing)
    reactions: list[Callable[[], None]] = field(default_factory=list)
    """The widgets' callbacks that are still to be run. Each stays in the list until it has run to its end."""
    long_texts: dict[str, str] = field(default_factory=dict)


_tab: ContextVar[_Tab] = ContextVar("tab")
"""The current tab's state. Streamlit can interrupt a script at any use of its session state, but not at a use of this
variable, so a change is never left half made.
"""


def begin(page: str) -> None:
    """Start drawing a page: apply the widgets' pending callbacks, and take the browser's URL if the user
    has navigated.
    """
    given = st.query_params.to_dict()
    fresh = _Visit(page, dict(given), [given])
    _tab.set(tab := st.session_state.setdefault("address", _Tab(fresh)))
    tab.drawing = _Drawing()
    if page != tab.visit.page:
        tab.reactions.clear()
    if page != tab.visit.page or given not in tab.visit.addresses:
        tab.visit = fresh
    while tab.reactions:
        tab.reactions[0]()
        del tab.reactions[0]
    # An earlier address comes with a change if the browser is behind, and without one if the reader went back.
    if given != tab.visit.addresses[-1] and not tab.visit.needs_writing:
        tab.visit = fresh
    del tab.visit.addresses[: tab.visit.addresses.index(given)]


def callback(react: Callable[[], None]) -> Callable[[], None]:
    """Wrap a function as a widget's callback that postpones it to the next `begin`.

    Streamlit never repeats a callback that it has interrupted, so running the function at once could lose a change.
    """
    reactions = _tab.get().reactions
    return lambda: reactions.append(react)


def get(key: str) -> str | None:
    """Return the value of a URL parameter, and note that the page uses it, so that it stays in the URL."""
    tab = _tab.get()
    tab.drawing.used.add(key)
    value = tab.visit.values.get(key)
    return value and tab.long_texts.get(value, value)


def page() -> str:
    """Return the name of the page that is being drawn."""
    return _tab.get().visit.page


def has(key: str) -> bool:
    """Tell whether the URL has a parameter. Unlike `get`, this does not keep the parameter in the URL."""
    return key in _tab.get().visit.values


def fill(values: Mapping[str, str]) -> None:
    """Add URL parameters that a link leaves open, such as a form's fields when the link names only a job.

    They are written with the next change. If the URL already has any of them, none is added: the URL then describes
    the form, and a field that it lacks has its default.
    """
    if not any(map(has, values)):
        _tab.get().visit.values |= {key: _fitting(value) for key, value in values.items()}


def fill_at_once(key: str, value: str) -> None:
    """Add a parameter to the browser's URL now, without counting that as a change by the user."""
    fill({key: value})
    _send()


def forget(*keys: str) -> None:
    """Drop URL parameters whose values the page has refused. The browser's URL loses them with the next change."""
    for key in keys:
        _tab.get().visit.values.pop(key, None)


def is_lost(value: str) -> bool:
    """Tell whether a value is the placeholder of a text that was too long for the URL, and that only
    another tab holds.
    """
    return value.startswith(_KEPT_ASIDE)


def change(changes: Changes) -> None:
    """Apply the user's changes to the URL's parameters. Any change but the turning of a table's page sends all tables
    back to their first page.
    """
    visit = _tab.get().visit
    _finish_click()
    visit.was_changed = visit.needs_writing = True
    if changes and not any(key.endswith("_page") for key in changes):
        changes = {**{key: None for key in visit.values if key.endswith("_page")}, **changes}
    merged = {**visit.values, **{key: value and _fitting(value) for key, value in changes.items()}}
    visit.values = {key: value for key, value in merged.items() if value is not None}


def was_changed() -> bool:
    """Tell whether the user has changed anything on this page since they came to it."""
    return _tab.get().visit.was_changed


def click(button: str) -> None:
    """Record a click on a button. It is kept until a run of the page's script gets as far as that button."""
    change({})
    _tab.get().visit.clicked_button = button


def is_clicked(button: str) -> bool:
    """Tell whether this button has a recorded click, which this run of the script then uses up."""
    tab = _tab.get()
    tab.drawing.has_drawn_clicked_button |= button == tab.visit.clicked_button
    return button == tab.visit.clicked_button


def unique(name: str) -> str:
    """Return `name`, with a number if the page has already used it. A part gets the same result each time that the
    page is drawn.
    """
    names = _tab.get().drawing.names
    names[name] += 1
    return name if names[name] == 1 else f"{name}{names[name]}"


def write(finished: bool = False) -> None:
    """Send the pending changes to the browser's URL. Call it before any long wait, and once the page is drawn.

    With `finished`, the parameters that the page did not read are dropped in the same step of the browser's history.
    """
    tab = _tab.get()
    tab.drawing.has_drawn_clicked_button |= finished  # or the page no longer has it
    _finish_click()
    if not tab.visit.needs_writing:
        return
    if finished:
        tab.visit.values = {key: value for key, value in tab.visit.values.items() if key in tab.drawing.used}
    _send()
    tab.visit.needs_writing = False


def link(page: str, **values: object) -> str:
    """Return the relative URL of a page of the chosen run, with these parameters."""
    return f"{'./' if page == 'overview' else page}?{urlencode({'run': get('run'), **values})}"


def _finish_click() -> None:
    tab = _tab.get()
    if tab.drawing.has_drawn_clicked_button:
        tab.visit.clicked_button = None


def _send() -> None:
    visit = _tab.get().visit
    if not visit.values == visit.addresses[-1] == st.query_params.to_dict():
        visit.addresses.append(dict(visit.values))
        st.query_params.from_dict(visit.values)


def _fitting(value: str) -> str:
    if len(quote(value, errors="replace")) <= _LONGEST:
        return value
    name = _KEPT_ASIDE + stable_hash(value)[:12]
    _tab.get().long_texts[name] = value
    return name
