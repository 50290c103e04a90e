"""Read-only SQL over the views, with worked queries and a description of every column."""

from functools import partial

import polars as pl
import streamlit as st

from dashboard.components.context import current_reader, store_root
from dashboard.components.downloads import offer_rows
from dashboard.components.widgets import choose
from dashboard.components.worked_queries import WORKED_QUERIES
from dashboard.figures.marks import escaped
from store.errors import TwinLensError
from store.query.catalog import relations, summary
from store.query.formats import nested_as_json
from store.query.guard import IN_A_FILE, ON_SCREEN, Answer, guarded_query
from store.query.reader import Reader, columns_of


@st.cache_data(max_entries=16, show_spinner="Running the query", hash_funcs={Reader: repr})
def answer(reader: Reader, version: object, sql: str) -> Answer:
    return guarded_query(reader, sql, ON_SCREEN)


def all_rows(reader: Reader, sql: str) -> pl.DataFrame:
    """A file cannot say that it was cut, so one that would be is refused."""
    rows, cut = guarded_query(reader, sql, IN_A_FILE)
    if cut:
        raise TwinLensError(f"A download holds at most {IN_A_FILE.rows:,} rows. Use `twinlens.open`.")
    return rows


def take_worked_query() -> None:
    if question := st.session_state["question"]:
        st.session_state["q"] = WORKED_QUERIES[question].strip()


def show_answer(reader: Reader, sql: str) -> None:
    try:
        rows, cut = answer(reader, reader.version(sql), sql)
    except TwinLensError as error:
        st.error(escaped(str(error)))
        return
    if cut:
        st.warning(f"Only the first {len(rows):,} rows are shown. A download holds up to {IN_A_FILE.rows:,}.")
    else:
        st.markdown("1 row." if len(rows) == 1 else f"{len(rows):,} rows.")
    # Streamlit's own four decimals would show a small effect as 0.
    digits = dict.fromkeys(
        rows.select(pl.selectors.float()).columns, st.column_config.NumberColumn(format="%.6g")
    )
    st.dataframe(nested_as_json(rows), column_config=digits, hide_index=True, placeholder="–")
    with st.container(horizontal=True):
        offer_rows("query", partial(all_rows, reader, sql))


def show_schema(reader: Reader) -> None:
    st.subheader("Tables and views", anchor=False)
    names = sorted(relations(), key=lambda name: name != "effects")
    name = str(choose("Table or view", names, "view"))
    st.markdown(summary(name))
    with reader.connect([name]) as connection:
        columns = columns_of(connection, name)
    st.table(pl.DataFrame(columns, schema=["Column", "Type", "Meaning"], orient="row"), hide_index=True)


st.title("SQL")
left, right = st.columns([3, 1], vertical_alignment="bottom")
left.selectbox(
    "Start from a question", list(WORKED_QUERIES), None, key="question", on_change=take_worked_query
)
every_run = right.toggle("Over all runs", key="all_runs", bind="query-params")
reader = Reader(store_root()) if every_run else current_reader()
sql = st.text_area("Query", key="q", bind="query-params", height=140, placeholder="FROM causal_summary")
st.button("Run", type="primary")
st.caption(
    f"DuckDB SQL, read-only and inside the store. A query is stopped after {ON_SCREEN.seconds} seconds. A figure's "
    "SQL is written for one run."
)
if sql.strip():
    show_answer(reader, sql)
show_schema(current_reader())
