"""A live read through a lens, as the report shows it. A page draws the same grid as HTML, with cells to click."""

from typing import Any

import polars as pl

from dashboard.experiments.lens.figures.item import GRID, TRACE, grid_chart
from dashboard.figures.display import JobFigures
from dashboard.figures.figure import Figure
from store.experiments.lens.request import LensRead, WithLens
from store.jobs.request import LIVE_TASK
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

_MOST_POSITIONS = 16


def _says(rows: pl.DataFrame) -> str:
    output = rows.row(0, named=True)
    return (
        f"The top token of {output['label']} at each layer and position. After the last, the model's likeliest next "
        f"token is {output['token']} ({output['probability']:.2f})."
    )


LIVE_GRID = Figure(
    title="Lens grid",
    sql=f"""
SELECT *, top_token AS token FROM ({GRID}), (SELECT any_value(tokens) AS prompt_tokens FROM lens_prompts)
WHERE lens = $lens QUALIFY position > max(position) OVER () - {_MOST_POSITIONS} ORDER BY position DESC, layer DESC""",
    says=_says,
    chart=lambda rows: grid_chart(rows, rows["prompt_tokens"][0].to_list()),
    caveat=f"What a lens reads is no measured effect. A frame marks a cell whose top eight hold a word that was "
    f"asked about, and ∗ a layer without transport. Of a long text, the last {_MOST_POSITIONS} tokens are drawn.",
    columns={"position": "Position", "layer": "Layer", "token": "Top token", "probability": "Probability"},
)


def grid_parameters(request: WithLens, variant: str = "as_given") -> dict[str, Any]:
    """Return the parameters of `LIVE_GRID` for one variant of a job's prompt."""
    return {"item_set": LIVE_TASK, "item": LIVE_TASK, "variant": variant, "lens": request.lens or LOGIT_LENS}


def _drawings(reader: Reader, request: LensRead) -> list[tuple[Figure, dict[str, Any]]]:
    grid = grid_parameters(request)
    words = reader.records("SELECT DISTINCT role, concept FROM lens_concepts WHERE role = 'intermediate'")
    place = {name: value for name, value in grid.items() if name != "lens"}
    return [(LIVE_GRID, grid), *((TRACE, place | word) for word in words)]


REPORTED = JobFigures(LensRead, _drawings)
