"""The sidebar's selector of runs with the chosen run's progress, and the instructions that an empty store shows."""

from functools import lru_cache

import streamlit as st

from dashboard.components import address, controls, live
from dashboard.components.context import current_reader, current_run, store_root, use_run
from dashboard.components.watch import look_again
from dashboard.figures.marks import escaped
from store.disk.runs import Run, list_runs

_OF_ONE_RUN = ("id", "like", "stored", "file", "layer", "feature", "features")


def choose_run() -> bool:
    """Draw the selector of runs, and return whether there is a run to show. A URL that names no run is given the one
    shown.
    """
    stored_runs = list_runs(store_root())
    if not (runs := [run.name for run in stored_runs]):
        _say_what_to_do()
        return False
    if address.get("run") is None:
        # A model that was only loaded in Python has a run too, with no stage's results.
        address.fill_at_once(
            "run", next((run.name for run in stored_runs if run.ledger_file.exists()), runs[0])
        )
    name = address.get("run")
    tie = controls.tied_to_key(
        "run", name if name in runs else None, str, (*_OF_ONE_RUN, *live.job_keys()), runs
    )
    st.sidebar.selectbox("Run", runs, runs.index(name) if name in runs else None, **tie)
    if name not in runs:
        st.title("No such run")
        st.warning(
            escaped(
                f"The address names the run “{name:.80}”, which this store lacks. Choose one in the sidebar."
            )
        )
        return False
    use_run(name)
    with st.sidebar:
        st.caption(escaped(current_run().manifest().model_name))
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


@st.fragment
def _wait_for_a_run() -> None:
    if list_runs(store_root()):
        st.rerun()
    look_again("store")


@st.fragment
def _watch_progress(shown_version: object) -> None:
    """Draw the run's progress, and offer a reload when it has new rows. A finished run is watched too, since it can
    be run again.
    """
    look_again("run")
    if not (run := current_run()).exists():
        st.caption("This run has been removed from the store.")
        return
    version = current_reader().version()
    done, planned = _stages_done(run, version)
    if done < planned:
        st.progress(done / planned, f"{done} of {planned} stages done")
        st.caption("This run is under way, or was stopped. `twinlens run` resumes it.")
    if version != shown_version and st.button("Show new results"):
        st.rerun()


@lru_cache(maxsize=16)
def _stages_done(run: Run, version: object) -> tuple[int, int]:
    """Return how many of a run's stages are done, and how many it has. A long ledger is read only once for each
    `version`.
    """
    status = run.status()
    return sum(stage.done >= stage.planned for stage in status), len(status)
