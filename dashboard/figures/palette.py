"""The colours and axes that all charts share. The palette is Okabe and Ito's, which colour-blind readers
can tell apart.
"""

from collections.abc import Mapping
from typing import Final

import altair as alt

BLUE, ORANGE, GREEN, VERMILION, SKY, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7"
GREY = "#8C8C8C"
"""The colour of random controls, baselines and guide lines. It shows on both a light and a dark page."""
INK = "currentColor"
"""The colour of the page's text, for a mark that must not be taken for a grade. In a file it is black."""
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION)
GRADE_COLOURS = {
    "robust": BLUE,
    "small": SKY,
    "inconsistent": PURPLE,
    "anecdotal": "#A6761D",
    "damaging": VERMILION,
    "chance": "#777777",
    "untested": "#BBBBBB",
}
SEQUENTIAL: Final = "blues"
DIVERGING: Final = "blueorange"

_LEGEND_CHARACTERS = 85
"""A legend with more characters than this does not fit on one line beside long row labels, and gets two columns."""


def coloured(field: str, colours: Mapping[str, str], columns: int = 0) -> alt.Color:
    """Return a colour encoding that gives each value of a field a fixed colour, with the legend above the chart.

    A narrow chart gives the number of the legend's `columns`.
    """
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    if sum(len(name) + 5 for name in colours) > _LEGEND_CHARACTERS:
        columns = 2
    legend = alt.Legend(orient="top", title=None, labelLimit=0, columns=columns, symbolOpacity=1)
    return alt.Color(f"{field}:N", scale=scale, legend=legend)


def guide(x: float | None = None, y: float | None = None) -> alt.Chart:
    """Return a dashed line at the x or y value that means "no difference", to layer on a chart."""
    rule = alt.Chart(alt.InlineData(values=[{}])).mark_rule(color=GREY, strokeDash=[4, 4])
    return rule.encode(x=alt.datum(x)) if y is None else rule.encode(y=alt.datum(y))


def row_axis(field: str, title: str | None = None) -> alt.Y:
    """Return a y axis that lists a field's values in the order of the data, with labels that are never
    cut or dropped.
    """
    return alt.Y(
        f"{field}:N",
        sort=None,
        title=title,
        axis=alt.Axis(labelLimit=0, labelOverlap=False, labelFlush=False),
    )
