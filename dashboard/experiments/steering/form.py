"""The form of the Steering page, its values for a request that was asked before, and the way to repeat a claim."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashboard.components import controls, forms, live
from dashboard.components.context import current_reader, current_run, dictionary_widths, query
from dashboard.components.repeating import own_keywords, python_call, request_of
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import choose_direction, file_mark
from dashboard.slots import Repeat
from store.disk.weights import is_lacking, usable_lenses
from store.errors import TwinLensError
from store.experiments.steering.grading import FEWEST_PROMPTS
from store.experiments.steering.request import CONTROLS, STRENGTHS, Steer
from store.findings.claim_kinds import Row
from store.findings.lens_cards import MADE_ON_FIRST_USE
from store.grading.rules import FEWEST_TASKS
from store.jobs import limits
from store.jobs.files import Attached
from store.tables.lenses import LOGIT_LENS

_FEATURES, _TOKEN, _DIRECTION = "Features", "A token", "A direction"
_NO_JUDGE = "(none)"
_MODES_MEAN = "`add` adds the subject at each strength. `ablate` removes it at every token, written ones too."


def numbers(typed: str) -> list[float]:
    try:
        return [float(part) for part in typed.replace(",", " ").split()]
    except ValueError:
        raise TwinLensError(
            f"The strengths are {typed!r:.60}. Give numbers, with commas between them."
        ) from None


def choose_features() -> live.FormFields:
    layer, features = forms.choose_layer(), controls.text("Features", "features", placeholder="12, 345")
    elsewhere = controls.text(
        "Steer at layers",
        "at",
        placeholder="its own",
        help="Numbers, or `all`. The sum of the features' directions is then added or removed at each of them.",
    )

    def fields() -> dict[str, Any]:
        numbers = forms.feature_numbers(features)
        if not elsewhere.strip():
            return {"layer": layer, "features": numbers}
        return {"layer": forms.layers_of(elsewhere), "features": [[layer, number] for number in numbers]}

    return fields


def choose_subject(subject: str | None) -> live.FormFields:
    """Draw the fields of one kind of subject. A direction's file has an uploader of its own."""
    if subject == _FEATURES:
        return choose_features()
    layers = controls.text("Layers, or all", "block", str(forms.n_layers() // 2), placeholder="2, 3")
    if subject == _DIRECTION:
        return lambda: {"layer": forms.layers_of(layers)}
    token = controls.text("Token, with its leading space", "token", placeholder=" Paris")
    names = [
        *(name for name in usable_lenses(current_run()) if not is_lacking(current_run(), name)),
        LOGIT_LENS,
    ]
    lens = controls.choose("Through the lens", names, "through", help=MADE_ON_FIRST_USE)
    return lambda: {"layer": forms.layers_of(layers), "token": token, "lens": lens}


def draw_form() -> live.FormFields:
    prompt = controls.text("Prompt", "prompt", area=True, height=68, placeholder="Yesterday I went to")
    more = controls.text(
        f"More prompts, one a line. A grade needs {FEWEST_PROMPTS} in all, or {FEWEST_TASKS} for an ablation.",
        "more_prompts",
        area=True,
    )
    prompts = [prompt, *(line for line in more.splitlines() if line.strip())]
    with st.container(horizontal=True):
        mode = controls.choose("Edit", ["add", "ablate"], "mode", help=_MODES_MEAN)
        kinds = [*([_FEATURES] if dictionary_widths() else []), _TOKEN, _DIRECTION]
        kind = controls.choose("Subject", kinds, "add")
        subject = choose_subject(kind)
        strengths = (
            controls.text("Strengths", "strengths", forms.listed(STRENGTHS)) if mode == "add" else None
        )
    direction = choose_direction() if kind == _DIRECTION else dict
    with st.container(horizontal=True):
        words = controls.text("Words that count as success", "words", placeholder="der, und")
        concepts = query("SELECT DISTINCT concept FROM selected_features ORDER BY 1")["concept"]
        judge = controls.choose(
            "Or a concept", [_NO_JUDGE, *concepts], "judge", help="Its probe then judges each text."
        )
        settings = {
            "samples": controls.number("Samples", "samples", 2, 1, 16),
            "max_tokens": controls.number("Tokens a text", "max_tokens", 32, 1, limits.MAX_TOKENS),
            "temperature": controls.number("Temperature", "temperature", 0.8, 0.0, 100.0),
            "controls": controls.number("Random directions", "n_controls", CONTROLS, 0, limits.MAX_CONTROLS),
        }
    return lambda: {
        **subject(),
        **direction(),
        "mode": mode,
        **settings,
        "prompts": forms.attached_rows(*({"prompt": text} for text in prompts)),
        **({} if strengths is None else {"strengths": numbers(strengths)}),
        "words": [word.strip() for word in words.split(",") if word.strip()] or None,
        "judge": None if judge == _NO_JUDGE else judge,
    }


def values_of(request: Steer) -> FormValues:
    """Return the values with which the form would make this request."""
    first, *more = (row["prompt"] for row in forms.rows_of_attached(request.prompts))
    layers = "all" if request.layer == "all" else forms.listed(request.layers(0))
    if request.token:
        subject = {"add": _TOKEN, "block": layers, "token": request.token}
        subject |= {"through": request.lens} if request.lens else {}
    elif request.direction is not None:
        subject = {"add": _DIRECTION, "block": layers}
        subject |= (
            {"vectors": file_mark(request.direction.data)} if isinstance(request.direction, Attached) else {}
        )
    else:
        features = request.placed_features
        subject = {
            "add": _FEATURES,
            "layer": str(features[0][0] if features else None),
            "features": forms.listed(
                each if isinstance(each, int) else each[1] for each in request.features or ()
            ),
            "at": layers if request.moves_features else "",
        }
    return {
        "prompt": first,
        "more_prompts": "\n".join(more),
        **subject,
        "mode": request.mode,
        **({"strengths": forms.listed(request.strengths)} if request.mode == "add" else {}),
        "words": ", ".join(request.words or ()),
        "judge": request.judge_concept or _NO_JUDGE,
        "samples": str(request.samples),
        "max_tokens": str(request.max_tokens),
        "temperature": str(request.temperature),
        "n_controls": str(request.controls),
    }


def way_to_repeat(claim: Row) -> Repeat | None:
    if claim["source"] != Steer.kind or (request := request_of(claim, Steer)) is None:
        return None
    form = Steer.page if _in_the_form(claim, request) else None
    return Repeat(lambda: python_call(Steer, _prompts(claim), own_keywords(request)), form)


def values_like(claim: Row) -> FormValues | None:
    """Return the values with which the form would ask a claim again, or None if it cannot."""
    request = request_of(claim, Steer) if claim["source"] == Steer.kind else None
    typed = request and _in_the_form(claim, request)
    return values_of(typed) if typed else None


def _prompts(claim: Row) -> list[str]:
    sql = "SELECT DISTINCT prompt FROM steering_texts WHERE steer = $steer ORDER BY 1"
    return query(sql, replace(current_reader(), job=claim["job"]), steer=claim["name"])["prompt"].to_list()


def _in_the_form(claim: Row, request: Steer) -> Steer | None:
    """Return a claim's request as the form would make it, or None if the form cannot hold it."""
    prompts = _prompts(claim)
    has_several_dictionaries = len({layer for layer, _ in request.placed_features}) > 1
    if request.judge_function or has_several_dictionaries or not prompts or "\n" in "".join(prompts[1:]):
        return None
    subject = (
        {"concept": None, "layer": claim["layer"], "features": claim["features"]} if request.concept else {}
    )
    typed = forms.attached_rows(*({"prompt": prompt} for prompt in prompts))
    return request.model_copy(update=subject | {"prompts": typed})
