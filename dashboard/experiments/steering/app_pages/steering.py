"""The Steering page, which charts success by strength, or an ablation beside its controls, next to the texts."""

from html import escape
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import controls
from dashboard.components.claims import link_to_claim, only_claim
from dashboard.components.context import query
from dashboard.components.layout import title_row
from dashboard.components.notices import warn
from dashboard.components.request_page import show_form, show_result
from dashboard.components.table import show_table
from dashboard.components.widgets import show_panel
from dashboard.experiments.steering.figures import ABLATION, CURVES, NO_EDIT, TEXTS
from dashboard.experiments.steering.form import draw_form, values_of
from dashboard.figures.marks import escaped, visible_edges
from store.experiments.steering import sentences as steering
from store.experiments.steering.request import Steer
from store.findings import claims, conflicts
from store.query.reader import Reader

_EXPLANATION = (
    "A direction is added or removed at every token while the model writes. Each text is then judged: whether it "
    "shows what was wanted, and what that cost in fluency. The change is graded against random directions."
)


def text_line(row: dict[str, Any]) -> str:
    if row["text"] is None:
        return '<div class="faint">The model gave nan.</div>'
    scores = ", ".join(
        f"{name} {row[name]:.2f}" for name in ("success", "loss", "repetition") if row[name] is not None
    )
    return f'<div>{escape(row["text"].replace(chr(10), "↵"))} <span class="faint">{scores}</span></div>'


def by_strength(rows: pl.DataFrame, ablates: bool) -> str:
    """Return an HTML table of the generated texts, with a row for each strength. One that is not fluent is shaded."""
    lines = []
    for (strength,), texts in rows.group_by("strength", maintain_order=True):
        heading = "Unsteered" if not strength else "Ablated" if ablates else f"Strength {strength:g}"
        is_broken = strength and texts["fluent"][0] is False
        opening = f'<tr class="broken"><th>{heading}, not fluent' if is_broken else f"<tr><th>{heading}"
        lines.append(f'{opening}</th><td class="text">{"".join(map(text_line, texts.to_dicts()))}</td></tr>')
    return f'<div class="written"><table>{"".join(lines)}</table></div>'


def show_texts(reader: Reader, name: str, means: pl.DataFrame, ablates: bool) -> None:
    sql = "SELECT DISTINCT prompt FROM steering_texts WHERE steer = $steer ORDER BY 1"
    prompts = query(sql, reader, steer=name)["prompt"].to_list()
    samples = query(
        "SELECT DISTINCT sample FROM steering_texts WHERE steer = $steer ORDER BY 1", reader, steer=name
    )
    directions = [each for each in means["direction"].unique(maintain_order=True) if each != NO_EDIT]
    with st.container(horizontal=True, wrap=False):
        values: dict[str, Any] = {
            "prompt": controls.choose("Texts after", prompts, "opener", visible_edges),
            "direction": controls.choose(
                "Removed" if ablates else "Steered by", directions, "direction", width=160
            ),
            "sample": controls.choose("Sample", samples["sample"].to_list(), "sample", width=80),
        }
    show_panel(
        TEXTS, reader, html_of=lambda rows: by_strength(rows, ablates), sentence=False, steer=name, **values
    )


def show_steering(reader: Reader, name: str) -> None:
    warn(steering.warnings, reader=reader)
    if claim := only_claim(reader, "steer", name):
        st.markdown(escaped(claims.in_brief(claim)))
    details = query("FROM steering_details WHERE steer = $steer", reader, steer=name)
    ablates = "ablate" in details["mode"]
    figure = ABLATION if ablates else CURVES
    left, right = st.columns(2, gap="medium")
    with left.container(gap="xsmall"):
        means = show_panel(figure, reader, steer=name)
        if claim:
            link_to_claim(claim)
    if means.is_empty():
        return
    with right.container(gap="xsmall"):
        show_texts(reader, name, means, ablates)
    show_table(means, figure.columns, figure.title, folded="Each direction's means")
    for source in details["judge_source"].drop_nulls():
        st.subheader("The judge", anchor=False)
        st.code(source)


row = title_row("Steering", _EXPLANATION)
warn(conflicts.of_dictionaries)
form = show_form(row, Steer, "Steer prompts of your own", "Steer", draw_form, values_of)
sql = f"""SELECT steer FROM (SELECT DISTINCT steer FROM steering_summary)
          LEFT JOIN (FROM claims WHERE source = 'steer' AND NOT live) ON name = steer {claims.BEST_FIRST}, steer"""
names = query(sql)["steer"].to_list()
show_result(
    row, Steer, form, "Steering", names, "steering_summary", show_steering, resets=["opener", "sample"]
)
