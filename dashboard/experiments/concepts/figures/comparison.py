"""The figure that compares two runs on each concept's selected feature."""

from dashboard.figures.comparison import bars_by_run, largest_gap_says
from dashboard.figures.figure import Figure, InComparison
from dashboard.figures.palette import guide

# `number` is not `feature`, which would link to a page of the chosen run.
SELECTIONS = Figure(
    title="Each concept's selected feature",
    sql="""
SELECT run, run = $run AS is_first, concept AS label, dictionary, layer, feature AS number, test_auroc, grade,
       CASE WHEN count(*) OVER same < 2 THEN 'In one run only'
            WHEN min(dictionary) OVER same IS DISTINCT FROM max(dictionary) OVER same OR count(dictionary) OVER same < 2
                THEN 'Not comparable: other dictionaries'
            WHEN min((layer, feature)) OVER same = max((layer, feature)) OVER same THEN 'The same feature'
            ELSE 'Another feature' END AS match
FROM selected_features
LEFT JOIN (
    SELECT run, name AS concept, concat_ws(', ', grade, verdict) AS grade FROM claims WHERE source = 'concept'
) USING (run, concept)
WINDOW same AS (PARTITION BY concept)
ORDER BY concept, is_first DESC""",
    says=lambda rows: largest_gap_says(rows, "test_auroc", "held-out AUROC"),
    chart=lambda rows: bars_by_run(rows, "test_auroc", "Held-out AUROC (0.5 is chance)") + guide(x=0.5),
    caveat="Concepts are matched by name. A feature's number holds within one dictionary only, so features of "
    "different dictionaries are never matched.",
    empty="Neither run has selected features.",
    columns={
        "label": "Concept",
        "run": "Run",
        "layer": "Layer",
        "number": "Feature",
        "match": "Across the runs",
        "test_auroc": "Held-out AUROC",
        "grade": "Grade",
    },
    comparison=InComparison("Results", 60),
)
