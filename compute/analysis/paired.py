"""Paired inference over tasks: do the edits move the target more than their controls do?"""

from typing import Any

import numpy as np

from compute.analysis.resampling import bootstrap_interval, sign_flip_p
from compute.stages import Analysis
from store.hashing import stable_seed
from store.reader import Reader
from store.tables.effects import PAIRED_TESTS

_GROUPS = f"""
SELECT {", ".join(PAIRED_TESTS.key)}, list(edit - control ORDER BY task) AS differences
FROM paired_tasks
WHERE experiment = ?
GROUP BY ALL
"""


def paired_tests(reader: Reader, seed: int, experiment: str) -> list[dict[str, Any]]:
    """Rows of `paired_tests` for one experiment. Each is seeded from its key, not from its place."""
    rows = reader.records(_GROUPS, [experiment])
    for row in rows:
        differences = np.array(row.pop("differences"))
        own_seed = stable_seed(seed, row)
        row["ci_low"], row["ci_high"] = bootstrap_interval(differences, own_seed)
        row["p_value"] = sign_flip_p(differences, own_seed)
    return rows


CAUSAL_TESTS = Analysis(
    name="causal_tests",
    summary="Test the edits against their controls over tasks",
    version=1,
    needs=("causal",),
    compute=lambda reader, seed: {"paired_tests": paired_tests(reader, seed, "causal")},
)
