"""The Tests page, which shows a test's grade and its effect on each task, or a sweep, and has a form for a new one.

With `claim=` in the URL, it shows the same for any claim of the run.
"""

from typing import Any, get_args

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.claims import (
    explain_grades,
    show_claim_in_address,
    show_claims,
    show_graded,
    show_only_claim,
)
from dashboard.components.context import dictionary_widths, query
from dashboard.components.notices import warn
from dashboard.components.request_page import FormValues, show_form, show_result
from dashboard.components.table import show_table
from dashboard.components.task_input import choose_tasks, values_of_tasks
from dashboard.components.widgets import show_without_table
from dashboard.experiments.probes import section as probes
from dashboard.experiments.tests import slots
from dashboard.experiments.tests.figures import ALL_TESTS, SWEEP
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.experiments.tests import sentences, sweep_words
from store.experiments.tests.request import Hypothesis, Positions
from store.findings import claims, conflicts
from store.grading.rules import WINNERS, Mode, controls_needed
from store.jobs import limits
from store.jobs.files import Attached
from store.query.reader import Reader

_CONTROLS = 39
"""The form's default number of random controls. It allows a p-value of 0.025, in a fifth of the time of a study's
default.
"""
_NO_SWEEP = "none"
_SWEEP_MEANS = (
    "A sweep tests each feature, or each coefficient, by itself, and corrects them as one family. It gets the fewest "
    "controls that can grade it. Layers, heads and neurons are swept from Python or in a study."
)
_DEFAULT_MODE = "default"
_DEFAULT_MODE_MEANS = (
    "By default `interchange` if the tasks have the column `counterfactual`, and else `ablate`."
)
_EXAMPLE = 'prompt,target,foil\nThe keys near the cabinet," are"," is"\nThe dogs by the gate," bark"," barks"'


def draw_form() -> live.FormFields:
    with st.container(horizontal=True):
        layer = forms.choose_layer()
        features = controls.text("Features", "features", placeholder="12, 345")
        mode = controls.choose(
            "Edit", [_DEFAULT_MODE, *get_args(Mode)], "mode", resets=["over"], help=_DEFAULT_MODE_MEANS
        )
        takes_amount = mode in ("scale", "inject")
        sweeps = [_NO_SWEEP, "features", *(["coefficient"] if takes_amount else [])]
        over = controls.choose("Sweep over", sweeps, "over", help=_SWEEP_MEANS)
    with st.container(horizontal=True):
        amounts = (
            controls.text("Coefficients", "coefficients", "0.5, 2, 4") if over == "coefficient" else None
        )
        amount = (
            controls.number("Coefficient", "coefficient", 2.0) if takes_amount and amounts is None else None
        )
        positions = controls.choose("Tokens", get_args(Positions), "positions")
        metric = forms.choose_metric()
        if over == _NO_SWEEP:
            n_controls = controls.number("Controls", "n_controls", _CONTROLS, 0, limits.MAX_CONTROLS)
    label = (
        "Tasks: a table with the columns prompt and target, and optionally foil and counterfactual. Keep a target's "
        "leading space."
    )
    tasks = choose_tasks(label, _EXAMPLE)

    def fields() -> dict[str, Any]:
        numbers = forms.feature_numbers(features)
        coefficients = None if amounts is None else _coefficients(amounts)
        n_graded = min(len(coefficients or numbers), WINNERS)
        return {
            "layer": layer,
            "features": numbers,
            "tasks": tasks(),
            "mode": None if mode == _DEFAULT_MODE else mode,
            "coefficient": coefficients or amount,
            "over": None if over == _NO_SWEEP else over,
            "positions": positions,
            "metric": metric,
            "controls": n_controls if over == _NO_SWEEP else controls_needed(n_graded),
        }

    return fields


def _coefficients(text: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise TwinLensError(
            f"The coefficients are {text!r:.60}. Give numbers, with commas between them."
        ) from None


def values_of(request: Hypothesis) -> FormValues:
    """Return the values with which the form would make this request. It has none for any subject but features."""
    assert isinstance(request.tasks, Attached)
    if not request.features:
        return {}
    amounts = {"coefficient": str(request.coefficient)} if request.coefficients else {}
    if request.over == "coefficient":
        amounts = {"coefficients": forms.listed(request.coefficients)}
    return {
        "layer": str(request.layer),
        "features": ", ".join(map(str, request.features or ())),
        "mode": request.mode or _DEFAULT_MODE,
        "over": request.over or _NO_SWEEP,
        **amounts,
        "positions": str(request.positions),
        "metric": str(request.metric),
        **({} if request.over else {"n_controls": str(request.controls)}),
        **values_of_tasks(request.tasks),
    }


def show_sweep(reader: Reader, name: str) -> None:
    """Draw a sweep's chart, its graded members with links to their controls, and the table of all members."""
    rows = show_without_table(SWEEP, reader, test=name)
    sql = f"""FROM described_claims WHERE source = 'sweep' AND name = $name
              AND job IS NOT DISTINCT FROM $job::VARCHAR {claims.BEST_FIRST}"""
    if len(graded := query(sql, reader, name=name, job=reader.job)):
        st.subheader("Graded members", anchor=False)
        show_claims(graded.to_dicts(), "Graded members")
    if len(rows):
        st.subheader("All members, on all tasks", anchor=False)
        columns = {key: heading for key, heading in SWEEP.headings(rows).items() if rows[key].count()}
        show_table(rows, columns, SWEEP.title)


def show_test(reader: Reader, name: str) -> None:
    for text in sentences.stands_alone(reader):
        st.caption(text)
    warn(claims.warnings, sentences.warnings, reader=reader)
    if name in query(sweep_words.NAMES, reader)["test"]:
        show_sweep(reader, name)
        return
    show_only_claim(reader, "test", name)
    for text in sentences.fit_sentences(reader, name):
        st.markdown(escaped(text))
    slots.BELOW_A_TEST(reader, name)


st.title("Tests")
with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
    st.markdown(
        "A test edits features, directions, heads, neurons or edges on your tasks. Its grade says how far that carries."
    )
    explain_grades()
warn(conflicts.of_dictionaries)
form = None
if dictionary_widths():
    form = show_form(Hypothesis, "Test on my tasks", "Test", draw_form, values_of)
is_live = form is not None or address.has("job")
if probes.is_asked_for() and not is_live:
    probes.show_fits()
elif is_live or not show_claim_in_address():
    if not is_live and len(query("FROM claims WHERE source = 'test'")) > 1:
        show_graded(ALL_TESTS)
    names = query(f"SELECT name FROM claims WHERE source = 'test' AND NOT live {claims.BEST_FIRST}")["name"]
    sweeps = query(sweep_words.NAMES)["test"]
    show_result(Hypothesis, form, "Test", [*names, *sweeps], "test_grades", show_test)
    probes.show_fits()
