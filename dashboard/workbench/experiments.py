"""The Workbench's settings, and its rows of buttons that each start an experiment."""

from typing import Any

import streamlit as st

from dashboard.components import controls
from dashboard.components.context import current_run, dictionary_widths, query
from dashboard.figures.display import Display, NextRequest, displays
from dashboard.figures.marks import visible, visible_edges
from dashboard.workbench.choices import USUAL_AMOUNTS, WorkbenchForm
from dashboard.workbench.selectors import picking
from dashboard.workbench.settings import LABELS, choose_specific_settings
from store.jobs.limits import MAX_CONTROLS
from store.jobs.request import default_controls


def choose_settings(form: WorkbenchForm) -> None:
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        target = controls.text("Target", "target", placeholder="What should follow, with its leading space")
    with right.popover("More settings", width="stretch"):
        others = controls.text(
            LABELS["targets"], "alternatives", area=True, help="For preference and profiles."
        )
        usual = default_controls(current_run().manifest())
        form.shared |= {
            "other_prompt": controls.text(LABELS["other_prompt"], "other_prompt", area=True),
            "controls": controls.number(LABELS["controls"], "n_controls", usual, 0, MAX_CONTROLS),
        }
        form.extras["greedy_text"] = controls.toggle(
            "Greedy text before and after an edit", "greedy_text", True
        )
        form.specific |= {
            "factor": controls.number(LABELS["scale"], "factor", USUAL_AMOUNTS["scale"]),
            "amount": controls.number(LABELS["inject"], "amount", USUAL_AMOUNTS["inject"]),
            **choose_specific_settings(),
        }
    form.targets = [target, *filter(None, others.splitlines())]
    if target:
        st.text(f"Scored as: {visible_edges(form.prompt[-60:])} → {visible(target)}")


def offer_experiments(form: WorkbenchForm) -> dict[str, Any]:
    """Draw the rows of buttons, and queue the job of a clicked one.

    Return, by each row's heading, the container below the row, in which its jobs are refused or waited for.
    """
    places = {}
    searching = next(
        (candidate.row for candidate in displays() if "concept" in candidate.request.model_fields), None
    )
    for heading in dict.fromkeys(display.row for display in displays()):
        with button_row(heading):
            steps = [
                step
                for candidate in displays()
                if candidate.row == heading
                for step in _clicked(candidate, form)
            ]
            if heading == searching:
                _choose_search(form)
        places[heading] = st.container()
        for step in steps:
            with places[heading]:
                form.ask(*step)
    return places


def _clicked(display: Display[Any], form: WorkbenchForm) -> list[NextRequest]:
    counts = display.request.n_features
    unfit = counts[-1] > 0 and len(form.features) not in counts
    wanted = "one feature" if counts[-1] == 1 else f"{counts[0]} to {counts[-1]} features"
    return [
        (display.request, dict(given))
        for label, given in display.buttons.items()
        if controls.button(label, disabled=unfit, help=f"Pick {wanted}." if unfit else None)
    ]


def _choose_search(form: WorkbenchForm) -> None:
    concepts = query("SELECT DISTINCT concept FROM contrast_prompts ORDER BY concept")["concept"].to_list()
    looks: dict[str, Any] = {"label_visibility": "collapsed", "width": 190}
    form.shared["concept"] = controls.choose("Concept", concepts, "for_concept", "for {}".format, **looks)
    layers = list(dictionary_widths())
    assert form.layer is not None
    st.selectbox(
        "Layer",
        layers,
        layers.index(form.layer),
        format_func="at layer {}".format,
        **controls.tied("at_layer", form.layer, lambda layer: picking(form, layer, []), map(str, layers)),
        label_visibility="collapsed",
        width=140,
    )


def button_row(heading: str) -> Any:
    """Start a row of buttons with a heading, and return its container."""
    row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    row.markdown(f"**{heading}**", width=115)
    return row
