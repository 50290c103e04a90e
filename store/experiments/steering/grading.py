"""Deriving from a steering's texts their mean scores, the strength that is tested, and the rows of its claim.

When a direction is added, one half of the prompts chooses the strength, and the other half grades it. An ablation has
one strength, so all prompts grade it. A prompt's samples are not independent, so a prompt is one task.
"""

import random
from collections.abc import Callable, Iterable
from math import hypot
from typing import Any

import polars as pl

from store.experiments.steering.request import REMOVED
from store.grading.derived import DerivedClaims
from store.grading.grades import grade_claims
from store.grading.resampling import bootstrap_interval, clopper_pearson
from store.grading.rules import FEWEST_TASKS, RANDOM_NULLS, claim_id
from store.hashing import stable_seed
from store.tables.schema import Rows, as_frame

Row = dict[str, Any]

FEWEST_PROMPTS = 2 * FEWEST_TASKS
CHARTED_CONTROLS = 2
"""This many random directions run at every strength on every prompt. The others run only where the claim is graded."""
MOST_EXTRA_LOSS, MOST_REPETITION = 2.0, 0.5
"""A strength is fluent if its texts' extra loss, in nats a token, and their repetition are within these limits.

For scale, real German costs an English model 1.6 nats a token, and gibberish 3 to 6.
"""

MOST_RUINED, MOST_EFFECT_OF_RUINED = 0.25, 0.5
"""An ablation is not fluent if it ruins the texts of more than this share of its prompts, or if those prompts give
this share of its effect or more. Means over all prompts can hide either.
"""
NULL_OF = dict(zip(("control", "covariance"), RANDOM_NULLS, strict=True))
"""For each value of `condition` that stands for random directions, the null that they are drawn from."""

_MEASURES = ("success", "loss", "repetition")
_CONDITION = ("condition", "control_index", "strength")


def summarise_steerings(table: Callable[[str], pl.DataFrame], seed: int) -> Rows:
    """The rows of `steering_summary`, of `ablation_summary`, and of the four tables of claims, for each steering.

    `table` gives the raw tables of steerings by name.
    """
    all_texts, ablated_prompts = table("steering_texts"), table("ablated_prompts")
    details = {row["steer"]: row for row in table("steering_details").to_dicts()}
    rows: dict[str, list[Row]] = {
        name: [] for name in ("steering_summary", "claim_settings", "claim_tasks", "claim_effects")
    }
    for settings in table("steering_settings").to_dicts():
        texts = all_texts.filter(steer=settings["steer"])
        rows["steering_summary"] += [{"steer": settings["steer"]} | row for row in _means(texts, seed)]
        settings |= details.get(settings["steer"]) or _one_layer_details(settings)
        claim_rows = (
            _ablation_rows(settings, texts, ablated_prompts.filter(steer=settings["steer"]), seed)
            if settings["mode"] == "ablate"
            else _addition_rows(settings, texts, seed)
        )
        for name, records in claim_rows.items():
            rows.setdefault(name, []).extend(records)
    return rows | {"claim_grades": grade_claims(lambda name: as_frame(name, rows[name]), seed)}


STEERING_CLAIMS = DerivedClaims(source="steer", derive=summarise_steerings)


def grading_prompts(prompts: Iterable[str], seed: int) -> list[str]:
    """The half of the prompts on which the chosen strength is graded. It is empty if there are too few to split."""
    ordered = sorted(set(prompts))
    if len(ordered) < FEWEST_PROMPTS:
        return []
    return sorted(
        random.Random(stable_seed(seed, "steering halves")).sample(ordered, (len(ordered) + 1) // 2)
    )


def chosen_strength(texts: pl.DataFrame, min_effect: float, seed: int) -> Row | None:
    """Choose the strength to test from one steering's texts. Returns a row with `strength` and `fluent`, or None.

    It is the fluent strength that changes success most on the prompts that are not held out. If none changes it by
    `min_effect`, it is the best strength that is not fluent, provided that there are held-out prompts to grade it on.
    """
    texts = texts.filter(condition="edit")
    held_out = grading_prompts(texts["prompt"], seed)
    effects = _prompt_effects(texts).filter(~pl.col("prompt").is_in(held_out))
    sizes = dict(effects.group_by("strength").agg(pl.col("effect").sort().mean().abs()).rows())
    usable = [row for row in _means(texts, seed) if row["strength"] and row["success"] is not None]
    ranked = sorted(
        (row for row in usable if row["strength"] in sizes),
        key=lambda row: (-sizes[row["strength"]], abs(row["strength"]), -row["strength"]),
    )
    fluent, others = ([row for row in ranked if row["fluent"] is is_fluent] for is_fluent in (True, False))
    if held_out and not (fluent and sizes[fluent[0]["strength"]] >= min_effect):
        return next(iter(others + fluent), None)
    return next(iter(fluent), None)


def _means(texts: pl.DataFrame, seed: int) -> list[Row]:
    """One steering's rows of `steering_summary`: the mean scores of each direction at each strength."""
    rows: list[Row] = []
    for key, group in texts.group_by(_CONDITION):
        written = group.drop_nulls("token_ids").sort("prompt", "sample")
        prompts = written.group_by("prompt", maintain_order=True).agg(pl.col(_MEASURES).mean())
        row = dict(zip(_CONDITION, key, strict=True)) | {name: prompts[name].mean() for name in _MEASURES}
        row |= {"n_prompts": len(prompts), "n_texts": len(written), "n_failed": len(group) - len(written)}
        if len(successes := prompts["success"].drop_nulls()) >= FEWEST_TASKS:
            is_a_count = len(written) == len(prompts) and successes.is_in([0.0, 1.0]).all()
            row["ci_low"], row["ci_high"] = (
                clopper_pearson(int(successes.sum()), len(successes))
                if is_a_count
                else bootstrap_interval(successes.to_numpy(), stable_seed(seed, "steering"))
            )
        rows.append(row)
    unsteered = next((row["loss"] for row in rows if not row["strength"]), None)
    return [row | {"fluent": _is_fluent(row, unsteered)} for row in rows]


def _is_fluent(means: Row, unsteered_loss: float | None) -> bool | None:
    if unsteered_loss is None:
        return None
    if means["n_failed"]:
        return False
    return means["loss"] <= unsteered_loss + MOST_EXTRA_LOSS and means["repetition"] <= MOST_REPETITION


def _prompt_effects(texts: pl.DataFrame) -> pl.DataFrame:
    """Each prompt's mean success under each condition, as `score`, and its change from no steering, as `effect`."""
    # A text that could not be written shows nothing of what was wanted.
    scores = (
        texts.sort("sample")
        .group_by("prompt", *_CONDITION)
        .agg(score=pl.col("success").fill_null(0.0).mean())
    )
    unsteered = scores.filter(strength=0).select("prompt", unsteered="score")
    return scores.join(unsteered, on="prompt").with_columns(effect=pl.col("score") - pl.col("unsteered"))


def _one_layer_details(settings: Row) -> Row:
    """The details of a steering that has no row of `steering_details`, because it adds a direction at one layer."""
    layers = [settings["layer"]] * max(1, len(settings["features"]))
    return {"mode": "add", "layers": layers, "norms": [settings["norm"]] * len(layers)}


def _addition_rows(settings: Row, texts: pl.DataFrame, seed: int) -> dict[str, list[Row]]:
    """The rows of the claim that adding a direction changes success, at the strength that is chosen for it."""
    prompts = sorted(set(texts["prompt"]))
    held_out, chosen = grading_prompts(prompts, seed), chosen_strength(texts, settings["min_effect"], seed)
    strength = chosen and chosen["strength"]
    claim_settings = {
        "mode": "inject",
        "coefficient": strength,
        "takes_away": (strength or 0) < 0,
        "nulls": ["isotropic"],
        "fluent": chosen and chosen["fluent"],
        "untestable": _why_unjudged(settings) or _why_no_strength(len(prompts), chosen),
    }
    conditions = ["edit", "control"] if held_out else ["edit"]
    norm = hypot(*dict(zip(settings["layers"], settings["norms"], strict=True)).values())
    effects = [
        row | {"norm": abs(row["strength"]) * norm}
        for row in (_prompt_effects(texts).to_dicts() if strength else ())
        if row["strength"] in (0, strength) and row["condition"] in conditions
    ]
    tasks = [{"prompt": prompt} for prompt in held_out or prompts]
    return _claim_rows(settings, prompts, claim_settings, tasks, effects)


def _ablation_rows(
    settings: Row, texts: pl.DataFrame, ablated: pl.DataFrame, seed: int
) -> dict[str, list[Row]]:
    """The rows of the claim that removing a subject lowers success. `ablated` has its rows of `ablated_prompts`."""
    norms, unjudged = dict(ablated["prompt", "norm"].rows()), _why_unjudged(settings)
    active = [prompt for prompt, norm in norms.items() if norm != 0]
    own_texts = texts.filter(pl.col("prompt").is_in(active), condition="edit")
    outcomes = _outcomes(own_texts)
    claim_settings = {
        "mode": "ablate",
        "takes_away": True,
        "nulls": list(RANDOM_NULLS),
        "fluent": _ablation_is_fluent(own_texts, outcomes, seed),
        "untestable": unjudged,
    }
    effects = [
        row
        | {"norm": (norms[row["prompt"]] if row["condition"] == "edit" else None) if row["strength"] else 0.0}
        for row in (() if unjudged else _prompt_effects(texts).to_dicts())
        if row["condition"] != "baseline"
    ]
    tasks = ablated["prompt", "sinks"].to_dicts()
    summary = {"steer": settings["steer"], "n_active": len(active), "n_ruined": outcomes["is_ruined"].sum()}
    return _claim_rows(settings, sorted(norms), claim_settings, tasks, effects) | {
        "ablation_summary": [summary]
    }


def _outcomes(texts: pl.DataFrame) -> pl.DataFrame:
    """From a subject's texts, each prompt's change in success, as `effect`, and whether the ablation ruins its texts.

    They are ruined if they exceed a limit of fluency, or are mostly blank, and were not so without the edit. They also
    are if none could be written.
    """
    is_blank = pl.col("text").str.strip_chars() == ""
    means = (
        texts.sort("sample")
        .group_by("prompt", "strength")
        .agg(pl.col(_MEASURES).mean(), blank=is_blank.mean())
    )
    prompts = means.filter(strength=REMOVED).join(means.filter(strength=0), on="prompt", suffix="_before")
    is_ruined = (
        (pl.col("loss") > pl.col("loss_before") + MOST_EXTRA_LOSS)
        | ((pl.col("repetition") > MOST_REPETITION) & (pl.col("repetition_before") <= MOST_REPETITION))
        | ((pl.col("blank") >= 0.5) & (pl.col("blank_before") < 0.5))
    )
    return prompts.sort("prompt").select(
        effect=pl.col("success") - pl.col("success_before"),
        is_ruined=is_ruined.fill_null(pl.col("loss").is_null()),
    )


def _ablation_is_fluent(texts: pl.DataFrame, outcomes: pl.DataFrame, seed: int) -> bool | None:
    """Whether an ablation's texts are fluent in the mean, and it ruins few of them, and its effect lies in the others.

    `texts` are the subject's, on the prompts where it removes anything, and `outcomes` is what `_outcomes` gives.
    """
    if not (fluent := next((row["fluent"] for row in _means(texts, seed) if row["strength"]), None)):
        return fluent
    ruined = outcomes.filter("is_ruined")
    whole, of_ruined = (float(each["effect"].sum()) for each in (outcomes, ruined))
    return len(ruined) <= MOST_RUINED * len(outcomes) and (
        not whole or of_ruined / whole < MOST_EFFECT_OF_RUINED
    )


def family_of(steer: str) -> str:
    """Return the family of the one claim of the steering with this name. The claim's id is made from it."""
    return f"steering {steer}"


def _claim_rows(
    settings: Row, prompts: list[str], claim_settings: Row, tasks: list[Row], effects: list[Row]
) -> dict[str, list[Row]]:
    """Complete one steering's rows of `claim_settings`, `claim_tasks` and `claim_effects`.

    `tasks` are the prompts that grade it, which are numbered by their place among all `prompts`. `effects` are rows
    of `_prompt_effects`, each with its `norm`.
    """
    family = family_of(settings["steer"])
    claim = {"claim": claim_id(family)}
    shared_settings = {
        "name": settings["steer"],
        "source": "steer",
        "family": family,
        "position_rule": "all",
        "metric": "success",
        "planned_controls": settings["n_controls"],
        "stop_early": False,
    } | {name: settings[name] for name in ("subject", "layers", "features", "min_effect")}
    task_of = {row["prompt"]: str(prompts.index(row["prompt"])) for row in tasks}

    def effect_row(row: Row) -> Row:
        null = NULL_OF.get(row["condition"])
        condition = "control" if null else "edit" if row["strength"] else "reference"
        measured = {name: row[name] for name in ("control_index", "score", "effect", "norm")}
        return claim | measured | {"task": task_of[row["prompt"]], "condition": condition, "null_kind": null}

    return {
        "claim_settings": [claim | shared_settings | claim_settings],
        "claim_tasks": [
            claim | row | dict.fromkeys(("task", "counts_as"), task_of[row["prompt"]]) for row in tasks
        ],
        "claim_effects": [effect_row(row) for row in effects if row["prompt"] in task_of],
    }


def _why_unjudged(settings: Row) -> str | None:
    return None if settings["words"] or settings["judge"] else "no success was judged. Give words or a judge"


def _why_no_strength(n_prompts: int, chosen: Row | None) -> str | None:
    if n_prompts < FEWEST_PROMPTS:
        return f"a grade needs {FEWEST_PROMPTS} prompts, half to choose the strength and half to test it"
    return (
        None
        if chosen
        else "there are no texts both at strength 0 and at another strength. Run it again with both"
    )
