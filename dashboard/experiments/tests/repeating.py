"""Asking a claim again as a test. That suits any claim that one edit changes a score on some tasks."""

import json
from dataclasses import replace
from typing import Any, get_args

from duckdb import ConstantExpression

from dashboard.components import forms
from dashboard.components.context import current_reader, current_run, query, site_of
from dashboard.components.repeating import direction_in, own_keywords, request_of, stored_tasks
from dashboard.slots import Repeat
from store.disk.weights import lens_entries
from store.errors import TwinLensError
from store.experiments.tests.request import Hypothesis
from store.findings.claim_kinds import Row
from store.grading.metrics import DEFAULT_METRIC, default_min_effect
from store.grading.rules import CUT

_ASKED_AS_TESTS = ("test", "sweep", "screen")
"""The sources whose claims can come from a `Hypothesis`. A screen's can also come from the study's own tasks."""
_SOURCES = (*_ASKED_AS_TESTS, "concept", "baseline", "pairs", "lens")
_TASKS = "FROM (FROM claim_tasks UNION ALL BY NAME FROM live_claim_tasks) WHERE claim = $claim"
_MEMBER = 'SELECT layer, "index" FROM sweep_members WHERE claim = $claim'
_DIFFERENCES = "(SELECT *, 0 AS component, difference AS vector FROM baseline_directions)"
_RESTORES = "The claim restores the behaviour and a test breaks it, so the verdict is reversed."


def way_to_repeat(claim: Row) -> Repeat | None:
    if claim["source"] not in _SOURCES:
        return None
    request = request_of(claim, Hypothesis) if claim["source"] in _ASKED_AS_TESTS else None
    asked = own_keywords(request) if request else {}
    if (subject := _subject(claim, asked)) is None:
        return None
    metric = asked.get("metric", claim["metric"])
    keywords = subject | {
        "mode": None if claim["mode"] == CUT else claim["mode"],
        "coefficient": claim["coefficient"],
        "positions": _positions(claim),
        "metric": None if metric == DEFAULT_METRIC else metric,
        "controls": claim["planned_controls"],
        "min_effect": None
        if claim["min_effect"] == default_min_effect(claim["metric"])
        else claim["min_effect"],
        "stop_early": None if claim["stop_early"] else False,
        "reference": asked.get("reference"),
    }
    # A restoring patch is the one interchange whose rising score supports its claim.
    restores = claim["mode"] == "interchange" and not (claim["takes_away"] or keywords.get("keep"))
    return Repeat(
        Hypothesis,
        stored_tasks(_TASKS, claim=claim["claim"]),
        {name: value for name, value in keywords.items() if value is not None},
        [_RESTORES] if restores else [],
    )


def _subject(claim: Row, asked: dict[str, Any]) -> dict[str, Any] | None:
    """Return the keywords that name a claim's subject. `asked` has those of the test that it came from, if any."""
    if claim["features"]:
        return forms.feature_fields(list(zip(claim["layers"], claim["features"], strict=True)))
    layers = {"layer": claim["layer"] if claim["layer"] is not None else sorted(claim["layers"])}
    if claim["source"] == "lens":
        lens = max(
            (name for name in lens_entries(current_run()) if claim["label"].startswith(f"{name}:")), key=len
        )
        return layers | {"token": claim["label"].removeprefix(f"{lens}:"), "lens": lens}
    if "token" in asked:
        return layers | {"token": asked["token"], "lens": asked.get("lens")}
    if claim["source"] == "baseline":
        return layers | _difference_of_means(claim)
    if "direction" in asked:
        return layers | _given_direction(claim, asked)
    if asked.get("over") in ("heads", "neurons"):
        reader = replace(current_reader(), job=claim["job"])
        return {asked["over"]: query(_MEMBER, reader, claim=claim["claim"]).rows()}
    return {name: asked[name] for name in ("heads", "neurons", "edges", "keep") if name in asked} or None


def _difference_of_means(claim: Row) -> dict[str, Any]:
    site = site_of(claim["layer"]).get("writes", "resid")
    if site not in get_args(Hypothesis.model_fields["site"].annotation):
        raise TwinLensError(f"Its direction lies at the site {site}, where a test takes none.")
    if (
        direction := direction_in(claim, _DIFFERENCES, f"concept = {ConstantExpression(claim['name'])}")
    ) is None:
        raise TwinLensError("This run does not hold its direction.")
    return {"direction": direction, "site": None if site == "resid" else site}


def _given_direction(claim: Row, asked: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for a test's own direction: as it is stored with the claim or with the study's fit."""
    fit = f"fit_id IN (SELECT fit_id FROM test_fits WHERE claim = {ConstantExpression(claim['claim'])})"
    if stored := direction_in(claim) or direction_in(claim, "fit_directions", f"condition = 'fit' AND {fit}"):
        rank = len(stored.bases[0])
        return {"direction": stored, "site": asked.get("site"), "rank": rank if rank > 1 else None}
    return {name: asked.get(name) for name in ("direction", "site", "rank")} | {"layer": claim["layers"]}


def _positions(claim: Row) -> str | list[int]:
    """Return a claim's position rule. One that gives each task its own token becomes that token's index."""
    if (rule := claim["position_rule"]) != "read":
        return json.loads(rule) if rule.startswith("[") else rule
    edited = query(
        f"SELECT positions[1], positions[1] - len(token_ids) {_TASKS}", claim=claim["claim"]
    ).rows()
    from_start, from_end = map(set, zip(*edited, strict=True))
    if from_end == {-1}:
        return "last"
    if len(indices := min(from_end, from_start, key=len)) > 1:
        raise TwinLensError("Each of its tasks is edited at another token, and a test has one rule for all.")
    return list(indices)
