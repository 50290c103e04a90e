"""Rows as the bytes of a file: exact for a program, or guarded for a spreadsheet."""

import io
from typing import Any

import polars as pl

# A spreadsheet leaves alone only what begins with a letter and is neither a truth value nor a date.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_REINTERPRETED = rf"(?i)^(\P{{L}}|(true|false)\s*$|{_MONTH}[\s./-]*\d[\d\s,.:/-]*$)"


def as_csv(rows: pl.DataFrame) -> bytes:
    """A null is an empty cell, an empty text is `""`, and a list or struct is JSON."""
    return nested_as_json(rows).write_csv().encode()


def as_spreadsheet_csv(rows: pl.DataFrame) -> bytes:
    """As `as_csv`, with an apostrophe before each text that a spreadsheet would run, trim or convert.

    A text that begins with an apostrophe gains one too, so dropping the first restores every value.
    """
    guarded = pl.DataFrame(
        [_apostrophised(column) if column.dtype == pl.String else column for column in rows]
    )
    guarded.columns = _apostrophised(pl.Series(rows.columns, dtype=pl.String)).to_list()
    # Excel needs the mark to read UTF-8, and some locales split an unquoted cell at a semicolon.
    return nested_as_json(guarded).write_csv(include_bom=True, quote_style="non_numeric").encode()


def as_json(rows: pl.DataFrame) -> bytes:
    """One array of row objects. JSON has no infinity or NaN, so those are null."""
    return _without_decimals(rows).write_json().encode() + b"\n"


def as_parquet(rows: pl.DataFrame) -> bytes:
    rows.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def nested_as_json(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([_as_json_text(column) if column.dtype.is_nested() else column for column in rows])


def _as_json_text(column: pl.Series) -> pl.Series:
    encoded = pl.struct("v").struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    values = _without_decimals(column.to_frame("v"))
    return values.select(pl.when(pl.col("v").is_not_null()).then(encoded)).to_series().alias(column.name)


def _apostrophised(texts: pl.Series) -> pl.Series:
    return texts.str.replace(_REINTERPRETED, "'${0}")


def _without_decimals(rows: pl.DataFrame) -> pl.DataFrame:
    """Polars would write a decimal, which is what DuckDB makes of 0.5 or of a sum of integers, as a JSON string."""
    return pl.DataFrame([column.cast(_numeric(column.dtype)) for column in rows])


def _numeric(kind: Any) -> Any:
    if isinstance(kind, pl.Decimal):
        return pl.Float64 if kind.scale else pl.Int128
    if isinstance(kind, pl.List | pl.Array):
        return pl.List(_numeric(kind.inner))
    if isinstance(kind, pl.Struct):
        return pl.Struct({field.name: _numeric(field.dtype) for field in kind.fields})
    return kind
