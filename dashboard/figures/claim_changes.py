"""The figure that compares two runs on the claims that both have. `$run` is the first run."""

from typing import Any

import polars as pl

from dashboard.figures.claims import by_metric
from dashboard.figures.feature_changes import MOST_DRAWN, NO_CHANGE, dumbbells
from dashboard.figures.figure import Figure, InComparison
from store.findings.claims import number
from store.findings.metrics import after_number, unit_of_rows
from store.findings.words import counted, listed


def _says(rows: pl.DataFrame) -> str:
    row, n_regraded = rows.row(0, named=True), (rows["first_grade"] != rows["second_grade"]).sum()
    names = listed(rows.filter(pl.col("first_grade") != pl.col("second_grade"))["label"])
    text = f"Of {counted(len(rows), 'claim')} in both runs, the grade or the verdict differs for {n_regraded}"
    text += f": {names}." if names else "."
    if abs(row["second"] - row["first"]) <= NO_CHANGE:
        return f"{text} No effect differs."
    first, second = (
        f"{number(row[side])}{after_number(row['metric'])} ({row[f'{side}_grade']}) in {row[f'{side}_run']}"
        for side in ("first", "second")
    )
    return f"{text} The effect differs most for “{row['label']}”: {first}, and {second}."


def _chart(rows: pl.DataFrame) -> Any:
    return by_metric(rows, lambda part: dumbbells(part, f"Mean effect ({unit_of_rows(part)})", zero=True))


CLAIM_CHANGES = Figure(
    title="Claims that both runs have",
    sql=f"""
WITH own AS (
    SELECT *, count(*) OVER (PARTITION BY run, source, name) AS n_of_name, concat_ws(', ', grade, verdict) AS graded
    FROM claim_details WHERE NOT live
)
SELECT a.name || ' (' || source || if(a.n_of_name + b.n_of_name > 2, ', ' || a.subject, '') || ')' AS label, metric,
       a.run AS first_run, a.subject AS first_subject, a.mean_effect AS first, a.graded AS first_grade,
       b.run AS second_run, b.subject AS second_subject, b.mean_effect AS second, b.graded AS second_grade
FROM own a JOIN own b USING (source, name, mode, metric)
WHERE a.run = $run AND b.run <> $run AND first IS NOT NULL AND second IS NOT NULL
  AND (a.n_of_name + b.n_of_name = 2 OR a.subject = b.subject AND a.dictionary IS NOT DISTINCT FROM b.dictionary)
ORDER BY abs(second - first) <= {NO_CHANGE}, metric <> 'logprob', metric, abs(second - first) DESC, label""",
    says=_says,
    chart=_chart,
    caveat="Claims are matched by their kind, name, edit and metric, and by their subject where a name has several. "
    f"Their tasks and subjects may differ, so a difference is no test. The chart has the {MOST_DRAWN} largest.",
    empty="The two studies have no claim of the same kind and name.",
    columns={
        "label": "Claim",
        "first_subject": "Subject in this run",
        "first": "Effect ({unit})",
        "first_grade": "Grade",
        "second_subject": "Subject in the other",
        "second": "Its effect",
        "second_grade": "Its grade",
    },
    comparison=InComparison("Results", 5),
)
