"""The screen of the whole dictionary. Its estimates never share a column with measured effects."""

from store.tables.schema import (
    CONCEPT,
    DICTIONARY,
    FEATURE,
    FLOAT32,
    INT,
    LAYER,
    REAL,
    TEXT,
    TEXTS,
    Column,
    Table,
)
from store.tables.texts import ACTIVATION, POSITION, TASK

EFFECT_ESTIMATES = Table(
    "effect_estimates",
    "The estimated effect of ablating each active feature at each unmasked token of each task.",
    ("task", "layer", "feature", "position"),
    (
        TASK,
        CONCEPT,
        LAYER,
        DICTIONARY,
        FEATURE,
        POSITION,
        ACTIVATION,
        Column("estimate", REAL, "g·Δ: the effect to first order, in nats a token. Not a measurement."),
    ),
)

ESTIMATE_ERRORS = Table(
    "estimate_errors",
    "How well the estimates of each task agree with the exact effects of the edits that were also measured.",
    ("sample", "task"),
    (
        Column("sample", TEXT, "The `strongest` estimates, a `random` sample, or `both` together."),
        TASK,
        Column("n_edits", INT, "The number of edits measured."),
        Column("spearman", REAL, "Spearman's ρ of estimate with effect; null if either is constant."),
        Column("largest_error", REAL, "The largest |estimate − effect|, in nats a token."),
    ),
)

DICTIONARY_CORRELATIONS = Table(
    "dictionary_correlations",
    "Whether the features that predict a concept better have larger estimated effects on its tasks.",
    ("concept",),
    (
        CONCEPT,
        Column("n_features", INT, "The features that have an AUROC and fire on one of the concept's tasks."),
        Column("spearman_size", REAL, "Spearman's ρ of held-out AUROC with |mean estimate|."),
        Column("spearman_signed", REAL, "The same with the signed estimate. Negative: predictors support."),
    ),
)

WINNERS = Table(
    "winners",
    "The features with the largest estimates on half of a concept's tasks. Read it through `confirmations`.",
    ("concept", "layer", "feature"),
    (
        CONCEPT,
        LAYER,
        DICTIONARY,
        FEATURE,
        Column("chosen_on", TEXTS, "The tasks whose estimates chose it."),
        Column("tested_on", TEXTS, "The concept's other tasks, on which it meets the ladder of nulls."),
        Column("chosen_estimate", REAL, "Its mean estimate over `chosen_on`; an inactive task is zero."),
    ),
)

SCREEN_EFFECTS = Table(
    "screen_effects",
    "The effect of ablating each active feature at each unmasked token of a task: measured where a task has up to "
    "1,000 of these, and else estimated along the edit, with the largest measured.",
    ("test", "task", "layer", "feature", "position"),
    (
        Column("test", TEXT, "The test whose task this is; null for the causal tasks."),
        TASK,
        CONCEPT,
        LAYER,
        DICTIONARY,
        FEATURE,
        POSITION,
        Column("token", TEXT, "The token's text."),
        ACTIVATION,
        Column(
            "effect", FLOAT32, "The exact change in the task's score, in nats. Null if it was not measured."
        ),
        Column(
            "estimate", FLOAT32, "Its integrated-gradient estimate. Null where all of a task's are measured."
        ),
    ),
)
