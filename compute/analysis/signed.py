"""Signed inference: which way do an experiment's edits move the target?"""

from typing import Any

import numpy as np

from compute.analysis.resampling import bootstrap_interval
from compute.pipeline.stages import Analysis
from store.hashing import stable_seed
from store.query.reader import Reader

_SIGNED = """
SELECT experiment, policy, mode, list(effect ORDER BY task, edit_id) FILTER (active) AS values
FROM effects
WHERE experiment = ? AND condition = 'edit' AND own_target
GROUP BY ALL
"""


def signed_tests(reader: Reader, seed: int, experiment: str) -> list[dict[str, Any]]:
    """Rows of `signed_tests` for one experiment."""
    rows = reader.records(_SIGNED, [experiment])
    for row in rows:
        effects = np.array(row.pop("values") or [])
        row["ci_low"], row["ci_high"] = bootstrap_interval(effects, stable_seed(seed, row))
    return rows


def verdicts_for(experiment: str, stage: str) -> Analysis:
    """Declare this in a module of this package, and the experiment's ablations appear in `verdicts`.

    They do so only once the whole stage has run, since the correction depends on how many are tested.
    """
    return Analysis(
        name=f"{stage}_signs",
        summary=f"Summarise the signed effects of the stage {stage}",
        version=1,
        needs=(stage,),
        compute=lambda reader, seed: {"signed_tests": signed_tests(reader, seed, experiment)},
    )


CAUSAL_SIGNS = verdicts_for("causal", "causal")
