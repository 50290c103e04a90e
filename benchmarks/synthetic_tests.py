"""Made-up tests for the synthetic run: many claims on few tasks, and a few claims on very many.

They lie on disk as a study's do. Each test is one unit with a hashed id, and the writer merges their files.
"""

from itertools import cycle
from math import ceil
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa

from store.disk.writer import Writer
from store.experiments.tests.request import UNNAMED_FAMILY
from store.grading.grades import grade_claims
from store.grading.rules import claim_id
from store.jobs.task_request import features_in_words
from store.query.reader import Reader
from store.tables.schema import Table, as_frame

SHARE_OF_ROWS = {1: 0.3, 10: 0.5, 100: 0.2}
"""For tests with so many times the 48 tasks of the example's test, their share of all rows of effects."""
STRENGTHS = (1, 0.005, 0.0001)
"""The tests take turns to have these multiples of the example's effect, which are `robust`, `small` and `chance`."""
CONTROLS, CONTROL_SPREAD = 199, 0.05
SAME_FEATURE_EVERY = 20
"""One test in so many edits the example's own feature. The others each edit a random one."""

_OF_THE_TEST = f"claim = (SELECT claim FROM claim_settings WHERE family = '{UNNAMED_FAMILY}')"
_EFFECTS = f"""
WITH measured AS (SELECT * EXCLUDE (run, unit) FROM claim_effects WHERE {_OF_THE_TEST}), with_controls AS (
    FROM measured WHERE condition <> 'control' OR null_kind = 'active_feature'
    UNION ALL
    SELECT measured.* REPLACE ('control' AS condition, kind AS null_kind, j::INTEGER AS control_index)
    FROM measured, range({CONTROLS}) numbers(j), (VALUES ('isotropic'), ('covariance')) kinds(kind)
    WHERE condition = 'edit'
)
SELECT with_controls.* REPLACE (task || '-' || copy AS task) FROM with_controls, range(?) copies(copy)"""
_TASKS = f"""
SELECT t.* EXCLUDE (run, unit) REPLACE (task || '-' || copy AS task, counts_as || copy AS counts_as)
FROM claim_tasks t, range(?) copies(copy) WHERE {_OF_THE_TEST}"""


def add_tests(writer: Writer, reader: Reader, n_rows: int) -> None:
    """Add tests with at least `n_rows` effects in all. Each has all of its controls, and is a family of its own.

    The first test of each size and strength is graded, and the others take its grade.
    """
    rng = np.random.default_rng(0)
    [example] = reader.records(f"SELECT * EXCLUDE (run, unit) FROM claim_settings WHERE {_OF_THE_TEST}")
    width = reader.runs()[0].manifest().provenance["dictionaries"][0]["width"]
    grades = []
    for n_copies, share in SHARE_OF_ROWS.items():
        tasks = as_frame("claim_tasks", reader.query(_TASKS, [n_copies]))
        effects = as_frame("claim_effects", reader.query(_EFFECTS, [n_copies]))
        grade_by_strength: dict[float, dict] = {}
        for number, strength in zip(range(ceil(n_rows * share / len(effects))), cycle(STRENGTHS)):
            feature = int(rng.integers(width)) if number % SAME_FEATURE_EVERY else example["features"][0]
            settings = _settings(example, f"{len(tasks)} tasks, number {number}", feature)
            claim = pl.lit(settings["claim"])
            rows = {
                "claim_settings": as_frame("claim_settings", [settings]),
                "claim_tasks": tasks.with_columns(claim=claim),
                "claim_effects": _drawn(effects, strength, rng).with_columns(claim=claim),
            }
            if strength not in grade_by_strength:
                [grade_by_strength[strength]] = grade_claims(rows.__getitem__, 0)
            grades.append(grade_by_strength[strength] | {"claim": settings["claim"]})
            with patch.object(Table, "conform", _already_sorted):
                writer.add(f"synthetic_test_{settings['claim']}", "tests", rows)
    writer.add("synthetic_grades", "test_grades", {"claim_grades": grades})
    writer.compact()


def _settings(example: dict, name: str, feature: int) -> dict:
    return example | {
        "claim": claim_id(name),
        "name": name,
        "family": name,
        "features": [feature],
        "subject": features_in_words([(example["layers"][0], feature)]),
        "planned_controls": CONTROLS,
        "stop_early": False,
    }


def _drawn(effects: pl.DataFrame, strength: float, rng: np.random.Generator) -> pl.DataFrame:
    """Scale the edit's effects, and draw new ones for the controls, so that no two tests compress as one."""
    noise = pl.Series(rng.normal(0, CONTROL_SPREAD, len(effects)))
    effect = pl.when(pl.col("condition") == "control").then(noise).otherwise(pl.col("effect") * strength)
    return effects.with_columns(effect=effect, score=pl.col("score") - pl.col("effect") + effect)


def _already_sorted(table: Table, rows: pl.DataFrame) -> pa.Table:
    """Stand in for `Table.conform`, which would check and sort each copy of the same rows again."""
    return rows.to_arrow().cast(pa.schema([(column.name, column.arrow) for column in table.fields]))
