"""The Workbench's figure of ablating or injecting one lens direction."""

from dashboard.figures.display import JobFigures
from dashboard.figures.edit_parts import (
    CONTROL_COLUMNS,
    EFFECT_TITLE,
    FEW_CONTROLS,
    against_controls,
    times_controls,
)
from dashboard.figures.figure import Figure
from store.experiments.lens.request import LensEdit

LENS_EDIT = Figure(
    title="A lens direction against random directions",
    sql="""
SELECT * REPLACE (if(mode = 'ablate', 'Ablate', 'Inject') AS label), label AS lens_token
FROM edit_stats LEFT JOIN lens_overlaps USING (edit_id) WHERE experiment = 'lens_edit'""",
    says=lambda rows: " ".join(
        f"{row['label']} {row['lens_token']} at layer {row['layer']}, on {row['token']}: {row['effect']:+.3g} nats a "
        f"token{times_controls(row)}."
        for row in rows.to_dicts()
    ),
    chart=lambda rows: against_controls(rows, "effect", EFFECT_TITLE, "Lens direction"),
    caveat=f"An injection is as long as the ablation would be. {FEW_CONTROLS}",
    empty="Nothing was edited.",
    columns={
        "label": "Edit",
        "target": "Target",
        "norm": "Length",
        "effect": "Effect (nats)",
        "cosine": "Cosine with target",
        **CONTROL_COLUMNS,
    },
)

REPORTED = JobFigures(LensEdit, lambda *_: [(LENS_EDIT, {})])
