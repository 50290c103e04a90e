"""Rendering a chart as an SVG, PNG or PDF file, without a browser or a network."""

import json
import textwrap
from typing import Any

import altair as alt
import polars as pl
import vl_convert

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}
_WIDTH = 640
_IN_THE_FONT = {"␣": "·", "↵": "¶", "⇥": "»"}
"""The marks of white space in a PNG or a PDF. Its font lacks the usual ones, and a label with one would change font."""

alt.data_transformers.disable_max_rows()


def with_marks_in_the_font(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace the marks of white space in the rows of a chart that a user may save without `image`."""
    return rows.with_columns(pl.col(pl.String).str.replace_many(_IN_THE_FONT))


def image(chart: Any, kind: str, title: str | None = None, subtitle: str = "") -> bytes:
    spec = chart.to_dict()
    if title:
        spec["title"] = {
            "text": title,
            "subtitle": textwrap.wrap(subtitle, 110),
            "anchor": "start",
            "offset": 12,
        }
    if "mark" in spec or "layer" in spec:  # on a page, it takes the page's width
        spec.setdefault("width", _WIDTH)
    if kind == "svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    spec = json.loads(json.dumps(spec, ensure_ascii=False).translate(str.maketrans(_IN_THE_FONT)))
    if kind == "png":
        return vl_convert.vegalite_to_png(spec, scale=3, allowed_base_urls=[])
    return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
