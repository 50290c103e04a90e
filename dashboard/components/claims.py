"""Drawing claims on a page: a forest plot of many, or one claim with its numbers, its sentences and its chart."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import streamlit as st

from dashboard.components import address
from dashboard.components.context import go_to, query
from dashboard.components.markup import show_markup
from dashboard.components.notices import cached_finding
from dashboard.components.table import feature_link, one_page, show_table
from dashboard.components.widgets import conclude_figure, introduce_figure, show_panel
from dashboard.figures.claims import ALL_CLAIMS, BY_TASK, MOST_TASKS_DRAWN
from dashboard.figures.figure import Figure
from dashboard.figures.forest import ALL_COLUMNS, forest
from dashboard.figures.marks import escaped, shortened
from dashboard.figures.palette import GRADE_COLOURS
from store.findings import claims as words
from store.findings import conclusions, examples
from store.findings.claim_kinds import Row
from store.findings.summary import warnings_by_claim
from store.grading.rules import FEWEST_TASKS
from store.query.reader import Reader

_LONGEST_TOOLTIP = 300


def claim_link(row: Row) -> str:
    return address.link("claim", id=row["claim"])


def claim_warnings(rows: Sequence[Row], reader: Reader | None = None) -> dict[str, list[str]]:
    """Return the warnings about each of these claims that has any, by its id."""
    return warnings_by_claim(rows, lambda check: cached_finding(check.warnings, reader))


def show_headline(rows: Sequence[Row]) -> None:
    """Draw what some claims show and do not show."""
    show_markup("".join(map(_lead, conclusions.headline(rows))), "headline")


def show_headline_of_run() -> None:
    """Draw what all of the run's claims show and do not show, with a task of the best if the model uses its subject."""
    texts, example = cached_finding(_headline_and_example)
    main, further = conclusions.main_and_further(texts)
    lines = list(map(_lead, main))
    if further:
        summary = "<summary>What the other claims show, and do not</summary>"
        lines.append(f"<details>{summary}{''.join(map(_lead, further))}</details>")
    if example:
        lines.insert(1, f'<p class="lead example">{escape(example)}</p>')
    show_markup("".join(lines), "headline")


def _lead(text: str) -> str:
    opening, rest = conclusions.split_opening(text)
    return f'<p class="lead"><b>{escape(opening)}</b>{escape(rest)}</p>'


def _headline_and_example(reader: Reader) -> tuple[list[str], str | None]:
    rows = conclusions.with_context(reader, query(ALL_CLAIMS.sql, reader).to_dicts())
    is_used = rows[0]["grade"] == "robust" and rows[0]["verdict"] == "supports" and not rows[0]["stale"]
    return conclusions.headline(rows), examples.example(reader, rows[0]) if is_used else None


def show_claims(
    rows: Sequence[Row],
    name: str = "claims",
    columns: Sequence[str] = ALL_COLUMNS,
    pages_of: int = 10,
    **looks: Any,
) -> None:
    """Draw rows of `charted_claims` as a forest plot, in the order given, each with its warnings and a link to its
    page. A page holds `pages_of` times the usual number of a table's rows. `looks` are further arguments of `forest`.
    """
    page = one_page(name, len(rows), pages_of)
    shown = rows[page.rows]
    links = {"title": claim_link, "subject": lambda row: feature_link(row) or claim_link(row)}
    tasks = query(examples.SHORTEST_TASKS, claims=[row["claim"] for row in shown]).to_dicts()
    in_words = {task["claim"]: shortened(examples.task_in_words(task), _LONGEST_TOOLTIP) for task in tasks}
    plot = forest(shown, links, claim_warnings(shown), columns, examples=in_words, **looks)
    show_markup(plot + page.buttons, page.key)


def show_graded(
    figure: Figure, /, more: Mapping[str, str] | None = None, beside: Sequence[Row] = (), **parameters: Any
) -> None:
    """Draw a figure whose rows are claims, with a forest plot in the place of its chart and its table.

    `more` and `beside` are arguments of `forest`.
    """
    if len(rows := introduce_figure(figure, None, parameters)):
        claims = rows.to_dicts()
        edits_differ = len({words.cells(claim)["edit"] for claim in claims}) > 1
        columns = [column for column in ALL_COLUMNS if column != "edit" or edits_differ]
        show_claims(claims, figure.title, columns, more=more, by_kinds=True, beside=beside)
        conclude_figure(figure, None, parameters, rows)


def only_claim(reader: Reader, source: str, name: str) -> Row | None:
    """Return the claim with this source and name, if it is graded. `reader` is of the run or of one live job."""
    sql = """FROM described_claims WHERE source = $source AND name = $name AND job IS NOT DISTINCT FROM $job::VARCHAR"""
    return next(iter(query(sql, reader, source=source, name=name, job=reader.job).to_dicts()), None)


def link_to_claim(claim: Row) -> None:
    go_to("claim", "This claim's page, to repeat or cite it", "arrow_forward", id=claim["claim"])


def show_only_claim(reader: Reader, source: str, name: str) -> None:
    """Draw the claim that `only_claim` finds, and a link to its page."""
    if claim := only_claim(reader, source, name):
        show_claim(reader, claim)
        link_to_claim(claim)


def show_claim(reader: Reader, claim: Row) -> None:
    """Draw one claim's main numbers, its sentences, and its effect on each task."""
    sql = "SELECT control_low, control_high FROM charted_claims WHERE claim = $claim"
    controls = query(sql, reader, claim=claim["claim"]).row(0, named=True)
    facts = "".join(
        f'<div><div class="faint">{heading}</div><b>{escape(text)}</b></div>'
        for heading, text in words.facts(claim | controls).items()
    )
    edge = f"border-color:{GRADE_COLOURS[claim['grade']]}"
    show_markup(f'<div class="facts" style="{edge}">{facts}</div>', "facts")
    st.markdown(escaped(words.beside_facts(claim)))
    rows = show_panel(BY_TASK, reader, sentence=False, claim=claim["claim"])
    spread = (
        f"The chart has an even spread of {MOST_TASKS_DRAWN} tasks." if len(rows) > MOST_TASKS_DRAWN else ""
    )
    if remarks := f"{words.remarks(claim)} {spread}".strip():
        st.markdown(escaped(remarks))
    if len(rows):
        columns = {name: heading for name, heading in BY_TASK.headings(rows).items() if rows[name].count()}
        show_table(rows, columns, BY_TASK.title, folded="Each task")


def explain_grades() -> None:
    """Draw the pop-up that says what each grade means."""
    with st.popover("What the grades mean", icon=":material/help:", type="tertiary"):
        st.markdown("\n".join(f"- **{grade}.** {meaning}" for grade, meaning in words.GRADES.items()))
        st.markdown(
            "An `anecdotal`, `small` or `robust` claim also has a verdict, which is its direction: *supports* or "
            f"*opposes*. No interval is given on fewer than {FEWEST_TASKS} tasks, prompts or items."
        )
