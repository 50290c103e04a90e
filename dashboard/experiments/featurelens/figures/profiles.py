"""Figures of how ablating one feature changes the log probabilities of a task's own target and of other targets."""

from typing import Any

import altair as alt
import polars as pl

from dashboard.experiments.featurelens.figures.concordance import tally
from dashboard.figures.display import CANDIDATES, Display
from dashboard.figures.edit_parts import BY_TASK
from dashboard.figures.figure import Figure, InReport, span
from dashboard.figures.palette import (
    BLUE,
    DIVERGING,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    SERIES,
    coloured,
    guide,
    row_axis,
)
from store.experiments.featurelens.request import Profile
from store.findings.words import NOISE

_CAVEAT = "There are no controls, and the patterns are heuristic: they hold for these few targets only."
_EMPTY = "No feature was profiled: that needs a candidate that fires at the token, and a second target."
_UNTESTED = "The features are inactive at this token, so they are untested."
_PATTERNS = {
    "concentrated, same sign": GREEN,
    "concentrated, mixed sign": PURPLE,
    "broad suppression": BLUE,
    "broad enhancement": ORANGE,
    "broad mixed": GREY,
}
_PROFILE = {
    "feature": "Feature",
    "pattern": "Pattern",
    "strongest_target": "Strongest target",
    "strongest_effect": "Its effect",
    "profile_ratio": "× the others",
    "concentration": "Concentration",
    "bias": "Bias",
}


def _strongest(rows: pl.DataFrame, column: str) -> dict[str, Any] | None:
    tested = rows.drop_nulls(column).sort(pl.col(column).abs(), descending=True, maintain_order=True)
    return None if tested.is_empty() else tested.row(0, named=True)


def _heat_says(rows: pl.DataFrame) -> str:
    if (row := _strongest(rows, "effect")) is None:
        return _UNTESTED
    return (
        f"Of the ablations at layer {row['layer']}, token {row['position']} ({row['token']}), feature "
        f"{row['feature']} has the largest effect: {row['effect']:+.3g} nats a token on {row['target']}, "
        + ("the task's own target." if row["own_target"] else "which is not the task's own target.")
    )


def _heat_chart(rows: pl.DataFrame) -> Any:
    reach = max(rows["effect"].abs().drop_nulls(), default=0) or 1
    cells = rows.with_columns(
        label=pl.format("Feature {}", "feature"),
        column=pl.when("own_target").then(pl.format("{} (own)", "target")).otherwise("target"),
        text=pl.Series(["untested" if effect is None else f"{effect:+.3g}" for effect in rows["effect"]]),
    )
    grid = alt.Chart(cells).encode(
        x=alt.X(
            "column:N",
            sort=None,
            title="Target",
            axis=alt.Axis(labelAngle=0, labelFlush=False, labelLimit=220),
        ),
        y=row_axis("label"),
        tooltip=["feature", "target", alt.Tooltip("effect:Q", format=".4f")],
    )
    colour = alt.Color(
        "effect:Q",
        scale=alt.Scale(scheme={"name": DIVERGING}, domain=[-reach, reach]),
        legend=alt.Legend(title="Effect (nats a token)", orient="top", gradientLength=260, titleLimit=0),
    )
    ink = alt.expr(
        f"datum.effect === null ? '{GREY}' : abs(datum.effect) > {0.7 * reach} ? 'white' : 'black'"
    )
    return (
        grid.mark_rect().encode(color=colour) + grid.mark_text(color=ink, size=14).encode(text="text:N")
    ).properties(height=alt.Step(56))


HEAT_MAP = Figure(
    title="Feature by target",
    sql="FROM cross_target_effects WHERE task = $task ORDER BY feature, own_target DESC, target",
    says=_heat_says,
    chart=_heat_chart,
    caveat="There are no controls. An unlikely target's log probability moves more easily than a near-certain one's.",
    stages=("cross_target",),
    empty=_EMPTY,
    columns={
        "feature": "Feature",
        "target": "Target",
        "effect": "Effect (nats a token)",
        "total_effect": "Whole target (nats)",
        "js": "Divergence",
    },
)


def _most_specific(rows: pl.DataFrame) -> str:
    """Name the feature whose ablation moves its task's own target most, relative to the other targets."""
    if (row := _strongest(rows.filter("strongest_is_own", ~pl.col("is_noise")), "profile_ratio")) is None:
        return "No feature moves its task's own target most, beyond numerical noise."
    return (
        f"The most specific is feature {row['feature']} of layer {row['layer']}: on task {row['task']} it moves the "
        f"own target by {row['strongest_effect']:+.3g} nats a token, {row['profile_ratio']:.1f} times the others."
    )


_PROFILES = f"SELECT *, abs(strongest_effect) <= {NOISE} AS is_noise FROM cross_target_profiles"

TASK_PROFILES = Figure(
    title="Profiles",
    sql=f"{_PROFILES} WHERE task = $task ORDER BY feature",
    says=lambda rows: " ".join(
        [
            _most_specific(rows),
            *(f"Feature {f}: {pattern}." for f, pattern in rows["feature", "pattern"].rows()),
        ]
    ),
    caveat=f"Concentration is 0 if all targets move equally and 1 if only one does; bias is −1 if all fall. {_CAVEAT}",
    stages=("cross_target",),
    empty=_EMPTY,
    columns=_PROFILE,
)


def _shifts_says(rows: pl.DataFrame) -> str:
    if (row := _strongest(rows, "shift")) is None:
        return _UNTESTED
    if row["shift"] == 0:
        return "No ablation moves one target against another."
    gains, loses = row["target"], row["other_target"]
    if row["shift"] < 0:
        gains, loses = loses, gains
    return (
        f"The largest shift comes from ablating feature {row['feature']}, which favours {gains} over {loses} by "
        f"{abs(row['shift']):.3g} nats a token."
    )


def _shifts_chart(rows: pl.DataFrame) -> Any:
    named = rows.with_columns(
        label=pl.format("{} against {}", "target", "other_target"), series=pl.format("Feature {}", "feature")
    )
    colours = dict(zip(named["series"].unique(maintain_order=True), SERIES, strict=False))
    bars = alt.Chart(named).mark_bar()
    encoded = bars.encode(
        x=alt.X("shift:Q", title="Shift towards the first target (nats a token)"),
        y=row_axis("label"),
        yOffset=alt.YOffset("series:N", sort=list(colours)),
        color=coloured("series", colours),
        tooltip=["feature", alt.Tooltip("shift:Q", format=".4f")],
    )
    return (encoded + guide(x=0)).properties(height=alt.Step(18))


PAIRWISE_SHIFTS = Figure(
    title="Pairwise shifts",
    sql="FROM pairwise_shifts WHERE task = $task ORDER BY feature, own_target DESC, target, other_target",
    says=_shifts_says,
    chart=_shifts_chart,
    caveat="A shift is the difference of two effects, without controls: both targets may fall.",
    stages=("cross_target",),
    empty=_EMPTY,
    columns={
        "feature": "Feature",
        "target": "First target",
        "other_target": "Second target",
        "effect": "Effect on the first",
        "other_effect": "Effect on the second",
        "shift": "Shift (nats a token)",
    },
)


def _all_chart(rows: pl.DataFrame) -> Any:
    points = alt.Chart(rows.drop_nulls("bias")).mark_point(size=70, filled=True, opacity=0.85)
    encoded = points.encode(
        x=alt.X(
            "bias:Q",
            title="Signed bias (−1: every target falls; +1: every target rises)",
            scale=alt.Scale(domain=[-1.05, 1.05], nice=False),
        ),
        y=alt.Y(
            "concentration:Q", title="Concentration (1: one target moves)", scale=alt.Scale(domain=[0, 1])
        ),
        color=coloured("pattern", _PATTERNS),
        tooltip=["task", "layer", "feature", "pattern"],
    )
    return (encoded + guide(x=0)).properties(height=340)


ALL_PROFILES = Figure(
    title="Profiles over all tasks",
    sql=f"{_PROFILES} ORDER BY {BY_TASK}, feature",
    says=lambda rows: (
        f"The task's own target moves most in {rows['strongest_is_own'].sum()} of {len(rows)} profiles, each over "
        f"{span(rows['n_targets'], 'd')} targets. Patterns: {tally(rows['pattern'])}. {_most_specific(rows)}"
    ),
    chart=_all_chart,
    caveat=f"These features were partly chosen for their effect on the own target. {_CAVEAT}",
    stages=("cross_target",),
    empty=_EMPTY,
    columns={"task": "Task", "layer": "Layer", **_PROFILE, "strongest_is_own": "Is own"},
    report=InReport("Cross-target profiles", 27),
)


DISPLAY = Display(
    request=Profile,
    figures=(HEAT_MAP, TASK_PROFILES, PAIRWISE_SHIFTS),
    buttons={"Cross-target profile": {}},
    row=CANDIDATES,
    order=33,
)
