"""Words, SQL and charts that are shared by the figures of ungraded edits at one token."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.figures.palette import GREY, VERMILION, coloured, guide, row_axis
from store.findings.words import NOISE

EFFECT_TITLE = "Change in the target's log probability (nats a token)"
BY_TASK = "concept, length(task), task"
FEW_CONTROLS = "The tail is at least 1/(controls + 1): with a handful of controls it is no significance test."
CONTROL_COLUMNS = {"specificity": "× controls", "tail": "Tail", "n_controls": "Controls"}


def without_noise(view: str, effect: str = "effect") -> str:
    """Return SQL for a view in which effects within numerical noise have no `specificity` or `tail`, and are marked
    `is_noise`.
    """
    blanked = ", ".join(f"if(is_noise, NULL, {name}) AS {name}" for name in ("specificity", "tail"))
    marked = f"SELECT *, coalesce(specificity IS NOT NULL AND abs({effect}) <= {NOISE}, false) AS is_noise FROM {view}"
    return f"(SELECT * REPLACE ({blanked}) FROM ({marked}))"


def untested_note(count: int, why: str = "the feature does not fire") -> str:
    """Return a sentence, with a leading space, on how many more tasks were untested and why, or "" if
    there were none.
    """
    return f" Untested in {count} more: {why}." if count else ""


def untested_marks(rows: pl.DataFrame, field: str, y: alt.Y, at: float = 0) -> Any:
    """Return a chart layer that writes "untested" on each row whose `field` is null, so that it is not
    taken for a zero.
    """
    idle = alt.Chart(rows.filter(pl.col(field).is_null())).mark_text(align="left", dx=6, color=GREY)
    return idle.encode(x=alt.datum(at), y=y, text=alt.value("untested"))


def labelled_rows(rows: pl.DataFrame, field: str = "label") -> alt.Y:
    """Return a y axis with a line for each value of `field`. Its order holds even if each chart layer draws only some
    rows.
    """
    return row_axis(field).scale(domain=rows[field].unique(maintain_order=True).to_list())


def against_controls(rows: pl.DataFrame, field: str, title: str, edited: str = "Feature edit") -> Any:
    """Chart each row's `field` as a point, over a bar that spans the random controls' mean magnitude on either side
    of zero.
    """
    colours = {edited: VERMILION, "Random directions, ± mean magnitude": GREY}
    y = labelled_rows(rows)
    tested = alt.Chart(rows.drop_nulls(field)).encode(y=y, color=coloured("series", colours))
    edit, controls = (tested.transform_calculate(series=repr(name)) for name in colours)
    band = (
        controls.transform_filter("isValid(datum.control_abs)")
        .transform_calculate(low="-datum.control_abs")
        .mark_bar(height=9, opacity=0.55)
        .encode(x=alt.X("low:Q", title=title), x2="control_abs:Q")
    )
    point = edit.mark_point(size=80, filled=True, opacity=1).encode(
        x=alt.X(f"{field}:Q", title=title), tooltip=[alt.Tooltip(f"{field}:Q", title="nats", format=".4f")]
    )
    return (band + guide(x=0) + point + untested_marks(rows, field, y)).properties(height=alt.Step(24))


def times_controls(row: dict[str, Any]) -> str:
    """Return a clause such as ", 3.10 times its controls" for an edit's row, or "" if the edit has no controls."""
    if row.get("is_noise"):
        return ", which is numerical noise"
    return "" if row["specificity"] is None else f", {row['specificity']:.2f} times its controls"
