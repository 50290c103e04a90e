"""The forest plot of claims: a line for each, with its effect and interval over the range of its controls.

It is an HTML table, so that its names are links and its numbers are text. `forest.css` has its style.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from math import copysign, floor, log10, sqrt
from pathlib import Path
from string import ascii_lowercase

from dashboard.figures.palette import GRADE_COLOURS
from store.findings import claims as words
from store.findings.claim_kinds import ClaimKind, Row, by_kind, kind_of
from store.findings.metrics import unit_name

STYLE = Path(__file__).with_name("forest.css")
HOW_TO_READ = (
    "A point is a claim's mean effect, with its 95% interval, in the colour of its grade. The grey bar covers the "
    "middle 95% of its controls. The axis is a square root, so that small effects show."
)
ALL_COLUMNS = ("title", "subject", "edit", "plot", "effect", "interval", "grade", "tasks")
FEW_COLUMNS = ("title", "subject", "plot", "effect", "n_active", "grade")

_HEADINGS = words.COLUMNS | {"tasks": "Active", "n_active": "Tasks"}
_ENDS = ("mean_effect", "ci_low", "ci_high", "control_low", "control_high")
_KEY = (
    '<p class="key"><span class="marks"><span class="span"></span><span class="point"></span></span>'
    "Mean change in score, with 95% interval (square-root axis)"
    '<span class="marks"><span class="controls"></span></span>Random edits of the same size</p>'
)
_NAMES_OF_COLUMNS = '<tr class="names"><th>Behaviour</th><th>What is edited</th></tr>'
_LONG_NAME, _NAMES_END = 18, 7
_MARGIN, _TICKS_APART = 5, 15
"""The space at each end of the axis, and the least between two of its labels, in percent of its width."""

Links = Mapping[str, Callable[[Row], str | None]]
"""For some columns, a function that gives a claim's URL there."""


@dataclass(frozen=True)
class _Axis:
    """A square-root axis that holds zero."""

    low: float
    high: float

    @classmethod
    def over(cls, rows: Iterable[Row]) -> "_Axis":
        values = [0.0, *(row[end] for row in rows for end in _ENDS if row[end] is not None)]
        return cls(min(values), max(values)) if any(values) else cls(-1, 1)

    def place(self, value: float) -> float:
        """Return where a value lies, in percent of the axis's width."""
        low, here, high = (copysign(sqrt(abs(each)), each) for each in (self.low, value, self.high))
        return _MARGIN + (100 - 2 * _MARGIN) * (here - low) / (high - low)

    def ticks(self) -> list[float]:
        """Return zero and, from the largest down, the round numbers on the axis whose labels have room."""
        top, ticks = floor(log10(max(-self.low, self.high))), [0.0]
        for size in (
            step * 10.0**power
            for power in range(top, top - 3, -1)
            for step in (5, 4, 3, 2, 1)[:: 1 if power == top else 4]
        ):
            for tick in (-size, size):
                has_room = all(abs(self.place(tick) - self.place(other)) >= _TICKS_APART for other in ticks)
                if self.low <= tick <= self.high and has_room:
                    ticks.append(tick)
        return sorted(ticks)


def in_order_of_kinds(rows: Sequence[Row]) -> list[Row]:
    """Put the claims of each kind together, in the kind's own order."""
    return [row for kind, claims in by_kind(rows) for row in kind.in_order(claims)]


def forest(
    rows: Sequence[Row],
    links: Links,
    warnings: Mapping[str, Sequence[str]],
    columns: Sequence[str] = ALL_COLUMNS,
    more: Mapping[str, str] | None = None,
    by_kinds: bool = False,
    beside: Sequence[Row] = (),
    examples: Mapping[str, str] | None = None,
    after_kinds: Mapping[str, str] | None = None,
) -> str:
    """Return escaped HTML that draws rows of `charted_claims` in the order given. Each metric has an axis of its own.

    `warnings` has the texts about each claim by its id: they are marked on its line, and listed below. `more` maps
    further columns of numbers to their headings. With `by_kinds`, each kind of claim stands under its own heading.
    The axes also cover the claims `beside`, so that two plots on one page can be compared. `examples` has a task
    in words for a claim's tooltip, by its id, and `after_kinds` the HTML of a line that ends a kind, by its source.
    """
    headings = {column: _HEADINGS.get(column, "") for column in columns} | dict(more or {})
    axes = {
        metric: _Axis.over(row for row in (*rows, *beside) if row["metric"] == metric)
        for metric in {r["metric"] for r in rows}
    }
    notes = list(dict.fromkeys(text for row in rows for text in warnings.get(row["claim"], ())))
    kind_headings = {kind.source: _kind_heading(kind, claims) for kind, claims in by_kind(rows) if by_kinds}
    last_of_kinds = {row["source"]: row["claim"] for row in rows}
    lines, group = [_NAMES_OF_COLUMNS] if by_kinds and list(columns[:2]) == ["title", "subject"] else [], None
    for row in rows:
        axis, heading = axes[row["metric"]], kind_headings.get(row["source"])
        if group != (heading, row["metric"]):
            group = heading, row["metric"]
            lines.append(_heading_line(headings, heading, axis, row))
        marks = "".join(_mark(notes, text) for text in warnings.get(row["claim"], ()))
        lines.append(
            _line(row, list(headings), axis, links, marks, by_kinds, (examples or {}).get(row["claim"]))
        )
        if (after := (after_kinds or {}).get(row["source"])) and row["claim"] == last_of_kinds[row["source"]]:
            lines.append(f'<tr><th class="more" colspan="{len(headings)}">{after}</th></tr>')
    widths = "".join(f'<col class="{escape(column)}" data-column="{escape(column)}">' for column in headings)
    listed = "".join(f'<p class="note">{_mark(notes, text)} {escape(text)}</p>' for text in notes)
    table = f'<table class="forest"><colgroup>{widths}</colgroup>{"".join(lines)}</table>'
    return f'{_KEY if by_kinds else ""}<div class="scrolls">{table}</div>{listed}'


def _kind_heading(kind: ClaimKind, claims: Sequence[Row]) -> str:
    """Return the HTML of a kind's name, with what was done to its subjects if that is the same for all."""
    done, *others = {kind.edit_as_done(claim) for claim in claims}
    return escape(kind.plural) + (f"<span>, {escape(done)}</span>" if done and not others else "")


def _mark(notes: Sequence[str], warning: str) -> str:
    """Return the sign of a warning. One of several has a letter, since a number would look like a count."""
    place = notes.index(warning)
    letter = ascii_lowercase[place % 26] * (place // 26 + 1) if len(notes) > 1 else ""
    return f'<span class="warned" title="{escape(warning)}">!{letter}</span>'


def _heading_line(headings: Mapping[str, str], kind: str | None, axis: _Axis, first: Row) -> str:
    """Return the line above some claims, with the axis. `kind` is HTML, and replaces all headings before the axis."""
    labels = "".join(f'<span style="left:{axis.place(tick):.1f}%">{tick:g}</span>' for tick in axis.ticks())
    score = escape(f"The change in {kind_of(first).score_in_words(first)}")
    unit = f'<span title="{score}">{escape(unit_name(first["metric"]).capitalize())}</span>'
    texts = {column: escape(text) for column, text in headings.items()}
    texts |= {"plot": f'<div class="axis">{labels}</div>', "effect": unit}
    cells = [f'<th class="{escape(column)}">{text}</th>' for column, text in texts.items()]
    if kind:
        n_before = list(headings).index("plot")
        cells[:n_before] = [f'<th class="kind" colspan="{n_before}">{kind}</th>']
    return f"<tr>{''.join(cells)}</tr>"


def _line(
    row: Row,
    columns: Sequence[str],
    axis: _Axis,
    links: Links,
    marks: str,
    by_kinds: bool,
    example: str | None,
) -> str:
    whole = words.cells(row)
    texts = whole | {
        "n_active": str(row["n_active"]),
        "effect": "–" if row["mean_effect"] is None else words.number(row["mean_effect"]),
    }
    if by_kinds:  # a test with no name of its own is told from others by its edit
        name = whole["edit"] if row["name"] == row["subject"] else row["name"]
        texts["title"] = words.marked_if_live(name, row)
        if row["name"] != row["subject"]:
            texts["subject"] = kind_of(row).subject_in_brief(row)
    if "interval" not in columns and row["verdict"] == "supports":
        texts["grade"] = row["grade"]
    summary = f"{whole['effect']}; 95% interval {whole['interval']}; active on {whole['tasks']}"
    about = [
        words.heading(row),
        example and f"For example: {example}",
        f"Score: {kind_of(row).score_in_words(row)}",
    ]
    hints = whole | {"title": "\n".join(filter(None, about)), "plot": summary, "effect": summary}
    hints |= {"n_active": f"Active on {whole['tasks']}", "grade": words.GRADES[row["grade"]]}
    cells = []
    for column in columns:
        label = ""
        if column == "plot":
            shown = _plot(row, axis)
        elif column == "title" and len(name := texts[column]) > _LONG_NAME:  # it is cut in the middle
            shown = f'<span class="start">{escape(name[:-_NAMES_END])}</span>{escape(name[-_NAMES_END:])}'
            label = f' aria-label="{escape(name)}"'  # or it is read aloud with a space between the parts
        else:
            shown = escape(
                texts[column] if column in texts else "–" if row[column] is None else f"{row[column]:.2f}"
            )
        if link := column in links and links[column](row):
            shown = f'<a href="{escape(link)}"{label}>{shown}</a>'
        if column == "grade":
            shown = f'<i style="--grade:{GRADE_COLOURS[row["grade"]]}"></i>{shown}'
        before = marks if column == columns[0] else ""
        cells.append(
            f'<td class="text {escape(column)}" title="{escape(hints.get(column, ""))}">{before}{shown}</td>'
        )
    return f"<tr>{''.join(cells)}</tr>"


def _plot(row: Row, axis: _Axis) -> str:
    def mark(name: str, low: float | None, high: float | None) -> str:
        if low is None or high is None:
            return ""
        left, right = axis.place(low), axis.place(high)
        return f'<span class="{name}" style="left:{left:.1f}%;right:{100 - right:.1f}%"></span>'

    marks = (
        mark("controls", row["control_low"], row["control_high"]),
        mark("zero", 0, 0),
        mark("span", row["ci_low"], row["ci_high"]),
        mark("point", row["mean_effect"], row["mean_effect"]),
    )
    return f'<div class="marks" style="--grade:{GRADE_COLOURS[row["grade"]]}">{"".join(marks)}</div>'
