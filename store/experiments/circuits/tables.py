"""The tables of circuits, and of one prompt's direct logit attribution and attention."""

from store.tables.claims import COUNTERFACTUAL, FOIL
from store.tables.schema import BOOL, INT, LAYER, REAL, TEXT, TEXTS, VECTOR, Column, Table
from store.tables.texts import PROMPT, TARGET, TASK, TOKENS

CIRCUIT = Column("circuit", TEXT, "The circuit's name.")
_RANK = Column("rank", INT, "The edge's place by the size of its estimate, from 1.")
_K = Column("k", INT, "The number of edges that are kept. All others are cut.")
_KIND = Column(
    "kind",
    TEXT,
    "`found` keeps the k edges with the largest estimates. `random` keeps as many from each layer's writers.",
)
_ATTENTION = (
    LAYER._replace(description="The head's zero-based layer."),
    Column("head", INT, "The head's zero-based index in its layer."),
    Column("position", INT, "The zero-based token that attends."),
    Column("weights", VECTOR, "Its attention weight on each token from the first up to itself."),
)


def _interval(of: str) -> tuple[Column, Column]:
    low = (
        f"The lower end of the 95% bootstrap confidence interval of `{of}`, over pairs. Null with under six."
    )
    return (
        Column("ci_low", REAL, low),
        Column("ci_high", REAL, "The upper end of the confidence interval that begins at `ci_low`."),
    )


CIRCUIT_SETTINGS = Table(
    "circuit_settings",
    "How each circuit was searched for, and the size of the model's graph.",
    ("circuit",),
    (
        CIRCUIT,
        Column("steps", INT, "The number of points at which the gradient was taken."),
        Column("n_edges", INT, "The number of edges that the model has."),
        Column(
            "heads_per_key",
            INT,
            "The number of heads that share one key and one value. Those readers are named after the first of them.",
        ),
    ),
)

CIRCUIT_PAIRS = Table(
    "circuit_pairs",
    "Each pair of a circuit, and the half that it belongs to.",
    ("circuit", "task"),
    (
        CIRCUIT,
        TASK,
        PROMPT,
        COUNTERFACTUAL,
        TARGET,
        FOIL,
        Column(
            "counts_as", TEXT, "Pairs with the same value here, such as mirror images, are resampled as one."
        ),
        Column("left_out", TEXT, "Why the pair is not run. Null if it is."),
        Column(
            "chooses",
            BOOL,
            "Whether the pair is in the half that chooses the edges. The other half tests them.",
        ),
        TOKENS,
        Column("counterfactual_tokens", TEXTS, "The counterfactual's tokens."),
    ),
)

CIRCUIT_ESTIMATES = Table(
    "circuit_estimates",
    "Every edge's estimate, summed over a few of the pairs that choose. `circuit_edges` has the largest, by name.",
    ("circuit", "part"),
    (
        CIRCUIT,
        Column("part", INT, "The zero-based number of this group of pairs."),
        Column("n_pairs", INT, "The number of pairs in the group."),
        Column(
            "sums",
            VECTOR,
            "One sum for each edge, by reader in the order of the forward pass, then by writer.",
        ),
    ),
)

CIRCUIT_RANKS = Table(
    "circuit_ranks",
    "The 10,000 edges of each circuit that have the largest estimates. Read it through `circuit_edges`.",
    ("circuit", "rank"),
    (
        CIRCUIT,
        _RANK,
        Column(
            "writer", TEXT, "Where the edge begins: `embed`, a head such as `9.9`, or an MLP such as `mlp3`."
        ),
        Column("reader", TEXT, "Where it ends: a head's `9.9.q`, `9.9.k` or `9.9.v`, an MLP, or `logits`."),
        Column(
            "estimate",
            REAL,
            "A gradient's estimate of the mean change in score from cutting the edge, on the pairs that choose.",
        ),
    ),
)

CIRCUIT_CUTS = Table(
    "circuit_cuts",
    "The measured effect of cutting one of the 100 largest edges alone, on one of the pairs that choose.",
    ("circuit", "rank", "task"),
    (CIRCUIT, _RANK, TASK, Column("effect", REAL, "The change in score, in the metric's unit.")),
)

CIRCUIT_RECOVERIES = Table(
    "circuit_recoveries",
    "What one circuit recovers of one pair's score, over keeping no edge.",
    ("circuit", "kind", "k", "draw", "task"),
    (
        CIRCUIT,
        _KIND,
        _K,
        Column("draw", INT, "The random circuit's zero-based number among those of its size; 0 for `found`."),
        TASK,
        Column("counterfactual_score", REAL, "The score with every edge cut, which is the counterfactual's."),
        Column("whole", REAL, "The prompt's score minus the counterfactual's."),
        Column(
            "recovered", REAL, "The score with only the circuit's edges kept, minus the counterfactual's."
        ),
    ),
)

CIRCUIT_ATTENTION = Table(
    "circuit_attention",
    "The attention of the heads that have a measured edge, on both prompts of a circuit's first four pairs, from the "
    "last 32 tokens of each.",
    ("circuit", "layer", "head", "task", "on_counterfactual", "position"),
    (
        CIRCUIT,
        TASK,
        Column("on_counterfactual", BOOL, "Whether it is on the pair's counterfactual."),
        *_ATTENTION,
    ),
)

CIRCUIT_EFFECTS = Table(
    "circuit_effects",
    "The mean of each measured edge's rows of `circuit_cuts`. Read it through `circuit_edges`.",
    ("circuit", "rank"),
    (
        CIRCUIT,
        _RANK,
        Column(
            "effect",
            REAL,
            "The measured mean change in score from cutting this edge alone, on the pairs that choose. Null unless it "
            "is one of the 100 that were measured.",
        ),
        *_interval("effect"),
    ),
)

CIRCUIT_CURVE = Table(
    "circuit_curve",
    "The faithfulness of the found circuit and of random ones at each size, on the held-out pairs.",
    ("circuit", "kind", "k"),
    (
        CIRCUIT,
        _KIND,
        _K,
        Column(
            "faithfulness",
            REAL,
            "(score − the counterfactual's) / (the prompt's − the counterfactual's), as a ratio of means. For `random` "
            "it is the mean of three circuits.",
        ),
        *_interval("faithfulness"),
    ),
    live_twin=True,
)

CIRCUITS = Table(
    "circuits",
    "Each circuit's pairs, their mean scores, and the size that was chosen.",
    ("circuit",),
    (
        CIRCUIT,
        Column("n_choosing", INT, "The number of pairs that chose the edges and the size."),
        Column("n_held_out", INT, "The number of other pairs, on which the circuit is tested."),
        Column(
            "n_left_out", INT, "The number of further pairs, whose prompts are the same or do not line up."
        ),
        Column("score", REAL, "The prompts' mean score, over both halves."),
        Column("counterfactual_score", REAL, "The counterfactuals' mean score."),
        Column(
            "told_apart",
            BOOL,
            "Whether those two differ enough, on the pairs that choose, for faithfulness to mean anything.",
        ),
        _K._replace(
            description="The smallest size that reaches a faithfulness of 0.8 on the pairs that choose. Null if none "
            "does, and there is then no claim."
        ),
        Column(
            "choosing_faithfulness",
            REAL,
            "The faithfulness of that size on the pairs that chose it or, if there is none, the best of any size.",
        ),
    ),
)

ATTRIBUTIONS = Table(
    "logit_attributions",
    "A part's direct share of a logit at a prompt's last token, from a job of the Workbench.",
    ("task", "kind", "layer", "index"),
    (
        TASK,
        Column("kind", TEXT, "`embed`, `attn`, `head`, `mlp`, `neuron`, `feature`, `bias` or `missed`."),
        LAYER._replace(description="The part's layer; null for the embedding and for the final bias."),
        Column("index", INT, "The number of the head, neuron or feature."),
        Column("size", INT, "The number of heads or neurons of a whole attention or MLP."),
        Column(
            "attribution",
            REAL,
            "Its share of the target's logit, less the foil's. A prompt's shares sum to that.",
        ),
    ),
    live_twin=True,
)

ATTENTION = Table(
    "attention_weights",
    "The attention of one head from one of a prompt's last 32 tokens, from a job of the Workbench.",
    ("task", "layer", "head", "position"),
    (TASK, *_ATTENTION),
    live_twin=True,
)
