"""Showing what a claim's behaviour is, by one of its tasks."""

from dataclasses import replace

from store.findings.claim_kinds import Row, kind_of
from store.grading.metrics import scores_answers
from store.jobs.task_request import KEPT_ALONE
from store.query.reader import Reader

SHORTEST_TASKS = """
SELECT claim, unnest(arg_min({prompt: prompt, target: target, foil: foil}, (length(prompt), task)))
FROM (FROM claim_tasks UNION ALL BY NAME FROM live_claim_tasks)
WHERE left_out IS NULL AND list_contains($claims, claim) GROUP BY claim"""
"""A query for the task with the shortest prompt of each claim in the list `$claims`."""

_LONGEST = 100


def task_in_words(task: Row) -> str:
    """Word a row of `SHORTEST_TASKS`, such as: “The keys” should go on with “ are” and not “ is”."""
    target = f" should go on with “{task['target']}”" if task["target"] else ""
    foil = f" and not “{task['foil']}”" if target and task["foil"] else ""
    return f"“{task['prompt']}”{target}{foil}"


def example(reader: Reader, claim: Row) -> str | None:
    """Word one of a claim's tasks, and what taking its subject away does to the model's answers.

    Return None unless its tasks have a target and a foil, so that an answer is right or wrong, and one is short.
    """
    if claim["foiled"] != 1 or claim["n_ahead_before"] is None or not scores_answers(claim["metric"]):
        return None
    if claim["mode"] not in ("ablate", "mean", "interchange") or claim["subject"].endswith(KEPT_ALONE):
        return None
    tasks = replace(reader, job=claim["job"]).query(SHORTEST_TASKS, {"claims": [claim["claim"]]}).to_dicts()
    if not tasks or len(f"{tasks[0]['prompt']}{tasks[0]['target']}{tasks[0]['foil']}") > _LONGEST:
        return None
    edited = (
        "the feature"
        if claim["feature"] is not None
        else f"the {kind_of(claim).subject_in_brief(claim).removeprefix('the ')}"
    )
    return (
        f"In “{claim['name']}”, {task_in_words(tasks[0])}. The model prefers the target on {claim['n_ahead_before']} "
        f"of {claim['n_active']} such tasks, and on {claim['n_ahead_after']} with {edited} "
        f"{kind_of(claim).edit_as_done(claim)}."
    )
