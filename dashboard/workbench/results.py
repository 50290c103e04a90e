"""A finished job's figures, and the steps that follow from them."""

from typing import Any

import streamlit as st

from dashboard.components.context import query
from dashboard.components.lens_grid import show_read
from dashboard.components.widgets import choose, show
from dashboard.figures.additivity import ADDITIVITY
from dashboard.figures.concordance import CONTROLLED_SCREEN, RANK_SHIFT
from dashboard.figures.dose import DOSE_CURVE
from dashboard.figures.edits import EDITS, GREEDY_TEXT
from dashboard.figures.figure import Figure
from dashboard.figures.firing import CONCEPT_CONTRAST, CUES
from dashboard.figures.geometry import GEOMETRY
from dashboard.figures.live import LENS_EDIT, LIVE_TRACE, WORDINGS
from dashboard.figures.marks import escaped, visible
from dashboard.figures.preference import PREFERENCE
from dashboard.figures.profiles import HEAT_MAP, PAIRWISE_SHIFTS, TASK_PROFILES
from dashboard.figures.sets import ACTIVE_SETS, SET_MEMBERS
from dashboard.figures.shortlists import MODES, TASK_SHORTLIST
from dashboard.workbench.choices import ask
from store.findings.live import edit_sentences, target_warnings
from store.findings.words import TO_PROFILE
from store.jobs.job import LIVE_TASK, Kind, Request
from store.query.reader import Reader
from store.tables.lens import LOGIT_LENS

Steps = dict[str, tuple[Kind, dict[str, Any]]]

_OF_THE_TASK: dict[Kind, list[Figure]] = {
    "edit": [EDITS],
    "dose": [DOSE_CURVE],
    "sets": [ACTIVE_SETS, SET_MEMBERS],
    "additivity": [ADDITIVITY],
    "geometry": [GEOMETRY],
    "preference": [PREFERENCE],
    "triage": [RANK_SHIFT],
    "screen": [CONTROLLED_SCREEN],
    "profile": [HEAT_MAP, TASK_PROFILES, PAIRWISE_SHIFTS],
}
_OF_EACH_FEATURE: dict[Kind, Figure] = {"contrast": CONCEPT_CONTRAST, "cues": CUES}


def show_result(reader: Reader, asked: Request) -> None:
    if asked.kind == "edit" and _is_untested(reader):
        st.info(escaped(" ".join(edit_sentences(reader))))
        return
    cautions = st.container()  # filled last, so that the chart does not wait for them
    for figure in [*_OF_THE_TASK.get(asked.kind, []), *[GREEDY_TEXT] * asked.greedy_text]:
        show(figure, reader, task=LIVE_TASK)
    for feature in asked.features if asked.kind in _OF_EACH_FEATURE else ():
        st.markdown(f"**Feature {feature}**")
        show(_OF_EACH_FEATURE[asked.kind], reader, layer=asked.layer, feature=feature)
    match asked.kind:
        case "trace":
            show(LIVE_TRACE, reader, layer=asked.layer, features=list(asked.features))
        case "compare":
            show(WORDINGS, reader)
        case "discovery":
            show(
                TASK_SHORTLIST,
                reader,
                task=LIVE_TASK,
                mode=choose("Shortlist by", list(MODES), "score", MODES.__getitem__),
            )
        case "lens_fit":
            st.success("The lens is fitted. It is a new lens with its own hash; the run's rows keep theirs.")
        case "lens_read":
            show_read(reader)
        case "lens_edit":
            show(LENS_EDIT, reader)
    for text in target_warnings(reader) if asked.targets else ():
        cautions.warning(escaped(text))


def offer_next_steps(reader: Reader, asked: Request) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        steps = _lens_steps(reader, asked) if asked.kind.startswith("lens") else _feature_steps(reader, asked)
        for label, (kind, given) in steps.items():
            st.button(
                escaped(f"Next: {label}"),
                on_click=ask,
                args=(kind, asked.prompt),
                kwargs=given,
                type="primary",
            )


def _is_untested(reader: Reader) -> bool:
    return not query(EDITS.sql, reader, task=LIVE_TASK)["tested"].any()


def _feature_steps(reader: Reader, asked: Request) -> Steps:
    def step(kind: Kind, features: Any = asked.features, **changes: Any) -> tuple[Kind, dict[str, Any]]:
        site = {} if asked.position is None else {"position": asked.position}
        return kind, {"layer": asked.layer, "features": features, **site, **changes}

    def found(sql: str) -> list[int]:
        return query(sql, reader).to_series().to_list()

    first = asked.features[:1]
    match asked.kind:
        case "edit" if not _is_untested(reader):
            follow = (
                {"dose response": step("dose")}
                if len(asked.features) == 1
                else {"non-additivity": step("additivity")}
            )
            return follow | {"preference over other targets": step("preference")}
        case "trace" | "contrast" | "cues" | "edit":
            peak = found(
                f"SELECT position FROM profiles WHERE text_id = '{LIVE_TASK}' AND layer = {asked.layer} "
                f"AND feature = {first[0]}"
            )
            steps = {
                f"ablate at token {p}, where it peaks": step("edit", mode="ablate", position=p) for p in peak
            }
            return steps | {f"inject feature {first[0]}": step("edit", first, mode="inject")}
        case "dose" | "preference":
            return {"cross-target profile": step("profile", asked.features[:3])}
        case "sets":
            largest = found("SELECT unnest(arg_max(features, len(features))) FROM effects")
            return (
                {"non-additivity of the largest set": step("additivity", largest)} if len(largest) > 1 else {}
            )
        case "additivity":
            return {"geometry of these features": step("geometry")}
        case "geometry":
            return {"non-additivity of these features": step("additivity", asked.features[:5])}
        case "discovery" if found("SELECT feature FROM candidates WHERE mode = 'causal_ready'"):
            return {"triage the candidates": step("triage", concept=asked.concept)}
        case "triage" if found("SELECT feature FROM concordance"):
            return {"screen the best with controls": step("screen", concept=asked.concept)}
        case "screen" if best := found(f"SELECT feature FROM ({TO_PROFILE}) ORDER BY specificity_rank"):
            return {
                "profile the most specific": step("profile", best),
                "dose response": step("dose", best[:1]),
            }
    return {}


def _lens_steps(reader: Reader, asked: Request) -> Steps:
    if asked.kind != "lens_read":
        return {"read the prompt through the lens": ("lens_read", {"lens": asked.lens})}
    cell = {"layer": st.session_state["block"], "position": st.session_state["cell_position"]}
    sql = """SELECT unnest(top_ids), unnest(top_tokens) FROM lens_grid
             WHERE lens = $lens AND layer = $layer AND position = $position"""
    tokens = dict(query(sql, reader, lens=asked.lens or LOGIT_LENS, **cell).rows())
    token = st.selectbox(
        "A token of the chosen cell",
        list(tokens),
        format_func=lambda i: f"{visible(tokens[i])} ({i})",
        width=240,
    )
    given = cell | {"lens": asked.lens, "token_id": token}
    return {f"{mode} its direction": ("lens_edit", given | {"mode": mode}) for mode in ("ablate", "inject")}
