"""The page of one claim, to which every link to a claim leads: its result, how to ask it again, and its method."""

from dataclasses import replace

import streamlit as st

from dashboard.components import address
from dashboard.components.claims import claim_warnings, explain_grades, show_claim
from dashboard.components.context import current_reader, current_run, go_to, query, store_root
from dashboard.components.layout import choose_section, title_row
from dashboard.components.notices import warn
from dashboard.components.repeating import form_request, python_of, repeat_of
from dashboard.figures.marks import escaped
from dashboard.navigation import all_pages
from dashboard.slots import Section
from store.errors import TwinLensError
from store.findings import claims
from store.findings.claim_kinds import Row, kind_of
from store.findings.methods import methods_paragraph
from store.findings.summary import checks
from store.query.reader import Reader


def chosen_claim() -> Row | None:
    """Return the claim whose id is in the URL or, without an id, the run's best graded."""
    given = address.get("id")
    sql = f"FROM described_claims WHERE claim = coalesce($claim, claim) {claims.BEST_FIRST} LIMIT 1"
    return next(iter(query(sql, claim=given).to_dicts()), None)


def link_to_form(claim: Row) -> str | None:
    """Draw the link to the form that is filled with a claim or, if no form can ask it, return the reason."""
    try:
        form_request(repeat := repeat_of(claim))
    except TwinLensError as error:
        return str(error)
    view = {"view": repeat.view} if repeat.view else {}
    go_to(repeat.kind.page, "Change it and ask again", "edit", like=claim["claim"], **view)
    return None


def show_links(claim: Row) -> None:
    page, values = kind_of(claim).page_and_values(current_reader(), claim)
    if page:
        go_to(page, f"On {all_pages()[page].title}", "arrow_forward", **values)
    if claim["feature"] is not None:
        go_to("features", "Its feature", "arrow_forward", layer=claim["layer"], feature=claim["feature"])


def show_result(claim: Row) -> None:
    reader = replace(current_reader(), job=claim["job"])
    warn(*(check.warnings for check in checks() if check.of_whole_run))
    for text in claim_warnings([claim], reader).get(claim["claim"], ()):
        st.warning(escaped(text))
    show_claim(reader, claim)


def show_python(claim: Row) -> None:
    try:
        program = python_of(repeat_of(claim))
        purpose = (
            "This asks it again, on the same tasks. Its p is then not corrected for the others of its family."
        )
    except TwinLensError:
        run = current_run()
        sql = f"FROM claim_effects WHERE run = '{run.name}' AND claim = '{claim['claim']}'"
        program = f"import twinlens\n\nrows = twinlens.open({str(run.root)!r}).sql({sql!r})"
        purpose = (
            "Only its study makes this claim, so `twinlens run` repeats it. This reads all that it rests on."
        )
    st.markdown(purpose)
    st.code(program, language="python", wrap_lines=True)


def show_methods(claim: Row) -> None:
    st.markdown("A paragraph for a methods section, made from what the run recorded.")
    st.code(methods_paragraph(current_reader(), claim), language=None, wrap_lines=True)


def show_page(claim: Row) -> None:
    with title_row(escaped(claims.title(claim))):
        explain_grades()
    sections = (
        Section("Result", lambda: show_result(claim)),
        Section("Python", lambda: show_python(claim)),
        Section("Methods", lambda: show_methods(claim)),
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        section = choose_section(sections)
        why_no_form = link_to_form(claim)
        show_links(claim)
    if why_no_form:
        st.caption(escaped(f"No form can ask this claim again. {why_no_form}"))
    section.draw()


if claim := chosen_claim():
    show_page(claim)
else:
    st.title("No such claim")
    st.warning(f"This run has no claim{' with the id in the address' if address.has('id') else ''}.")
    others = query(
        "SELECT run FROM claims WHERE claim = $claim ORDER BY run",
        Reader(store_root()),
        claim=address.get("id"),
    )
    for name in others["run"]:
        go_to("claim", escaped(f"See it in the run {name}"), "arrow_forward", run=name, id=address.get("id"))
    go_to("overview", "All claims", "arrow_back")
