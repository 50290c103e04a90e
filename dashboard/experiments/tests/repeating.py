"""Asking a claim again as a test. That suits any claim about features, heads or neurons, and a stored direction."""

import csv
import json
from dataclasses import replace
from io import StringIO
from typing import Any

from duckdb import ConstantExpression

from dashboard.components import forms
from dashboard.components.context import current_reader, current_run, query, site_of
from dashboard.components.repeating import Code, own_keywords, python_call, request_of, stored_tasks
from dashboard.components.request_page import FormValues
from dashboard.components.task_input import pasted
from dashboard.experiments.tests.form import values_of
from dashboard.slots import Repeat
from store.experiments.tests.request import Hypothesis
from store.findings.claim_kinds import Row
from store.grading.metrics import DEFAULT_METRIC, is_function
from store.grading.rules import CUT
from store.jobs import limits
from store.jobs.files import Attached
from store.jobs.request import validated

_KEY_PREFIX = "claim:"
_TASKS = "FROM (FROM claim_tasks UNION ALL BY NAME FROM live_claim_tasks) WHERE claim = $claim"
_MEMBER = 'SELECT layer, "index" FROM sweep_members WHERE claim = $claim'


def way_to_repeat(claim: Row) -> Repeat | None:
    if (keywords := _keywords(claim)) is None:
        return None
    # A restoring patch is the one interchange whose rising score supports its claim.
    restores = claim["mode"] == "interchange" and not (claim["takes_away"] or keywords.get("keep"))
    notes = (
        ["The claim restores the behaviour and a test breaks it, so the verdict is reversed."]
        if restores
        else []
    )
    form = Hypothesis.page if _fits_form(claim, keywords) else None
    return Repeat(lambda: python_call(Hypothesis, _tasks(claim), keywords, notes), form)


def values_like(claim: Row) -> FormValues | None:
    """Return the values with which the form would ask a claim again, or None if it cannot."""
    if (keywords := _keywords(claim)) is None or not _fits_form(claim, keywords):
        return None
    controls = min(keywords["controls"], limits.MAX_CONTROLS)
    request = validated(Hypothesis, **keywords | {"tasks": _as_pasted(_tasks(claim)), "controls": controls})
    return values_of(request) | ({"stored": _KEY_PREFIX + claim["claim"]} if _vector_sql(claim) else {})


def stored_direction(key: str) -> Attached | None:
    """Return the direction of the claim that a key names, if the store holds it."""
    sql = "FROM claim_details WHERE $prefix || claim = $key"
    for claim in query(sql, prefix=_KEY_PREFIX, key=key).to_dicts():
        if vector_sql := _vector_sql(claim):
            return forms.attached_vector(claim["subject"], query(vector_sql).item())
    return None


def _keywords(claim: Row) -> dict[str, Any] | None:
    """Return the keywords of `session.test` that make a claim's edit, or None if a test cannot make it."""
    if claim["metric"] == "success" or claim["mode"] == "swap" or claim["position_rule"] == "read":
        return None
    asked = request_of(claim, Hypothesis) if claim["source"] in ("test", "sweep", "screen") else None
    own, rule = own_keywords(asked) if asked else {}, claim["position_rule"]
    if (subject := _subject(claim, own)) is None:
        return None
    keywords = subject | {
        "mode": None if claim["mode"] == CUT else claim["mode"],
        "coefficient": claim["coefficient"],
        "positions": json.loads(rule) if rule.startswith("[") else rule,
        "metric": Code(claim["metric"].split()[-1]) if is_function(claim["metric"]) else claim["metric"],
        "controls": claim["planned_controls"],
        **{name: own.get(name) for name in ("min_effect", "reference", "stop_early")},
    }
    return {name: value for name, value in keywords.items() if value not in (None, DEFAULT_METRIC)}


def _subject(claim: Row, asked: dict[str, Any]) -> dict[str, Any] | None:
    """Return the keywords that name a claim's subject. `asked` has those of the test that it came from, if any."""
    layers = claim["layer"] if claim["layer"] is not None else claim["layers"]
    if claim["features"]:
        if claim["layer"] is None:
            return {"features": list(zip(claim["layers"], claim["features"], strict=True))}
        return {"layer": layers, "features": claim["features"]}
    if sql := _vector_sql(claim):
        site = asked.get("site") if asked else site_of(claim["layer"]).get("writes")
        vector = Code(f"twinlens.open(store).sql({sql!r}).item().to_numpy()")
        return {"direction": vector, "layer": layers, "site": None if site == "resid" else site}
    if "direction" in asked:
        return {name: asked.get(name) for name in ("direction", "site", "rank")} | {"layer": layers}
    if asked.get("over") in ("heads", "neurons"):
        reader = replace(current_reader(), job=claim["job"])
        return {asked["over"]: query(_MEMBER, reader, claim=claim["claim"]).rows()}
    return {name: asked[name] for name in ("heads", "neurons", "edges", "keep") if name in asked} or None


def _vector_sql(claim: Row) -> str | None:
    """Return a query for a claim's direction, if the run holds it: a difference of means, or one layer of a fit."""
    if claim["features"] or claim["layer"] is None:
        return None
    run, name, claim_id = (
        ConstantExpression(each) for each in (current_run().name, claim["name"], claim["claim"])
    )
    where = f"run = {run} AND layer = {claim['layer']}"
    if claim["source"] == "baseline":
        sql = f"SELECT difference FROM baseline_directions WHERE {where} AND concept = {name}"
    else:
        fit = f"SELECT fit_id FROM (FROM test_fits UNION ALL BY NAME FROM live_test_fits) WHERE claim = {claim_id}"
        sql = f"SELECT vector FROM fit_directions WHERE {where} AND condition = 'fit' AND fit_id IN ({fit})"
    return sql if len(query(sql)) == 1 else None


def _fits_form(claim: Row, keywords: dict[str, Any]) -> bool:
    """Tell whether the form has a field for all that decides a claim's effect."""
    has_several_dictionaries = "features" in keywords and "layer" not in keywords
    is_at_a_site = keywords.get("site") in (None, "attn", "mlp")
    return is_at_a_site and not (
        has_several_dictionaries
        or is_function(claim["metric"])
        or {"rank", "reference", "edges"} & keywords.keys()
    )


def _tasks(claim: Row) -> list[dict[str, Any]]:
    return stored_tasks(_TASKS, claim=claim["claim"])


def _as_pasted(tasks: list[dict[str, Any]]) -> Attached:
    """Write tasks as a user would paste them: as a table, or as JSON if an answer is a list."""
    if any(isinstance(value, list) for task in tasks for value in task.values()):
        return pasted("[\n" + ",\n".join(json.dumps(task, ensure_ascii=False) for task in tasks) + "\n]")
    columns = list(dict.fromkeys(name for task in tasks for name in task))
    writer = csv.DictWriter(text := StringIO(), columns, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    writer.writerows(tasks)
    return pasted(text.getvalue())
