"""The tables of edits at one token: their effects, those of their controls, and the text generated under them."""

from store.tables.schema import BOOL, CONCEPT, DICTIONARY, INT, INTS, LAYER, REAL, REALS, TEXT, Column, Table
from store.tables.texts import POSITION, PROMPT, TARGET, TASK

EXPERIMENT = Column("experiment", TEXT, "The experiment that listed the edit.")
EDIT_ID = Column("edit_id", TEXT, "The edit's id. Its reference row and its controls have the same one.")
POLICY = Column(
    "policy", TEXT, "How the token was chosen, such as `final_token` or `max_feature_activation`."
)
NULL_KIND = Column("null_kind", TEXT, "What the controls are drawn from, such as `isotropic`.")
PLANNED = Column(
    "planned_controls",
    INT,
    "For a control drawn with `stop_early`, the number of its kind that would have been drawn without it. "
    "Else null.",
)

EFFECTS = Table(
    "effects",
    "The effect on a target of an edit at one token, of no edit, and of each of the edit's controls.",
    ("experiment", "edit_id", "target", "condition", "null_kind", "control_index"),
    (
        EXPERIMENT,
        EDIT_ID,
        TASK,
        CONCEPT,
        POLICY,
        PROMPT,
        TARGET,
        LAYER,
        POSITION,
        Column(
            "direction", TEXT, "The kind of direction that is edited: `feature`, `set`, `baseline` or `lens`."
        ),
        DICTIONARY,
        Column("features", INTS, "The edited features; empty for a direction that is not an SAE's."),
        Column("mode", TEXT, "`ablate`, `scale` or `inject`."),
        Column(
            "coefficient", REAL, "The factor on the activation (0 for an ablation), or the amount injected."
        ),
        Column("condition", TEXT, "`reference` (a delta of zero), `edit` or `control`."),
        NULL_KIND,
        Column("control_index", INT, "The control's zero-based number among those of its kind."),
        Column("norm", REAL, "The length of the delta, which is the vector that the edit adds."),
        Column("effect", REAL, "The change in mean log probability per target token, in nats."),
        Column("js", REAL, "Jensen-Shannon divergence from the reference at the last prompt token, in nats."),
        Column("label", TEXT, "The name of a direction that is not an SAE's, such as a lens's token."),
        Column("token", TEXT, "The text of the edited token."),
        Column(
            "activations", REALS, "The activation of each of `features` at the edited token, before the edit."
        ),
        Column("active", BOOL, "Whether any edited feature fires there. If not, an ablation tests nothing."),
        Column("own_target", BOOL, "Whether `target` is the task's own, not an alternative."),
        Column(
            "n_target_tokens",
            INT,
            "The number of tokens in the target. Times `effect`, it gives the change in the whole target's log "
            "probability.",
        ),
        Column("logprob", REAL, "Mean log probability per target token under this row's delta."),
        Column("first_logprob", REAL, "Log probability of the target's first token."),
        Column("first_effect", REAL, "The change in `first_logprob`."),
        Column("first_rank", INT, "1 + the number of logits above that of the target's first token."),
        Column("top1_changed", BOOL, "Whether the most likely next token differs from the reference's."),
        Column(
            "drift",
            REAL,
            "The reference's `logprob` less that of an unbatched pass: numerical noise. It is measured on a "
            "sample of the prompts, and null for the others.",
        ),
        Column(
            "drift_js",
            REAL,
            "The Jensen-Shannon divergence between the reference and an unbatched pass: numerical noise.",
        ),
        PLANNED,
    ),
    live_twin=True,
)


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
