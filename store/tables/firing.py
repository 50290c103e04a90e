"""Where features fire: the contrast batch, the cues and the corpus."""

from store.schema import CONCEPT, INT, Column, Table
from store.tables.texts import PROMPT_ID

CONTRAST_PROMPTS = Table(
    "contrast_prompts",
    "The batch of concept contrast and discovery: the first wording of each concept's first pairs.",
    ("concept", "place"),
    (
        PROMPT_ID,
        CONCEPT,
        Column("place", INT, "The pair's zero-based place within its concept, in file order."),
    ),
)
