"""The Overview page: a few sentences on what drives behaviour, the chart of all claims, and the readings beside it."""

from html import escape

import streamlit as st

from dashboard.components import address, controls
from dashboard.components.claims import claim_warnings, explain_grades, show_claims, show_headline_of_run
from dashboard.components.context import current_run, go_to, query
from dashboard.components.layout import title_row
from dashboard.components.markup import show_markup
from dashboard.components.notices import cached_finding, warn
from dashboard.components.widgets import conclude_figure, show_panel
from dashboard.figures.claims import ALL_CLAIMS
from dashboard.figures.figure import Figure, overview_figures
from dashboard.figures.forest import ALL_COLUMNS, FEW_COLUMNS, in_order_of_kinds
from dashboard.navigation import all_pages
from store.findings import conclusions
from store.findings.claim_kinds import Row, by_kind, kind_of
from store.findings.summary import checks
from store.findings.words import counted

_ALL_KINDS = "All kinds"
_MOST_OF_A_KIND = 10


def show_chart(rows: list[Row], is_narrow: bool) -> None:
    """Draw the claims of one kind, or the best of each of several kinds, with a line that counts the others."""
    groups = by_kind(rows)
    most = _MOST_OF_A_KIND if len(groups) > 1 else len(rows)
    links_to_rest = {
        kind.source: f'<a href="{escape(address.link("overview", kind=kind.label))}">'
        f"and {len(rest):,} more: {conclusions.tally(rest)}</a>"
        for kind, claims in groups
        if (rest := claims[most:])
    }
    best = in_order_of_kinds([row for _, claims in groups for row in claims[:most]])
    show_claims(
        best, columns=FEW_COLUMNS if is_narrow else ALL_COLUMNS, by_kinds=True, after_kinds=links_to_rest
    )
    conclude_figure(ALL_CLAIMS, None, {}, query(ALL_CLAIMS.sql))


def show_reading(figure: Figure) -> None:
    assert figure.overview is not None
    show_panel(figure)
    page = all_pages()[figure.overview.page]
    go_to(page.name, f"More on {page.title}", "arrow_forward", **figure.overview.values)


def show_other_warnings(rows: list[Row]) -> None:
    """Draw the warnings that stand neither above the page nor on a claim."""
    placed = {text for texts in claim_warnings(rows).values() for text in texts}
    texts = [text for check in checks() if not check.of_whole_run for text in cached_finding(check.warnings)]
    if notes := [
        f'<p class="note"><span class="warned">!</span> {escape(t)}</p>' for t in texts if t not in placed
    ]:
        summary = f'<span class="warned">!</span> {counted(len(notes), "warning")} on ungraded results'
        show_markup(f"<details><summary>{summary}</summary>{''.join(notes)}</details>", "warnings")


rows, waiting = query(ALL_CLAIMS.sql).to_dicts(), current_run().unfinished()
readings = [figure for figure in overview_figures(bool(rows)) if len(query(figure.sql))]
with title_row("Overview"):
    if rows:
        st.markdown(conclusions.overall(rows), width="stretch")
        kinds = [_ALL_KINDS, *(kind.label for kind, _ in by_kind(rows))]
        kind = controls.choose("Kind", kinds, "kind", label_visibility="collapsed", width=130)
        explain_grades()
warn(*(check.warnings for check in checks() if check.of_whole_run))
if waiting:
    st.info(
        f"Not run yet: {counted(len(waiting), 'stage')}, whose results are missing here. `twinlens run` goes on."
    )
elif not rows:
    st.info("This run has no claim, so nothing in it is graded as driving behaviour.")
if rows:
    show_headline_of_run()
left, right = st.columns([7, 3], gap="small") if rows and readings else (st.container(), st.container())
if rows:
    with left.container(gap="xsmall"):
        show_chart([row for row in rows if kind in (_ALL_KINDS, kind_of(row).label)], bool(readings))
with right.container(gap="xxsmall"):
    for figure in readings:
        show_reading(figure)
    show_other_warnings(rows)
