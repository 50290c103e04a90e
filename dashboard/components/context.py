"""Which store and run a page shows, and cached queries over them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
import streamlit as st

from dashboard.figures.marks import escaped, of_template
from store.disk.runs import Run, list_runs
from store.query.reader import Reader

_SECONDS_BETWEEN_LOOKS = 3


def store_root() -> Path:
    return Path(os.environ["TWINLENS_STORE"])


def current_run() -> Run:
    return Run(store_root(), st.session_state["run"])


def current_reader() -> Reader:
    return Reader(store_root(), st.session_state["run"])


def query(sql: str, reader: Reader | None = None, /, **parameters: Any) -> pl.DataFrame:
    """Rows of the chosen run, or of `reader`. Values are bound to the `$name` marks, never pasted in."""
    reader = reader or current_reader()
    return _cached_query(reader, reader.version(sql), sql, parameters)


@st.cache_data(max_entries=256, show_spinner=False, hash_funcs={Reader: repr})
def _cached_query(reader: Reader, version: object, sql: str, parameters: dict[str, Any]) -> pl.DataFrame:
    return reader.query(sql, parameters or None)


def choose_run() -> bool:
    """Draw the run selector, whose choice the URL holds. False if the store is empty."""
    runs = [run.name for run in list_runs(store_root())]
    if not runs:
        _say_what_to_do()
        return False
    with st.sidebar:
        st.selectbox("Run", runs, key="run", bind="query-params")
        st.caption(escaped(current_run().manifest().model_name))
        if current_run().unfinished():
            _watch_progress(current_reader().version())
    return True


def _say_what_to_do() -> None:
    st.title("No results yet")
    st.markdown(f"The store {escaped(str(store_root()))} holds no run. Run the built-in example:")
    st.code("twinlens run example", language="bash")
    st.markdown("Or browse its shipped results, with no model:")
    st.code("twinlens demo", language="bash")
    st.markdown("Or start a study of your own:")
    st.code("twinlens init my-study\ntwinlens run my-study/study.toml", language="bash")
    st.caption(
        "Give each command the same --store as this server. This page opens the run once it has begun."
    )
    _wait_for_a_run()


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def _wait_for_a_run() -> None:
    if list_runs(store_root()):
        st.rerun()


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def _watch_progress(shown_version: object) -> None:
    status = current_run().status()
    done = sum(stage.done >= stage.planned for stage in status)
    st.progress(done / len(status), f"{done} of {len(status)} stages done")
    if done < len(status):
        st.caption("This run is under way, or was stopped. `twinlens run` resumes it.")
    if current_reader().version() != shown_version and st.button("Show new results"):
        st.rerun()


def marked(
    tokens: Sequence[str | None], source: str, text_id: str, reader: Reader | None = None
) -> list[str]:
    """A stored prompt's tokens, with those of a chat template marked."""
    sql = (
        "SELECT unnest(template_positions) FROM template_tokens WHERE source = $source AND text_id = $text_id"
    )
    template = set(query(sql, reader, source=source, text_id=text_id).to_series())
    return [of_template(token or "", position in template) for position, token in enumerate(tokens)]
