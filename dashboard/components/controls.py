"""Widgets whose values are kept in the URL, each under its `key`. A value there that a widget cannot take gives a
warning.

Nothing is ever written into a widget that is being shown: it would arrive late, and undo what has been typed since.
When the URL comes to hold another value than a widget, as after Back, a new widget takes that one's place.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import streamlit as st

from dashboard.components import address
from dashboard.figures.marks import escaped

T = TypeVar("T")
N = TypeVar("N", int, float)

_GONE = object()


@dataclass
class _Widget:
    """The Streamlit widget that now stands for one URL key. `number` counts how often it has been replaced."""

    name: str
    number: int
    options: list[str]
    value: object


def choose(
    label: str,
    options: Sequence[T],
    key: str,
    words: Callable[[T], str] = str,
    *,
    default: T | None = None,
    resets: Iterable[str] = (),
    widget: Callable[..., Any] = st.selectbox,
    **looks: Any,
) -> T | None:
    """Draw a choice among `options` and return the chosen one, or None if there are no options.

    `words` gives an option's label, which is also what the URL holds. A change removes the URL keys in `resets`.
    """
    if not options:
        return None
    value: T = default if default is not None and default in options else options[0]
    in_url = address.get(key)
    if in_url is not None:
        matches = [option for spell in (words, str) for option in options if spell(option) == in_url]
        value = matches[0] if matches else _refused(label, key, in_url, value, words(value))
    tie = tied_to_key(key, value, words, resets, map(words, options))
    widget(label, options, options.index(value), format_func=words, **tie, **looks)
    return value


def tabs(label: str, options: Sequence[str], key: str, default: str | None = None) -> str:
    """Draw a row of radio buttons and return the chosen label. Labels are rendered as Markdown, so they must not come
    from users.
    """
    looks: dict[str, Any] = {"horizontal": True, "label_visibility": "collapsed"}
    return str(choose(label, options, key, default=default, widget=st.radio, **looks))


def pills(label: str, options: Sequence[str], key: str, default: int) -> int:
    """Draw a row of pills with Markdown labels, and return the chosen one's index. In the URL, a negative index
    counts from the end.
    """
    indices = {str(index): index % len(options) for index in range(-len(options), len(options))}
    value, given = default, address.get(key)
    if given is not None:
        value = indices[given] if given in indices else _refused(label, key, given, default, str(default))
    tie = tied_to_key(key, value, str, options=options)
    st.pills(label, range(len(options)), default=value, format_func=options.__getitem__, required=True, **tie)
    return value


def several(label: str, options: Sequence[str], key: str, default: Sequence[str]) -> list[str]:
    """Draw a choice of any number of options, which the URL holds with commas between them."""
    given = address.get(key)
    values = list(default) if given is None else list(dict.fromkeys(filter(None, given.split(","))))
    if not set(values) <= set(options):
        values = _refused(label, key, str(given), list(default), ", ".join(default))
    st.multiselect(label, options, values, **tied_to_key(key, values, ",".join))
    return values


def text(
    label: str, key: str, default: str = "", *, resets: Iterable[str] = (), area: bool = False, **looks: Any
) -> str:
    if (value := address.get(key)) is None:
        value = default
    elif address.is_lost(value):
        st.warning("This text was too long for the address, so only the tab that it was typed in has it.")
        value = default
    (st.text_area if area else st.text_input)(label, value, **tied_to_key(key, value, str, resets), **looks)
    return value


def number(label: str, key: str, default: N, low: N | None = None, high: N | None = None, **looks: Any) -> N:
    value, given = default, address.get(key)
    if given is not None:
        try:
            value = type(default)(given)
            if not (abs(value) < 2**53 and (low is None or low <= value) and (high is None or value <= high)):
                raise ValueError
        except ValueError:
            value = _refused(label, key, given, default, str(default))
    tie = tied_to_key(key, value, lambda new: str(default if new is None else new))
    # By default a fraction is shown with two decimals, whatever it holds.
    style: dict[str, Any] = {"step": 1} if isinstance(default, int) else {"format": "%g"}
    st.number_input(label, low, high, value, **style, **tie, **looks)
    return value


def toggle(label: str, key: str, default: bool = False, **looks: Any) -> bool:
    given = address.get(key)
    value = default if given is None else given.lower() == "true"
    st.toggle(label, value, **tied_to_key(key, value, lambda on: str(on).lower()), **looks)
    return value


def upload(label: str, key: str, mark: Callable[[bytes], str], **looks: Any) -> Any:
    """Draw a file uploader, and keep `mark(content)` in the URL. Return the file only if it is the one that the URL
    names.
    """
    widget, given = _widgets().get(key), address.get(key)
    file = widget and st.session_state.get(widget.name)
    value = file if file and mark(file.getvalue()) == given else None
    st.file_uploader(
        label, **tied_to_key(key, value, lambda new: mark(new.getvalue()) if new else None), **looks
    )
    return value


def button(label: str, key: str | None = None, **looks: Any) -> bool:
    """Draw a button and return whether it was clicked. The click is kept even if the user goes on before the page is
    drawn.
    """
    name = f"button {key or label}"
    st.button(label, key=name, on_click=address.callback(lambda: address.click(name)), **looks)
    return address.is_clicked(name) and not looks.get("disabled")


def tied_to_key(
    key: str,
    value: T,
    spell: Callable[[T], str | None],
    resets: Iterable[str] = (),
    options: Iterable[str] = (),
) -> dict[str, Any]:
    """Return the keywords that tie a widget to the URL parameter `key`, which holds `spell(value)`.

    A change also removes the URL keys in `resets`. See `tied` for the general case.
    """
    dropped = dict.fromkeys(resets)
    return tied(key, value, lambda new: {**dropped, key: spell(new)}, options)


def tied(
    key: str, value: T, changes: Callable[[Any], address.Changes], options: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the keywords `key` and `on_change` that tie a Streamlit widget to the URL. Give the widget `value` as
    its default.

    `changes` turns a new value into changes of the URL. `options` are the labels that the widget offers: if they
    change, the widget is replaced.
    """
    widgets, offered = _widgets(), list(options)
    if (widget := widgets.get(key)) is None:
        widget = _Widget(key, 1, offered, value)
    elif widget.options != offered or st.session_state.get(widget.name, _GONE) != value:
        widget = _Widget(f"{key}#{widget.number + 1}", widget.number + 1, offered, value)
    widgets[key], widget.value = widget, value

    def react() -> None:
        """Put the widget's new value in the URL, unless the widget has been replaced. A lagging browser still sends
        old widgets' values.
        """
        new = st.session_state.get(widget.name, widget.value)
        if widgets[key] is widget and new != widget.value:
            address.change(changes(new))
            widget.value = new

    return {"key": widget.name, "on_change": address.callback(react)}


def _widgets() -> dict[str, _Widget]:
    widgets: dict[str, _Widget] = st.session_state.setdefault("widgets", {})
    return widgets


def _refused(label: str, key: str, given: str, instead: T, words: str) -> T:
    """Warn that a widget cannot take the URL's value, and return the value that is used instead.

    If the user has changed something on this page, that change outdated the value, and it is dropped without a
    warning.
    """
    if address.was_changed():
        address.change({key: None})
    else:
        st.warning(
            escaped(
                f"The address gives “{given:.80}” for “{label}”, which is not here. Shown instead: {words}."
            )
        )
    return instead
