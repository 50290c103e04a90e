"""Choosing the dictionary screen's winners on half of the tasks, so that the other half can test them."""

import random
from collections import defaultdict

from compute.analysis.signed import verdicts_for
from compute.inputs.repeats import plain
from compute.pipeline.stages import Analysis
from store.hashing import stable_seed
from store.query.reader import Reader
from store.tables.schema import Rows

MAX_WINNERS = 10

_WINNERS = """
WITH halves AS (
    SELECT concept, list(task ORDER BY task) FILTER (list_contains($choosing, task)) AS chosen_on,
           list(task ORDER BY task) FILTER (NOT list_contains($choosing, task)) AS tested_on
    FROM tasks
    GROUP BY concept
), candidates AS (
    SELECT concept, layer, dictionary, feature, chosen_on, tested_on,
           sum(estimate ORDER BY task) FILTER (list_contains(chosen_on, task)) / len(chosen_on) AS chosen_estimate
    FROM peak_estimates JOIN halves USING (concept)
    GROUP BY concept, layer, dictionary, feature, chosen_on, tested_on
    -- Of the other half, the choice sees only whether the feature fires: never an outcome.
    HAVING chosen_estimate <> 0 AND bool_or(list_contains(tested_on, task))
)
FROM candidates
ORDER BY row_number() OVER (PARTITION BY concept ORDER BY abs(chosen_estimate) DESC, layer, feature),
         abs(chosen_estimate) DESC, concept
LIMIT $most
"""


def choosing_tasks(reader: Reader, seed: int) -> list[str]:
    """A random half of each concept's distinct prompts, rounded down.

    Tasks with one prompt stay together, as do those whose prompts differ only in spaces, case or Unicode form.
    """
    prompts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    first: dict[tuple[int, ...], str] = {}
    for task in reader.records("SELECT task, concept, prompt, token_ids FROM tasks ORDER BY token_ids, task"):
        alike = first.setdefault(tuple(task["token_ids"]), plain(task["prompt"] or task["task"]))
        prompts[task["concept"]][alike].append(task["task"])
    return [
        task
        for concept, own in prompts.items()
        for tasks in random.Random(stable_seed(seed, "halves", concept)).sample(
            [*own.values()], len(own) // 2
        )
        for task in tasks
    ]


def _compute(reader: Reader, seed: int) -> Rows:
    """Each concept's best comes before any concept's second."""
    choosing = choosing_tasks(reader, seed)
    return {
        "winners": reader.query(_WINNERS, {"choosing": choosing, "most": MAX_WINNERS}) if choosing else []
    }


WINNERS = Analysis(
    name="winners",
    summary="Choose the screen's strongest features on half of the tasks",
    version=1,
    needs=("tasks", "dictionary_screen"),
    reads=("peak_estimates",),
    compute=_compute,
)
CONFIRMATION_SIGNS = verdicts_for("confirmation", "confirmation")
