"""Charts can be read on a dark page, and keep one font when they are saved."""

import re

import altair as alt
import numpy as np
import polars as pl
import pytest

from dashboard.experiments.featurelens.figures.dose import ALL_DOSE_CURVES, DOSE_CURVE
from dashboard.figures.images import image
from dashboard.figures.marks import visible

DARK_PAGE = "#0E1117"


def fonts_in_pdf(label):
    chart = alt.Chart(pl.DataFrame({"token": [label]})).mark_point().encode(y="token:N")
    return set(re.findall(rb"/BaseFont\s*/(?:[A-Z]{6}\+)?([\w-]+)", image(chart, "pdf", "A title", label)))


@pytest.mark.parametrize("token", [" cat", "cat\n", "\tcat"])
def test_a_mark_of_white_space_brings_no_other_font_into_a_saved_chart(token):
    assert visible(token) != token and fonts_in_pdf(visible(token)) == fonts_in_pdf("cat") != set()


def contrast(colour, opacity, background):
    """The contrast ratio of WCAG 2, which asks for 3 between a graphic and what lies behind it."""
    mark, page = (np.array(list(bytes.fromhex(each[1:]))) / 255 for each in (colour, background))

    def luminance(rgb):
        return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ [
            0.2126,
            0.7152,
            0.0722,
        ]

    darker, lighter = sorted(map(luminance, (opacity * mark + (1 - opacity) * page, page)))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("figure", [DOSE_CURVE, ALL_DOSE_CURVES])
@pytest.mark.parametrize("page", [DARK_PAGE, "#FFFFFF"])
def test_a_dose_curve_stands_out_from_the_page(figure, page):
    rows = pl.DataFrame(
        {"task": "0", "target": " t", "active": True, "dose": [0.0, 2.0], "effect": [-1.0, 1.0]}
    )
    [line] = (
        each["mark"] for each in figure.chart(rows).to_dict()["layer"] if each["mark"]["type"] == "line"
    )
    assert contrast(line["color"], line.get("opacity", 1), page) >= 3
