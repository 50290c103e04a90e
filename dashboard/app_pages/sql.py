"""The SQL page, which runs a read-only query over the store, offers example queries, and describes every column."""

import polars as pl
import streamlit as st

from dashboard.components import address, controls
from dashboard.components.context import current_reader, store_root
from dashboard.components.controls import choose
from dashboard.components.downloads import offer_rows
from dashboard.components.table import show_table
from dashboard.components.worked_queries import worked_queries
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.findings.words import counted
from store.query.catalog import relations, summary
from store.query.formats import nested_as_json
from store.query.guard import IN_A_FILE, ON_SCREEN, Answer, guarded_query
from store.query.reader import Reader, columns_of

_OF_ONE_QUERY = ("whole", "rows_sort")
_COLUMN_MEANINGS = {"name": "Column", "type": "Type", "description": "Meaning"}


@st.cache_resource(max_entries=16, show_spinner="Running the query", hash_funcs={Reader: repr})
def first_rows(reader: Reader, version: object, sql: str) -> Answer:
    return guarded_query(reader, sql, ON_SCREEN)


@st.cache_resource(max_entries=1, show_spinner="Fetching every row", hash_funcs={Reader: repr})
def all_rows(reader: Reader, version: object, sql: str) -> Answer:
    """Return a query's whole result for a download. A result over the limit is refused, since a file cannot say that
    it was cut.
    """
    if (answer := guarded_query(reader, sql, IN_A_FILE)).cut:
        raise TwinLensError(
            f"The query has more than {IN_A_FILE.rows:,} rows, which is all that a download holds. Filter it, or use "
            "`twinlens.open`."
        )
    return answer


def start_from(question: str | None) -> address.Changes:
    """Return the changes to the URL that put an example query into the box."""
    return {"q": worked_queries()[question].strip(), **dict.fromkeys(_OF_ONE_QUERY)} if question else {}


def show_answer(reader: Reader, sql: str) -> None:
    """Run a query and draw its rows. The download holds those same rows, since a query that samples gives others each
    time.
    """
    rows, cut = first_rows(reader, reader.version(sql), sql)
    if cut and controls.toggle("Fetch every row, to download", "whole"):
        rows, cut = all_rows(reader, reader.version(sql), sql)
    shown = nested_as_json(rows.head(ON_SCREEN.rows))
    if len(shown) < len(rows) or cut:
        st.warning(f"Only the first {len(shown):,} rows{'' if cut else f' of {len(rows):,}'} are shown.")
    else:
        st.markdown(f"{counted(len(rows), 'row')}.")
    numbers = shown.with_columns(pl.selectors.decimal().cast(pl.String))
    columns = {name: name for name in shown.columns}
    show_table(
        numbers,
        columns,
        "rows",
        pages_of=2,
        marked=False,
        sorts=len(shown) == len(rows) and not cut,
        digits=6,
    )
    if not cut:
        with st.container(horizontal=True):
            offer_rows(f"{reader.run or 'all-runs'}-query", lambda: rows)


def show_schema(reader: Reader) -> None:
    st.subheader("Tables and views", anchor=False)
    names = sorted(relations(), key=lambda name: name != "claims")
    name = str(choose("Table or view", names, "view"))
    st.markdown(summary(name))
    with reader.connect([name]) as connection:
        columns = columns_of(connection, name)
    frame = pl.DataFrame(columns, schema=list(_COLUMN_MEANINGS), orient="row")
    show_table(frame, _COLUMN_MEANINGS, "columns", pages_of=5, sorts=False)


st.title("SQL")
left, right = st.columns([3, 1], vertical_alignment="bottom")
with right:
    every_run = controls.toggle("Over all runs", "all_runs")
sql = controls.text("Query", "q", area=True, resets=_OF_ONE_QUERY, height=140, placeholder="FROM claims")
questions = list(worked_queries())
question = next((name for name, example in worked_queries().items() if example.strip() == sql), None)
index = questions.index(question) if question else None
left.selectbox("Start from a question", questions, index, **controls.tied("question", question, start_from))
controls.button("Run", type="primary")
st.caption(
    f"DuckDB SQL, read-only and inside the store. A query is stopped after {ON_SCREEN.seconds} seconds. A figure's "
    "SQL is written for one run."
)
if sql.strip():
    try:
        show_answer(Reader(store_root()) if every_run else current_reader(), sql)
    except TwinLensError as error:
        st.error(escaped(str(error)))
show_schema(current_reader())
