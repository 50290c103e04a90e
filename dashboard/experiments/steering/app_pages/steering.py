"""The Steering page, which charts each strength's success against its cost in fluency, or an ablation beside its
controls, and shows every generated text.
"""

import re
from html import escape
from typing import Any

import polars as pl
import streamlit as st

from dashboard.components import controls, forms, live
from dashboard.components.claims import show_only_claim
from dashboard.components.context import current_run, dictionary_widths, query
from dashboard.components.markup import show_markup
from dashboard.components.notices import warn
from dashboard.components.request_page import FormValues, show_form, show_result
from dashboard.components.task_input import choose_file, file_mark
from dashboard.components.widgets import conclude_figure, introduce_figure, show
from dashboard.experiments.steering.figures import ABLATION, CURVES, NO_EDIT, TEXTS
from dashboard.figures.marks import visible_edges
from store.disk.weights import usable_lenses
from store.errors import TwinLensError
from store.experiments.steering import sentences as steering
from store.experiments.steering.grading import FEWEST_PROMPTS
from store.experiments.steering.request import CONTROLS, STRENGTHS, Steer
from store.findings import conflicts
from store.findings.lens_cards import MADE_ON_FIRST_USE
from store.grading.rules import FEWEST_TASKS
from store.jobs import limits
from store.jobs.files import Attached
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

_MOST_ACROSS = 6
_FEATURES, _TOKEN, _DIRECTION = "Features", "A token", "A direction"
_DIRECTION_ENDINGS = ["npy", "npz", "pt", "pth", "safetensors", "gguf"]
_MODES_MEAN = "`add` adds the subject at each strength. `ablate` removes it at every token, written ones too."


def numbers(typed: str) -> list[float]:
    try:
        return [float(part) for part in typed.replace(",", " ").split()]
    except ValueError:
        raise TwinLensError(
            f"The strengths are {typed!r:.60}. Give numbers, with commas between them."
        ) from None


def layers_of(typed: str) -> int | list[int] | str:
    """Read the layers that were typed: one number, several, or `all`."""
    if typed.strip().lower() == "all":
        return "all"
    if not re.fullmatch(r"\s*-?[0-9]{1,9}([\s,]+-?[0-9]{1,9})*[\s,]*", typed):
        raise TwinLensError(
            f"The layers are {typed!r:.60}. Give their numbers with commas between them, or all."
        )
    layers = [int(number) for number in re.findall("-?[0-9]+", typed)]
    return layers if len(layers) > 1 else layers[0]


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
        return {"layer": layers_of(elsewhere), "features": [[layer, number] for number in numbers]}

    return fields


def choose_subject(subject: str | None) -> live.FormFields:
    """Draw the fields of one kind of subject. A direction's file has an uploader of its own."""
    if subject == _FEATURES:
        return choose_features()
    n_layers = current_run().manifest().provenance.get("model", {}).get("n_layers") or 1
    layers = controls.text("Layers, or all", "block", str(n_layers // 2), placeholder="2, 3")
    if subject == _DIRECTION:
        return lambda: {"layer": layers_of(layers)}
    token = controls.text("Token, with its leading space", "token", placeholder=" Paris")
    names = [*usable_lenses(current_run()), LOGIT_LENS]
    lens = controls.choose("Through the lens", names, "through", help=MADE_ON_FIRST_USE)
    return lambda: {"layer": layers_of(layers), "token": token, "lens": lens}


def choose_direction() -> live.FormFields:
    file = choose_file("The direction: one vector, or one for each layer", "vectors", _DIRECTION_ENDINGS)

    def fields() -> dict[str, Any]:
        if file is None:
            raise TwinLensError("There is no direction. Upload a file with its vector.")
        return {"direction": file}

    return fields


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
    }


def values_of(request: Steer) -> FormValues:
    """Return the values with which the form would make this request."""
    first, *more = (row["prompt"] for row in forms.rows_of_attached(request.prompts))
    layers = "all" if request.layer == "all" else forms.listed(request.layers(0))
    if request.token:
        subject = {"add": _TOKEN, "block": layers, "token": request.token}
    elif isinstance(request.direction, Attached):
        subject = {"add": _DIRECTION, "block": layers, "vectors": file_mark(request.direction.data)}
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
        "samples": str(request.samples),
        "max_tokens": str(request.max_tokens),
        "temperature": str(request.temperature),
        "n_controls": str(request.controls),
    }


def cell(row: dict[str, Any]) -> str:
    if row["text"] is None:
        return '<td class="faint">The model gave nan.</td>'
    scores = ", ".join(
        f"{name} {row[name]:.2f}" for name in ("success", "loss", "repetition") if row[name] is not None
    )
    return f'<td>{escape(row["text"].replace(chr(10), "↵"))}<div class="faint">{scores}</div></td>'


def side_by_side(rows: pl.DataFrame, ablates: bool) -> str:
    """Return HTML tables of the generated texts, with a column for each strength and a row for each sample."""
    strengths, tables = rows["strength"].unique().sort().to_list(), []
    for start in range(0, len(strengths), _MOST_ACROSS):
        columns = strengths[start : start + _MOST_ACROSS]
        headings = (
            "Unsteered" if not each else "Ablated" if ablates else f"Strength {each:g}" for each in columns
        )
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        samples = rows.filter(pl.col("strength").is_in(columns)).partition_by("sample")
        body = "".join(f"<tr>{''.join(map(cell, sample.to_dicts()))}</tr>" for sample in samples)
        tables.append(f'<table class="even"><tr>{head}</tr>{body}</table>')
    return "".join(tables)


def show_steering(reader: Reader, name: str) -> None:
    warn(steering.warnings, reader=reader)
    show_only_claim(reader, "steer", name)
    ablates = bool(
        len(query("FROM steering_details WHERE steer = $steer AND mode = 'ablate'", reader, steer=name))
    )
    if (means := show(ABLATION if ablates else CURVES, reader, steer=name)).is_empty():
        return
    prompts = query(
        "SELECT DISTINCT prompt FROM steering_texts WHERE steer = $steer ORDER BY 1", reader, steer=name
    )
    left, right = st.columns([2, 1])
    with left:
        prompt = controls.choose("Texts after", prompts["prompt"].to_list(), "opener", visible_edges)
    with right:
        directions = [each for each in means["direction"].unique(maintain_order=True) if each != NO_EDIT]
        direction = controls.choose("Removed" if ablates else "Steered by", directions, "direction")
    values = {"steer": name, "prompt": prompt, "direction": direction}
    if len(rows := introduce_figure(TEXTS, reader, values)):
        show_markup(side_by_side(rows, ablates), "steered")
        conclude_figure(TEXTS, reader, values, rows)
    sql = "SELECT judge_source FROM steering_details WHERE steer = $steer AND judge_source IS NOT NULL"
    for source in query(sql, reader, steer=name)["judge_source"]:
        st.subheader("The judge", anchor=False)
        st.code(source)


st.title("Steering")
st.markdown(
    "A direction is added or removed at every token while the model writes. Each text is then judged: whether it "
    "shows what was wanted, and what that cost in fluency. The change is graded against random directions."
)
warn(conflicts.of_dictionaries)
form = show_form(Steer, "Steer prompts of your own", "Steer", draw_form, values_of)
names = query("SELECT DISTINCT steer FROM steering_summary ORDER BY steer")["steer"].to_list()
show_result(Steer, form, "Steering", names, "steering_summary", show_steering, resets=["opener"])
