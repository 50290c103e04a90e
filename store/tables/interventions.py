"""What the exploratory edits record beside `effects`: greedy text and decoder geometry."""

from store.tables.effects import EDIT_ID, EXPERIMENT
from store.tables.schema import CONCEPT, DICTIONARY, INT, INTS, LAYER, REAL, TEXT, Column, Table
from store.tables.texts import POSITION, PROMPT, TASK

GREEDY_TEXTS = Table(
    "greedy_texts",
    "The prompt's greedy continuation of up to 12 tokens, without an edit and with it in the prompt pass.",
    ("experiment", "edit_id"),
    (
        EXPERIMENT,
        EDIT_ID,
        Column("text_before", TEXT, "The greedy continuation without the edit."),
        Column("text_after", TEXT, "The greedy continuation with the edit."),
        Column("ids_before", INTS, "The token ids of `text_before`."),
        Column("ids_after", INTS, "The token ids of `text_after`."),
    ),
)

DECODER_PAIRS = Table(
    "decoder_pairs",
    "Each pair of decoder directions in a group of features at one token.",
    ("task", "layer", "position", "feature_a", "feature_b"),
    (
        TASK,
        CONCEPT,
        PROMPT,
        LAYER,
        DICTIONARY,
        POSITION,
        Column("token", TEXT, "The text of the token at which the features are read."),
        Column("features", INTS, "The whole group."),
        Column("feature_a", INT, "The pair's feature that comes first in the group."),
        Column("feature_b", INT, "The pair's other feature."),
        Column("cosine", REAL, "The cosine of their decoder directions; null if one has no length."),
        Column("norm_a", REAL, "The length of `feature_a`'s ablation at the token; 0 if it is inactive."),
        Column("norm_b", REAL, "The same for `feature_b`."),
    ),
)
