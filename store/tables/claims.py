"""The tables of claims: what each edits, its tasks, the effects of its edit and controls, and its grade."""

from store.tables.effects import NULL_KIND
from store.tables.schema import BOOL, DICTIONARY, INT, INTS, LAYER, REAL, TEXT, TEXTS, VECTOR, Column, Table
from store.tables.texts import PROMPT, TARGET, TASK, TOKEN_IDS, TOKENS

CLAIM = Column(
    "claim", TEXT, "The claim's id. A live claim's differs from that of the same claim in a study."
)
FOIL = Column("foil", TEXT, "The text that the target is scored against, if any.")
COUNTERFACTUAL = Column("counterfactual", TEXT, "The prompt that changes the answer.")

CLAIM_SETTINGS = Table(
    "claim_settings",
    "What each claim edits, and how.",
    ("claim",),
    (
        CLAIM,
        Column(
            "name",
            TEXT,
            "The name of the test, concept, intermediate, pair set, steering, swap or circuit that it belongs to.",
        ),
        Column(
            "source",
            TEXT,
            "The kind of experiment that made the claim: `test`, `sweep`, `concept`, `baseline`, `screen`, `pairs`, "
            "`lens`, `steer`, `swap` or `circuit`.",
        ),
        Column(
            "family",
            TEXT,
            "Claims of one family are corrected together for multiple comparisons. A live job's claims are a family "
            "of their own, unless it is a test that names one.",
        ),
        Column("subject", TEXT, "What is edited, in words."),
        Column("layers", INTS, "The layer of each of `features` or, if there are none, the edited layers."),
        Column("features", INTS, "The edited features; empty for any other subject."),
        DICTIONARY._replace(description="A hash of the SAE, if features of one layer are edited."),
        Column("label", TEXT, "The name of a baseline's or a lens's direction."),
        Column(
            "mode", TEXT, "`ablate`, `mean`, `scale`, `inject`, `interchange`, `swap` or, for edges, `cut`."
        ),
        Column("coefficient", REAL, "The factor, the amount injected, or a steering's tested strength."),
        Column(
            "position_rule",
            TEXT,
            "Which tokens are edited: `all`, `content`, `peak`, `last`, a list of indices, or `read` for the token "
            "at which a lens is read.",
        ),
        Column(
            "metric",
            TEXT,
            "What an effect is a change in: `logprob` or `kl`, in nats; `prob`; `function` followed by the name of a "
            "user's function; or a steering's `success`.",
        ),
        Column(
            "takes_away",
            BOOL,
            "Whether the edit removes its subject. If so, a score that falls supports the hypothesis; if not, one "
            "that rises does.",
        ),
        Column("min_effect", REAL, "The smallest mean effect that is graded `robust`."),
        Column(
            "nulls",
            TEXTS,
            "The kinds of control that the edit must beat, in the order in which they are drawn.",
        ),
        Column("planned_controls", INT, "The number of controls of each kind, unless drawing stops early."),
        Column("stop_early", BOOL, "Whether drawing stops once no further control can change the grade."),
        Column(
            "reference",
            TEXT,
            "The ordinary text on which mean activations, the controls' covariance and the damage were measured.",
        ),
        Column(
            "damage",
            REAL,
            "The mean KL divergence a token, in nats, when ordinary text is edited throughout. Null if it was not "
            "measured.",
        ),
        Column("fluent", BOOL, "Whether a steering's tested strength is fluent."),
        Column(
            "untestable",
            TEXT,
            "Why the claim can have no grade, whatever its effects are. Null if it can have one.",
        ),
        Column(
            "not_measured",
            TEXT,
            "A measurement that the claim lacks, and needs for any grade above `chance`.",
        ),
    ),
    live_twin=True,
)

CLAIM_DIRECTIONS = Table(
    "claim_directions",
    "The vectors of each test or steering whose direction came from a file or from Python.",
    ("claim", "layer", "component"),
    (
        CLAIM,
        LAYER,
        Column(
            "component", INT, "The vector's zero-based number in a subspace's basis. A direction has only 0."
        ),
        Column("vector", VECTOR, "The unit vector that is edited."),
    ),
    live_twin=True,
)

CLAIM_TASKS = Table(
    "claim_tasks",
    "Each claim's tasks, with their token ids and the further effects that are measured on them.",
    ("claim", "task"),
    (
        CLAIM,
        TASK,
        PROMPT,
        TARGET,
        FOIL,
        COUNTERFACTUAL,
        Column(
            "counts_as",
            TEXT,
            "Tasks with the same value here count as one, because they have the same prompt or are mirror images.",
        ),
        Column("left_out", TEXT, "Why the task is not run. Null if it is."),
        TOKEN_IDS,
        TOKENS,
        Column(
            "target_ids",
            INTS,
            "The target's token ids. Empty for a list, whose members `target` has as JSON.",
        ),
        Column("foil_ids", INTS, "The foil's token ids. Empty for a list."),
        Column("positions", INTS, "The edited tokens, as zero-based indices into the prompt's ids."),
        Column(
            "sinks", TEXTS, "The tokens in mid-prompt that are not edited, since they are attention sinks."
        ),
        Column(
            "direct_effect",
            REAL,
            "The effect if the edit at the last token is added to the final residual, and so skips every later "
            "layer.",
        ),
        Column(
            "peak_effect", REAL, "The effect of editing a direction only at the token where it is largest."
        ),
        Column(
            "outlier_effect",
            REAL,
            "The effect of editing a direction only at the token farthest from the prompt's median, with that "
            "median as zero.",
        ),
        Column(
            "whole_effect",
            REAL,
            "The effect of replacing the whole prompt with its counterfactual or, for a kept set, of keeping all.",
        ),
    ),
    live_twin=True,
)

CLAIM_EFFECTS = Table(
    "claim_effects",
    "A task's score without an edit, under a claim's edit, and under each of its controls.",
    ("claim", "task", "condition", "null_kind", "control_index"),
    (
        CLAIM,
        TASK,
        Column(
            "condition",
            TEXT,
            "`reference` (no edit or, for kept heads or edges, none kept), `edit` or `control`.",
        ),
        NULL_KIND._replace(
            description="The kind of control: `isotropic`, `covariance`, `random_subspace`, `kept_heads`, "
            "`kept_edges` or a swap's `other_word`. `active_feature` and `other_heads` give only a rank."
        ),
        Column("control_index", INT, "The control's zero-based number among those of its kind."),
        Column(
            "score",
            REAL,
            "The value of the claim's metric. By default it is the target's mean log probability a token or, with a "
            "foil, log p(target) − log p(foil). For a steering it is the mean success.",
        ),
        Column("effect", REAL, "The change in score."),
        Column(
            "norm",
            REAL,
            "The edit's size: the root of the summed squared lengths of the vectors that it adds. Zero on an "
            "inactive task; null if unknown.",
        ),
    ),
    live_twin=True,
)

CLAIM_GRADES = Table(
    "claim_grades",
    "Each claim's grade, with all that it rests on. Read it through `claims`.",
    ("claim",),
    (
        CLAIM,
        Column(
            "n_tasks",
            INT,
            "The number of tasks. Tasks with the same `counts_as` are one, in this and the other columns.",
        ),
        Column(
            "n_active",
            INT,
            "The number of active tasks: those on which the edit changes anything. Only these enter the mean.",
        ),
        Column("n_agree", INT, "The number of active tasks whose effect has the sign of the mean."),
        Column("n_left_out", INT, "The number of further tasks, which could not be run."),
        Column("mean_effect", REAL, "The mean effect over the active tasks, in the metric's unit."),
        Column(
            "ci_low",
            REAL,
            "The lower end of the 95% percentile bootstrap confidence interval of `mean_effect`, over tasks. Null "
            "with under six tasks, or if all their effects are equal.",
        ),
        Column("ci_high", REAL, "The upper end of the confidence interval that begins at `ci_low`."),
        Column(
            "p_isotropic",
            REAL,
            "The p-value against Gaussian random directions: (1 + those whose mean effect is as far from zero as "
            "the edit's) / (1 + all).",
        ),
        Column(
            "p_covariance",
            REAL,
            "The p-value against covariance-matched random directions. Null if `stop_early` skipped them.",
        ),
        Column(
            "p_value", REAL, "The largest of the p-values against the kinds of control, before correction."
        ),
        Column("p_tasks", REAL, "The p-value of a two-sided sign-flip test of the tasks' effects."),
        Column("q_value", REAL, "`p_value` after Benjamini and Hochberg's correction over its family."),
        Column(
            "controls_needed",
            INT,
            "The fewest controls with which the claim can be graded: 20 m − 1 in a family of m claims.",
        ),
        Column(
            "n_controls",
            INT,
            "The number of controls of each kind, N, including any that stopping early left undrawn.",
        ),
        Column(
            "n_drawn",
            INT,
            "The number of controls on which `p_value` rests: N, unless `stop_early` settled it sooner.",
        ),
        Column(
            "grade",
            TEXT,
            "`untested`, `chance`, `damaging`, `anecdotal`, `inconsistent`, `small` or `robust`.",
        ),
        Column(
            "verdict",
            TEXT,
            "`supports` or `opposes`, for `anecdotal`, `small` and `robust`. Else null, as it always is for the "
            "metric `kl`.",
        ),
        Column("untested_because", TEXT, "Why the claim is `untested`. Null for any other grade."),
        Column(
            "damage",
            REAL,
            "The mean KL divergence a token, in nats, when ordinary text is edited throughout. It is null if the "
            "grade is not above `chance`, if the edit never acts on that text, and for an interchange or a "
            "steering.",
        ),
        Column(
            "direct_effect",
            REAL,
            "The mean effect when the edit at the last token is added to the final residual, so that no later layer "
            "responds.",
        ),
        Column(
            "peak_effect",
            REAL,
            "For a direction that is edited at several tokens, the mean effect of editing only the token where it "
            "is largest.",
        ),
        Column(
            "outlier_effect",
            REAL,
            "For a direction that is edited at several tokens, the mean effect of editing only the one farthest "
            "from the prompt's median.",
        ),
        Column(
            "share",
            REAL,
            "For an interchange, its summed effect divided by that of replacing the whole prompts. Null if the "
            "latter is under 0.1 nats or 0.01 in probability a task or, for a function, if its interval includes zero. "
            "For kept heads or edges, it is divided by the effect of keeping all.",
        ),
        Column("score_before", REAL, "The mean score of the active tasks without the edit."),
        Column("foiled", REAL, "The share of the tasks that have a foil."),
        Column(
            "n_ahead_before", INT, "The number of active tasks whose score is above zero without the edit."
        ),
        Column("n_ahead_after", INT, "The number of active tasks whose score is above zero with the edit."),
        Column(
            "sinks", TEXTS, "The tokens in mid-prompt that are not edited, since they are attention sinks."
        ),
        Column("spares_tokens", BOOL, "Whether any token of any prompt is left as it is."),
        Column(
            "active_rank",
            REAL,
            "The edit's mean rank, by size of effect, among other features or heads that were edited likewise. It "
            "is no significance test.",
        ),
        Column("n_ranked", REAL, "The mean number of edits that `active_rank` ranks, this one included."),
    ),
    live_twin=True,
)
