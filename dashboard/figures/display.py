"""How the Workbench offers a single-prompt experiment and shows its result. Declare a `Display` beside the figures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from dashboard.figures.figure import Figure, declared_with_figures
from store.declared import declared_by_experiments
from store.jobs.request import LIVE_TASK, PromptRequest
from store.query.reader import Reader

R = TypeVar("R", bound=PromptRequest)

NextRequest = tuple[type[PromptRequest], dict[str, Any]]
"""A request that a button would make: its class, and the fields that do not come from the form."""

FIRING, EDITING, CANDIDATES = "Where it fires", "What edits do", "Candidates"
"""The headings of the Workbench's rows of buttons."""


@dataclass(frozen=True)
class Tab:
    """An experiment's tab on the Interventions page, which shows its figures for one task and then `overall` for all
    tasks.
    """

    label: str
    overall: Figure
    order: int = 100
    experiment: str | None = None
    """The experiment's value in the column `effects.experiment`, if that differs from its request's kind."""
    preferred: Figure | None = None
    """A second figure over all tasks. It is drawn above `overall` if the run has rows for it."""


@dataclass(frozen=True)
class Selector:
    """A drop-down above a job's figures. Its choice is kept in the URL as `key`, and is bound to `$mark`
    in their SQL.
    """

    label: str
    key: str
    mark: str
    options: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Display(Generic[R]):
    """The buttons that ask for one kind of single-prompt request, and the figures that show its result."""

    request: type[R]
    figures: tuple[Figure, ...] = ()
    """The figures of one prompt's result. Their SQL may use `$task`, `$layer` and `$features`. A figure that uses
    `$feature` is drawn once for each feature.
    """
    if_asked: Mapping[str, Figure] = field(default_factory=dict)
    """Further figures, each under the name of the request's setting that must be on for it to have rows."""
    selector: Selector | None = None
    untested: Callable[[Reader], list[str]] = lambda _: []
    """Returns sentences on why a job tested nothing, or [] if it did. They are shown in place of the figures."""
    draw: Callable[[Reader, Any], object] | None = None
    """Draws a result that needs more than figures, given its rows and the Workbench's form. It calls Streamlit, so
    such a display is declared in the experiment's `additions.py`.
    """

    buttons: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The labels of the Workbench's buttons for this request, each with the request's fields that the button sets."""
    row: str = EDITING
    order: int = 100
    next_steps: Callable[[Reader, R], Mapping[str, NextRequest]] = lambda *_: {}
    """Returns the requests to offer below a finished job, by their buttons' labels."""
    tab: Tab | None = None
    result_keys: tuple[str, ...] = ()
    """The URL parameters of the controls that `draw` draws. Asking for a new job removes them."""
    form_values: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda _: {}
    """Turns a request's fields into the URL parameters of the controls that the experiment itself adds to the form."""

    def drawings(self, request: R, selected: str | None = None) -> list[tuple[Figure, dict[str, Any]]]:
        """Return the figures of a request's result, each with its parameters. `selected` is the selector's choice."""
        values: dict[str, Any] = {
            "task": LIVE_TASK,
            "layer": request.layer,
            "features": list(request.features),
        }
        if self.selector:
            values[self.selector.mark] = selected or next(iter(self.selector.options))
        extras = [figure for setting, figure in self.if_asked.items() if getattr(request, setting)]
        drawings = []
        for figure in (*self.figures, *extras):
            given = {name: value for name, value in values.items() if name in figure.marks}
            each_feature = [given | {"feature": feature} for feature in request.features]
            drawings += [(figure, each) for each in (each_feature if "feature" in figure.marks else [given])]
        return drawings


@dataclass(frozen=True)
class JobFigures(Generic[R]):
    """The report's figures for a kind of request whose result a page draws with Streamlit. Declare it beside them."""

    request: type[R]
    drawings: Callable[[Reader, R], list[tuple[Figure, dict[str, Any]]]]
    """Given a job's rows and its request, returns the figures, each with its parameters."""


@cache
def displays() -> list[Display[Any]]:
    """Return the displays that are declared beside figures, in order. The Workbench draws its buttons from these."""
    return sorted(declared_with_figures(Display), key=lambda display: display.order)


@cache
def all_displays() -> list[Display[Any]]:
    """Return `displays()` and those that need Streamlit, which are declared in an experiment's `additions.py`."""
    return [*displays(), *declared_by_experiments("dashboard", "additions", Display)]


def display_of(kind: type[PromptRequest]) -> Display[Any]:
    """Return the display of a kind of request. For a kind that has none, return one that says so."""
    for display in all_displays():
        if display.request is kind:
            return display
    return Display(request=kind, untested=lambda _: ["This TwinLens has no figure for the job's experiment."])


def at_same_site(request: PromptRequest, following: type[PromptRequest], **changes: Any) -> NextRequest:
    """Return a step that asks for `following` on the same layer, features and token as an earlier request, with
    `changes`.
    """
    site = {} if request.position is None else {"position": request.position}
    return following, {"layer": request.layer, "features": request.features, **site, **changes}


def first_column(reader: Reader, sql: str, **parameters: Any) -> list[Any]:
    """Run a query and return its first column as a list."""
    return reader.query(sql, parameters or None).to_series().to_list()
