"""The table that tells a read's generated tokens from its prompt's."""

from store.experiments.lens.tables.reads import ITEM, ITEM_SET, VARIANT
from store.tables.schema import INT, TEXT, Column, Table

LENS_WRITTEN = Table(
    "lens_written",
    "Where the model's own continuation begins, in a live read that has one. `lens_prompts` then has the ids of both.",
    ("item_set", "item", "variant"),
    (
        ITEM_SET,
        ITEM,
        VARIANT,
        Column("first_written", INT, "The position of the first generated token."),
        Column("text", TEXT, "The generated text, with any stop token."),
    ),
)
