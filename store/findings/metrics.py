"""The words for each metric and for its unit, in sentences, on axes and in the headings of tables."""

import polars as pl

from store.grading.metrics import DEFAULT_METRIC, FUNCTION_PREFIX, is_function

_UNITS = {"logprob": "nats", "prob": "probability", "kl": "nats of KL"}
_WITH_AND_WITHOUT_FOIL = {
    "logprob": ("log p(target) − log p(foil)", "the target's log probability per token"),
    "prob": ("p(target) − p(foil)", "the target's probability"),
}


def with_metric(relation: str, source: str) -> str:
    """Return SQL for a table or subquery with the further column `metric`.

    `source` is `test`, `pairs` or `circuit`, and the relation has a column of that name, which holds each
    request's name.
    """
    chosen = f"(SELECT name AS {source}, metric FROM metric_settings WHERE source = '{source}')"
    return (
        f"(SELECT * REPLACE (coalesce(metric, '{DEFAULT_METRIC}') AS metric) "
        f"FROM {relation} LEFT JOIN {chosen} USING ({source}))"
    )


def unit_name(metric: str) -> str:
    """Return the name of a metric's unit for an axis or a heading, such as "nats" or "probability"."""
    if is_function(metric):
        return f"units of {metric.removeprefix(FUNCTION_PREFIX)}"
    return _UNITS.get(metric, metric)


def unit_of_rows(rows: pl.DataFrame) -> str:
    """Return the name of the unit of some rows that have the column `metric`."""
    metrics = rows["metric"].unique()
    return unit_name(metrics[0]) if len(metrics) == 1 else "in the unit of its metric"


def after_number(metric: str) -> str:
    """Return the unit as it follows a number in a sentence that does not name the metric, such as " nats"."""
    return " in probability" if metric == "prob" else f" {unit_name(metric)}"


def score_name(metric: str, foiled: float | None, has_lists: bool = False) -> str:
    """Return the words for a score. `foiled` is the share of the tasks that have a foil."""
    if metric == "kl":
        return "−KL(clean ‖ edited)"
    if metric not in _WITH_AND_WITHOUT_FOIL:
        return f"the {metric}"
    if foiled not in (0, 1):
        return "the score"
    if has_lists and not foiled:
        return f"the {'log of the ' if metric == 'logprob' else ''}targets' summed probability"
    return _WITH_AND_WITHOUT_FOIL[metric][0 if foiled else 1]
