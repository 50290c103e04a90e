"""The Tests page, which shows a test's grade and its effect on each task, or a sweep, and has a form for a new one."""

import streamlit as st

from dashboard.components import address
from dashboard.components.claims import show_claims, show_graded, show_only_claim
from dashboard.components.context import query
from dashboard.components.layout import title_row
from dashboard.components.notices import warn
from dashboard.components.request_page import show_form, show_result
from dashboard.components.table import show_table
from dashboard.components.widgets import show_without_table
from dashboard.experiments.probes import section as probes
from dashboard.experiments.tests import slots
from dashboard.experiments.tests.figures import ALL_TESTS, SWEEP
from dashboard.experiments.tests.form import draw_form, values_of
from dashboard.figures.forest import in_order_of_kinds
from dashboard.figures.marks import escaped
from store.experiments.tests import sentences, sweep_words
from store.experiments.tests.request import Hypothesis
from store.findings import claims, conflicts
from store.query.reader import Reader

_EXPLANATION = "A test edits features, directions, heads, neurons or edges on your tasks, and is graded."


def show_sweep(reader: Reader, name: str) -> None:
    """Draw a sweep's chart, its graded members with links to their controls, and the table of all members."""
    rows = show_without_table(SWEEP, reader, test=name)
    sql = f"""FROM charted_claims WHERE source = 'sweep' AND name = $name
              AND job IS NOT DISTINCT FROM $job::VARCHAR {claims.BEST_FIRST}"""
    if len(graded := query(sql, reader, name=name, job=reader.job)):
        show_claims(in_order_of_kinds(graded.to_dicts()), "Graded members", by_kinds=True)
    if len(rows):
        columns = {key: heading for key, heading in SWEEP.headings(rows).items() if rows[key].count()}
        show_table(rows, columns, SWEEP.title, folded="All members")


def show_test(reader: Reader, name: str) -> None:
    for text in sentences.stands_alone(reader):
        st.caption(text)
    warn(claims.warnings, sentences.warnings, reader=reader)
    if name in query(sweep_words.NAMES, reader)["test"]:
        show_sweep(reader, name)
        return
    show_only_claim(reader, "test", name)
    for text in sentences.fit_sentences(reader, name):
        st.markdown(escaped(text))
    slots.BELOW_A_TEST(reader, name)


row = title_row("Tests", _EXPLANATION)
warn(conflicts.of_dictionaries)
form = show_form(row, Hypothesis, "Test on my tasks", "Test", draw_form, values_of)
is_live = form is not None or address.has("job")
if is_live or not probes.is_asked_for():
    sql = f"SELECT name FROM claims WHERE source IN ('test', 'sweep') AND NOT live {claims.BEST_FIRST}"
    names = dict.fromkeys([*query(sql)["name"], *query(sweep_words.NAMES)["test"]])
    show_result(row, Hypothesis, form, "Test", list(names), "test_grades", show_test)
    if not is_live and len(query("FROM claims WHERE source = 'test'")) > 1:
        show_graded(ALL_TESTS)
probes.show_fits()
