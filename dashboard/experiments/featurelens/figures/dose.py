"""Figures of dose response: how the effect on the target changes as a feature's activation is scaled."""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.display import Display, Tab, at_same_site
from dashboard.figures.edit_parts import BY_TASK, untested_note
from dashboard.figures.figure import Figure, InReport
from dashboard.figures.palette import BLUE, GREY, guide
from store.experiments.featurelens.request import Dose, Profile
from store.findings.words import NOISE

_CAVEAT = "A curve need not be monotonic. There are no controls, so it says nothing of specificity."
_SELECT = f"""
SELECT edit_id, task, concept, target, layer, feature, token, activation, active, monotonic, dose, norm,
       {NOISE} AS drift,
       if(active, effect, NULL) AS effect, if(active, total_effect, NULL) AS total_effect, if(active, js, NULL) AS js
FROM dose_response"""


def _curves(rows: pl.DataFrame) -> Any:
    if not rows["active"].any():
        return alt.Chart(rows.head(1)).mark_text(text="No curve to draw", color=GREY).properties(height=40)
    doses = rows["dose"].unique().sort().to_list()
    axis, scale = alt.Axis(values=doses, format="~g"), alt.Scale(domain=[doses[0], doses[-1]])
    lines = (
        alt.Chart(rows.filter("active"))
        .mark_line(color=BLUE, point=alt.OverlayMarkDef(color=BLUE))
        .encode(
            x=alt.X("dose:Q", title="Dose (× the feature's activation)", axis=axis, scale=scale),
            y=alt.Y("effect:Q", title="Effect on the target (nats a token)"),
            detail="task:N",
            tooltip=["task", "target", "dose", alt.Tooltip("effect:Q", title="nats", format=".4f")],
        )
    )
    return (guide(y=0) + lines).properties(height=320)


def _one_says(rows: pl.DataFrame) -> str:
    low, high = rows.row(0, named=True), rows.row(-1, named=True)
    if not low["active"]:
        return f"Untested: feature {low['feature']} does not fire at “{low['token']}”, so no dose changes anything."
    if (rows["effect"].abs() <= rows["drift"]).all():
        return (
            f"At “{low['token']}”, no dose of feature {low['feature']} changes the target by more than drift "
            f"({low['drift']:.2g} nats a token), so the curve shows only rounding."
        )
    return (
        f"At “{low['token']}”, ablating feature {low['feature']} changes the target by {low['effect']:+.3g} nats a "
        f"token, and a dose of {high['dose']:g}× by {high['effect']:+.3g}. The curve "
        f"{'is monotonic' if low['monotonic'] else 'turns'}."
    )


DOSE_CURVE = Figure(
    title="Dose response",
    sql=f"{_SELECT} WHERE task = $task ORDER BY dose",
    says=_one_says,
    chart=_curves,
    caveat=f"{_CAVEAT} Drift is the largest numerical noise of any edit.",
    stages=("dose",),
    columns={
        "dose": "Dose (×)",
        "layer": "Layer",
        "feature": "Feature",
        "activation": "Activation",
        "norm": "Edit's length",
        "effect": "Effect (nats a token)",
        "total_effect": "Whole target (nats)",
        "js": "Divergence",
        "drift": "Drift",
    },
    recomputable=True,
)


def _all_says(rows: pl.DataFrame) -> str:
    ends = rows.filter(dose=rows["dose"].max())
    active = ends.filter("active")
    if active.is_empty():
        return f"Untested: the feature fires in none of the {len(ends)} tasks."
    return (
        f"The curve is monotonic in {active['monotonic'].sum()} of {len(active)} tasks. The largest dose raises the "
        f"target in {(active['effect'] > 0).sum()} and lowers it in {(active['effect'] < 0).sum()}."
        + untested_note(len(ends) - len(active))
    )


ALL_DOSE_CURVES = Figure(
    title="Every task's curve",
    sql=f"{_SELECT} ORDER BY {BY_TASK}, dose",
    says=_all_says,
    chart=_curves,
    caveat=_CAVEAT,
    stages=("dose",),
    columns={
        "task": "Task",
        "layer": "Layer",
        "feature": "Feature",
        "token": "Edited token",
        "target": "Target",
        "dose": "Dose (×)",
        "effect": "Effect (nats a token)",
        "monotonic": "Monotonic",
    },
    report=InReport("Exploratory edits", 29),
)

FEATURE_DOSE = replace(
    ALL_DOSE_CURVES,
    title="Its doses at one token",
    sql=f"{_SELECT} WHERE layer = $layer AND feature = $feature ORDER BY {BY_TASK}, dose",
    report=None,
)

DISPLAY = Display(
    request=Dose,
    figures=(DOSE_CURVE,),
    buttons={"Dose": {}},
    order=21,
    next_steps=lambda _, request: {"cross-target profile": at_same_site(request, Profile)},
    tab=Tab("Dose", ALL_DOSE_CURVES, 10),
)
