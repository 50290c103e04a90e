"""The table of the dose curves of claims about one feature."""

from store.tables.claims import CLAIM
from store.tables.schema import REAL, TEXT, Column, Table
from store.tables.texts import TASK

CLAIM_DOSES = Table(
    "claim_doses",
    "The effect on an active task of a multiple of a claim's edit. A study measures it, without controls, for each "
    "`robust` claim about one feature.",
    ("claim", "task", "dose"),
    (
        CLAIM,
        TASK,
        Column("counts_as", TEXT, "Tasks with the same value here count as one."),
        Column(
            "dose",
            REAL,
            "The multiple of the claim's edit. For an ablation, 1 removes a feature, 0.5 halves it and −1 doubles it.",
        ),
        Column("effect", REAL, "The change in the task's score."),
    ),
)
