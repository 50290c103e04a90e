"""The figure that compares two runs on FeatureLens's ratio."""

from dashboard.experiments.featurelens.figures.causal import POLICY_IN_WORDS
from dashboard.figures.comparison import bars_by_run, largest_gap_says
from dashboard.figures.figure import Figure, InComparison
from dashboard.figures.palette import guide

RATIOS = Figure(
    title="FeatureLens's ratio",
    sql=f"""
SELECT *, run = $run AS is_first, {POLICY_IN_WORDS} AS label
FROM causal_summary WHERE null_kind = 'isotropic' ORDER BY policy DESC, is_first DESC""",
    says=lambda rows: largest_gap_says(rows, "ratio", "ratio"),
    chart=lambda rows: (
        bars_by_run(rows, "ratio", "Size of the edits' effect over the controls'") + guide(x=1)
    ),
    caveat="The runs may differ in tasks and in coverage, and no test of the difference is made.",
    empty="Neither run has edits by FeatureLens's protocol.",
    columns={
        "label": "Edited",
        "run": "Run",
        "n_active": "Active tasks",
        "n_tasks": "Tasks",
        "ratio": "Ratio",
        "advantage": "Advantage (nats)",
        "p_value": "p",
    },
    comparison=InComparison("Results", 10),
)
