"""The form of the Steering page, its values for a request that was asked before, and the way to repeat a claim."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import streamlit as st

from dashboard.components import address, controls, forms, live
from dashboard.components.context import current_reader, dictionary_widths, query
from dashboard.components.repeating import direction_in, own_keywords, request_of
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import choose_direction, values_of_file
from dashboard.slots import Repeat
from store.errors import TwinLensError
from store.experiments.steering.grading import FEWEST_PROMPTS
from store.experiments.steering.request import CONTROLS, MAX_SAMPLES, STRENGTHS, Steer
from store.findings.claim_kinds import Row
from store.grading.rules import FEWEST_TASKS, MIN_SUCCESS
from store.jobs import limits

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
    features = forms.choose_features()
    elsewhere = controls.text(
        "Steer at layers",
        "at",
        placeholder="its own",
        help="Numbers, or `all`. The sum of the features' directions is then added or removed at each of them.",
    )

    def fields() -> dict[str, Any]:
        if not elsewhere.strip():
            return forms.feature_fields(features())
        return {"layer": forms.layers_of(elsewhere), "features": features()}

    return fields


def choose_subject(subject: str | None) -> live.FormFields:
    """Draw the fields of one kind of subject. A direction's file has an uploader of its own."""
    if subject == _FEATURES:
        return choose_features()
    layers = controls.text("Layers, or all", "block", str(forms.n_layers() // 2), placeholder="2, 3")
    if subject == _DIRECTION:
        return lambda: {"layer": forms.layers_of(layers)}
    token = controls.text("Token, with its leading space", "token", placeholder=" Paris")
    lens = forms.choose_lens()
    return lambda: {"layer": forms.layers_of(layers), "token": token, "lens": lens}


def draw_form() -> live.FormFields:
    prompt = controls.text("Prompt", "prompt", area=True, height=68, placeholder="Yesterday I went to")
    more = controls.text(
        f"More prompts, one a line. A grade needs {FEWEST_PROMPTS} in all, or {FEWEST_TASKS} for an ablation.",
        "more_prompts",
        area=True,
        help="Prompts that have line breaks go in a JSON list of texts.",
    )
    prompts = [prompt, *_texts(more, "\n")]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        mode = controls.choose("Edit", ["add", "ablate"], "mode", help=_MODES_MEAN)
        kinds = [*([_FEATURES] if dictionary_widths() else []), _TOKEN, _DIRECTION]
        kind = controls.choose("Subject", kinds, "add")
        subject = choose_subject(kind)
        strengths = (
            controls.text("Strengths", "strengths", forms.listed(STRENGTHS)) if mode == "add" else None
        )
    if kind == _TOKEN:
        forms.say_if_fitted_first(address.get("through"))
    direction = choose_direction() if kind == _DIRECTION else dict
    with st.container(horizontal=True, vertical_alignment="bottom"):
        words = controls.text("Words that count as success", "words", placeholder="der, und")
        concepts = query("SELECT DISTINCT concept FROM selected_features ORDER BY 1")["concept"]
        judge = controls.choose(
            "Or a concept", [_NO_JUDGE, *concepts], "judge", help="Its probe then judges each text."
        )
        settings = {
            "samples": controls.number("Samples", "samples", 2, 1, MAX_SAMPLES),
            "max_tokens": controls.number("Tokens a text", "max_tokens", 32, 1, limits.MAX_TOKENS),
            "temperature": controls.number("Temperature", "temperature", 0.8, 0.0, 100.0),
            "controls": forms.choose_controls(CONTROLS, "Random directions"),
        }
        min_effect = forms.choose_min_effect()
    return lambda: {
        **subject(),
        **direction(),
        "mode": mode,
        **settings,
        **min_effect(),
        "prompts": forms.attached_rows(*({"prompt": text} for text in prompts)),
        **({} if strengths is None else {"strengths": numbers(strengths)}),
        "words": _texts(words, ", ") or None,
        "judge": None if judge == _NO_JUDGE else judge,
    }


def values_of(request: Steer) -> FormValues:
    """Return the values with which the form would make this request."""
    first, *more = (row["prompt"] for row in forms.rows_of_attached(request.prompts))
    layers = "all" if request.layer == "all" else forms.listed(request.layers(0))
    if request.token:
        subject = {
            "add": _TOKEN,
            "block": layers,
            "token": request.token,
            **forms.values_of_lens(request.lens),
        }
    elif request.direction is not None:
        subject = {"add": _DIRECTION, "block": layers, **values_of_file("vectors", request.direction)}
    else:
        features = forms.values_of_features(request.placed_features)
        subject = {"add": _FEATURES, **features, "at": layers if request.moves_features else ""}
    return {
        "prompt": first,
        "more_prompts": _as_typed(more, "\n"),
        **subject,
        "mode": request.mode,
        **({"strengths": forms.listed(request.strengths)} if request.mode == "add" else {}),
        "words": _as_typed(request.words or (), ", "),
        "judge": request.judge_concept or _NO_JUDGE,
        "samples": str(request.samples),
        "max_tokens": str(request.max_tokens),
        "temperature": str(request.temperature),
        "n_controls": str(request.controls),
        "min_effect": "" if request.min_effect == MIN_SUCCESS else str(request.min_effect),
    }


def _texts(typed: str, separator: str) -> list[str]:
    """Read several texts from one field: as a list in JSON, or else cut at line breaks or at commas."""
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(typed), list) and all(isinstance(each, str) for each in listed):
            return listed
    parts = typed.splitlines() if separator == "\n" else map(str.strip, typed.split(","))
    return [part for part in parts if part.strip()]


def _as_typed(texts: Sequence[str], separator: str) -> str:
    """Write texts so that `_texts` reads them back: plainly, or as JSON if one of them holds the separator."""
    plain = separator.join(texts)
    return plain if _texts(plain, separator) == list(texts) else json.dumps(list(texts), ensure_ascii=False)


def way_to_repeat(claim: Row) -> Repeat | None:
    if claim["source"] != Steer.kind or (request := request_of(claim, Steer)) is None:
        return None
    keywords = own_keywords(request)
    if keywords.pop("concept", None):
        keywords = {"layer": claim["layer"], "features": claim["features"]} | keywords
    if request.direction is not None and (direction := direction_in(claim)):
        keywords |= {"direction": direction, "layer": sorted(claim["layers"])}
    sql = "SELECT DISTINCT prompt FROM steering_texts WHERE steer = $steer ORDER BY 1"
    prompts = query(sql, replace(current_reader(), job=claim["job"]), steer=claim["name"]).to_dicts()
    return Repeat(Steer, prompts, keywords)
