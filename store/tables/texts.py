"""The tables of the prompts that were given to the model, and of the feature activations in them."""

from store.tables.schema import (
    BOOL,
    CONCEPT,
    DICTIONARY,
    FEATURE,
    FLOAT32,
    INT,
    INTS,
    LAYER,
    REAL,
    REALS,
    TEXT,
    TEXTS,
    VECTOR,
    Column,
    Table,
)

PROMPT_ID = Column("prompt_id", TEXT, "The labelled prompt's zero-based place in its file.")
PROMPT = Column("prompt", TEXT, "The prompt, with its spaces.")
TASK = Column("task", TEXT, "The task's id.")
TARGET = Column("target", TEXT, "The text whose probability after the prompt is measured.")
TOKEN_IDS = Column("token_ids", INTS, "The ids submitted to the model, BOS included.")
TOKENS = Column(
    "tokens",
    TEXTS,
    "The text of each token. A character that spans several tokens may stand with the last of them.",
)
POSITION = Column("position", INT, "A zero-based index into the stored token ids, BOS included.")
ACTIVATION = Column("activation", FLOAT32, "The feature's activation at the token.")
SOURCE = Column("source", TEXT, "`prompt` for a labelled prompt, `task` for a task's prompt.")
TEXT_ID = Column("text_id", TEXT, "The `prompt_id` or the `task`, as `source` says.")

PROMPTS = Table(
    "prompts",
    "The labelled prompts and their split.",
    ("prompt_id",),
    (
        PROMPT_ID,
        CONCEPT,
        Column("pair_id", TEXT, "Shared by the wordings of one paraphrase pair within a concept."),
        Column("wording", INT, "The prompt's zero-based place in its pair."),
        Column("split", TEXT, "`train` or `test`. A pair never straddles the split."),
        PROMPT,
        TOKEN_IDS,
        TOKENS,
    ),
)

TASKS = Table(
    "tasks",
    "The causal tasks.",
    ("task",),
    (TASK, CONCEPT, PROMPT, TARGET, TOKEN_IDS, TOKENS, Column("target_ids", INTS, "The target's token ids.")),
)

INPUT_WARNINGS = Table(
    "input_warnings",
    "What may have been misread in the tasks of a test, a pair set or a live job. It is shown with their results.",
    ("source", "name", "warning"),
    (
        SOURCE._replace(description="`test`, `pairs`, or `task` for a live job on one prompt."),
        Column("name", TEXT, "The name of the test or pair set."),
        Column("warning", TEXT, "What was found, and the remedy."),
    ),
    live_twin=True,
)

TEMPLATE_TOKENS = Table(
    "template_tokens",
    "Which tokens of each prompt are the chat template's. A run without `chat` has no rows.",
    ("source", "text_id"),
    (
        SOURCE._replace(
            description="`prompt`, `task`, `lens` for a lens item, `test` for a test's task, or `pairs`."
        ),
        TEXT_ID._replace(
            description="The `prompt_id`; the `task`; `item_set/item/variant`; `test/task`; or `pairs/task`."
        ),
        Column(
            "template_positions", INTS, "The indices of the ids that hold nothing of what the user wrote."
        ),
    ),
)

ACTIVATIONS = Table(
    "activations",
    "Each active feature at each token. Zeros and masked tokens have no row.",
    ("layer", "feature", "source", "text_id", "position"),
    (LAYER, DICTIONARY, FEATURE, SOURCE, TEXT_ID, POSITION, ACTIVATION),
    by_layer=True,
    live_twin=True,
)

TOKEN_STATS = Table(
    "token_stats",
    "How well a dictionary reconstructs h at each token, as ĥ. h is the residual, or its site's output.",
    ("layer", "source", "text_id", "position"),
    (
        LAYER,
        DICTIONARY,
        SOURCE,
        TEXT_ID,
        POSITION,
        Column(
            "is_final",
            BOOL,
            "Whether this is the prompt's last token; in a chat, the last that the user wrote.",
        ),
        Column(
            "sink",
            BOOL,
            "Whether the token is an attention sink: position 0, a special token, or above ten times the prompt's "
            "median norm.",
        ),
        Column(
            "masked",
            BOOL,
            "Whether the token is left out of pooling and of peaks, as a sink under `mask_sinks` or as a chat "
            "template's token.",
        ),
        Column("norm", FLOAT32, "The length of the residual, ‖h‖."),
        Column("cosine", FLOAT32, "The cosine between the residual and its reconstruction, cos(h, ĥ)."),
        Column(
            "nmse", FLOAT32, "The normalised squared error of the reconstruction, ‖h − ĥ‖² / ‖h‖², uncentred."
        ),
        Column("n_active", INT, "The number of active features."),
        Column(
            "top5_mass",
            FLOAT32,
            "The five largest activations' share of the sum of all; 0 if no feature is active.",
        ),
        Column(
            "entropy",
            FLOAT32,
            "The entropy of the activations' shares, divided by log(n_active); 0 if fewer than two features are "
            "active.",
        ),
    ),
)

RESIDUALS = Table(
    "residuals",
    "Each labelled prompt's dense residual, from which probes are rebuilt without the model.",
    ("layer", "prompt_id"),
    (
        LAYER,
        PROMPT_ID,
        Column(
            "final", VECTOR, "The residual at the last token, or what a dictionary of another site reads."
        ),
    ),
)

RESIDUAL_SUMS = Table(
    "residual_sums",
    "Sums of the labelled prompts' unmasked residuals, which give their mean and so their variance.",
    ("layer", "first_prompt_id"),
    (
        LAYER,
        Column("first_prompt_id", TEXT, "The first of the consecutive prompts that were summed."),
        Column("total", REALS, "The sum of the residuals, or of a dictionary's site's outputs."),
        Column("total_squared_norm", REAL, "The sum of the squared norms of the vectors in `total`."),
    ),
)
