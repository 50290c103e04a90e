"""Writing a run as one HTML file that works offline: the Overview, and then all details, folded by section."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import polars as pl

from dashboard.figures import forest
from dashboard.figures.claims import ALL_CLAIMS, BY_TASK
from dashboard.figures.display import Display, JobFigures, displays
from dashboard.figures.figure import (
    Figure,
    declared_with_figures,
    number_style,
    overview_figures,
    with_visible_spaces,
    without_closed_intervals,
)
from dashboard.figures.images import image
from store.disk.job_records import ended_jobs
from store.disk.provenance import provenance
from store.disk.runs import Run
from store.findings import claims, conclusions
from store.findings.claim_kinds import kind_of
from store.findings.methods import methods_paragraph
from store.findings.summary import checks, findings_by_topic, warnings, warnings_by_claim
from store.jobs.job import AnswerDependencies, Job
from store.jobs.request import field_in_words
from store.jobs.task_request import TaskRequest
from store.query.reader import Reader

MOST_ROWS, MOST_JOBS = 100, 20
Drawing = tuple[Reader, Figure, dict[str, Any]]
"""One figure to draw in the report, with the reader and the parameters for its query."""

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>
body { font: 16px/1.5 sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222; background: #fff }
img { max-width: 100% } .caveat { color: #555; font-size: 0.9rem }
.warning { background: #fdf3dc; padding: 0.5rem 1rem }
.rows { overflow-x: auto } table { border-collapse: collapse; font-size: 0.85rem }
th, td { border-bottom: 1px solid #ddd; padding: 0.2rem 0.6rem; text-align: left; white-space: pre-wrap }
.scrolls { overflow-x: auto } a { color: #0072B2; text-decoration: none } nav ul { columns: 3 }
summary { cursor: pointer } summary h2 { display: inline; font-size: 1.15rem }
body > details { border-top: 1px solid #ddd; padding: 0.4rem 0 } :target { background: #fdf3dc }
.readings { display: flex; flex-wrap: wrap; gap: 2rem } .readings > div { flex: 1 1 24rem }
body table.forest tr td:is(.subject, .edit) { white-space: pre-wrap; overflow-wrap: anywhere }
</style>"""


def is_report(file: Path) -> bool:
    """Tell whether a file is an earlier TwinLens report, which may be overwritten."""
    with file.open("rb") as opened:
        return b"</style>\n<title>TwinLens: " in opened.read(4096)


def report(run: Run) -> str:
    """Return the HTML of a run's report."""
    reader, manifest = Reader(run.root, run.name), run.manifest()
    sections = {heading: parts for heading, parts in _sections(run, reader).items() if parts}
    contents = (
        f'<li><a href="#section-{n}">{escape(heading)}</a></li>' for n, heading in enumerate(sections)
    )
    folded = (
        f'<details><summary>{_tag("h2", heading)}</summary><div id="section-{n}"></div>{"".join(parts)}</details>'
        for n, (heading, parts) in enumerate(sections.items())
    )
    parts = [
        _HEAD,
        _tag("title", f"TwinLens: {run.name}"),
        f"<style>{forest.STYLE.read_text(encoding='utf-8')}</style>",
        _tag("h1", f"{run.name}: {manifest.model_name}"),
        *_overview(run, reader),
        f"<nav>{_tag('h2', 'Contents')}<ul>{''.join(contents)}</ul></nav>",
        *folded,
        "</html>\n",
    ]
    return "\n".join(parts)


def _overview(run: Run, reader: Reader) -> Iterator[str]:
    """Yield the HTML of what the Overview page shows. A claim links to its sentences further down."""
    rows, manifest = reader.records(ALL_CLAIMS.sql), run.manifest()
    cautions = [text for check in checks() if check.of_whole_run for text in check.warnings(reader)]
    if run.unfinished():
        cautions.append(f"This run is {run.state()}.")
    if manifest.as_published:
        cautions.append(f"As published, not recomputed: {', '.join(manifest.as_published)}.")
    yield from (_tag("p", text, "warning") for text in cautions)
    if rows:
        headline = conclusions.headline(conclusions.with_context(reader, rows))
        yield from (_tag("p", text) for text in (*headline, conclusions.overall(rows)))
        links = {"title": lambda row: f"#claim-{row['claim']}"}
        about_claims = warnings_by_claim(rows, lambda check: check.warnings(reader))
        yield forest.forest(forest.in_order_of_kinds(rows), links, about_claims, by_kinds=True)
        yield _tag("p", ALL_CLAIMS.caveat, "caveat")
    else:
        yield _tag("p", "This run has no claim, so nothing in it is graded as driving behaviour.")
    readings = ("".join(_figure(reader, figure, {})) for figure in overview_figures(bool(rows)))
    yield f'<div class="readings">{"".join(f"<div>{each}</div>" for each in readings if each)}</div>'


def _sections(run: Run, reader: Reader) -> dict[str, list[str]]:
    """Return the HTML of each folded section by its heading. Figures join the findings that have the same heading."""
    graded, cautions = claims.details(reader), warnings(reader)
    sections = defaultdict(
        list, {f"All warnings ({len(cautions)})": [_tag("p", text, "warning") for text in cautions]}
    )
    anchors = {claims.titled(row): f' id="claim-{escape(row["claim"])}"' for row in graded}
    for topic, texts in findings_by_topic(reader).items():
        sections[topic] += [f"<p{anchors.get(text, '')}>{escape(text)}</p>" for text in texts]
    for row in graded:
        if (kind := kind_of(row)).is_whole_result:
            drawn = _figure(replace(reader, job=row["job"]), BY_TASK, {"claim": row["claim"]})
            sections[kind.plural] += [_folded(claims.heading(row), drawn)]
    for heading, figures in _placed_figures(reader).items():
        section, _, name = heading.partition(": ")
        if drawn_parts := [part for drawing in figures for part in _figure(*drawing)]:
            sections[section] += [_folded(name, drawn_parts)] if name else drawn_parts
    sections["Live results"] = list(_live_results(run, reader))
    sections["Methods"] = [
        _folded(claims.heading(row), [_tag("p", methods_paragraph(reader, row))]) for row in graded
    ]
    left_out = [_tag("p", f"Left out: {line}") for line in run.manifest().left_out]
    sections["Provenance"] = [_table(["Name", "Value"], provenance(run).items()), *left_out]
    return sections


def _live_results(run: Run, reader: Reader) -> Iterator[str]:
    """Yield the inputs and figures of finished live jobs: all that brought tasks, and the newest on one prompt.

    A job whose only result is a claim has nothing here, since the claim stands among the study's own.
    """
    current = AnswerDependencies(run)
    with_display: dict[type, Display[Any]] = {each.request: each for each in displays()}
    others: dict[type, JobFigures[Any]] = {each.request: each for each in declared_with_figures(JobFigures)}
    jobs = sorted(
        (job for job in ended_jobs(run, Job) if job.state == "done"), key=lambda job: -job.submitted
    )
    on_one_prompt = [job for job in jobs if type(job.request) in with_display | others]

    def folded(job: Job, heading: str, parts: Iterable[str]) -> str:
        inputs = "; ".join(f"{field_in_words(name)} {value}" for name, value in job.request.inputs.items())
        return _folded(
            heading + (" (outdated)" if current.why_stale(job) else ""), [_tag("p", inputs), *parts]
        )

    for job in (job for job in jobs if isinstance(job.request, TaskRequest)):
        for heading, figures in _placed_figures(replace(reader, job=job.id)).items():
            if parts := [part for drawing in figures for part in _figure(*drawing)]:
                yield folded(job, f"{heading} (live)", parts)
    for job in on_one_prompt[:MOST_JOBS]:
        request, of_job = job.request, replace(reader, job=job.id)
        if display := with_display.get(type(request)):
            untested, drawings = display.untested(of_job), display.drawings(request)
        else:
            untested, drawings = [], others[type(request)].drawings(of_job, request)
        figures_or_why = (
            [_tag("p", " ".join(untested))]
            if untested
            else [part for drawing in drawings for part in _figure(of_job, *drawing)]
        )
        heading = ": ".join(filter(None, [request.title.capitalize(), request.acts_on[:80]]))
        yield folded(job, heading, figures_or_why)
    if len(on_one_prompt) > MOST_JOBS:
        yield _tag("p", f"Of {len(on_one_prompt):,} jobs on one prompt, these are the newest {MOST_JOBS}.")


def _folded(summary: str, parts: Iterable[str]) -> str:
    return f"<details>{_tag('summary', summary)}{''.join(parts)}</details>"


def _placed_figures(reader: Reader) -> dict[str, list[Drawing]]:
    """Return the figures that have a place in the report, by section heading.

    A reader of one live job gets only the figures that are repeated for each named result (see `InReport.each`).
    """
    placed = [(figure.report, figure) for figure in declared_with_figures(Figure) if figure.report]
    sections = defaultdict(list)
    for place, figure in sorted(placed, key=lambda pair: pair[0].order):
        if reader.job and (place.lists_live_results or not place.each):
            continue
        for row in reader.records(place.each) if place.each else [{}]:
            heading = ": ".join([place.section, *list(row.values())[:1]])
            sections[heading].append((reader, figure, {**place.parameters, **row}))
    return sections


def _figure(reader: Reader, figure: Figure, parameters: dict[str, Any]) -> Iterator[str]:
    rows = without_closed_intervals(with_visible_spaces(reader.query(figure.sql, parameters or None)))
    if rows.is_empty():
        return
    yield _tag("h3", figure.title) + _tag("p", figure.says(rows))
    if chart := figure.chart(rows) if figure.chart else None:
        encoded = b64encode(image(chart, "svg")).decode()
        yield f'<img alt="{escape(figure.title)}" src="data:image/svg+xml;base64,{encoded}">'
    yield _tag("p", figure.caveat, "caveat")
    headings = figure.headings(rows)
    cells = zip(*(_cells(rows[name].head(MOST_ROWS)) for name in headings), strict=True)
    label = "Table" if len(rows) <= MOST_ROWS else f"Table: the first {MOST_ROWS} of {len(rows):,} rows"
    yield _folded(label, [_table(list(headings.values()), cells)])


def _cells(column: pl.Series) -> list[str]:
    style = number_style(column) if column.dtype.is_float() else "%s"
    return ["–" if value is None else style % (value,) for value in column.to_list()]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(_tag("th", text) for text in headings)]
    lines += ["".join(_tag("td", text) for text in row) for row in rows]
    return '<div class="rows"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(text)}</{name}>"
