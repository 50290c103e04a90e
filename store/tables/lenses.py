"""The table of a run's lenses, which several experiments use."""

from store.tables.schema import BOOL, INT, INTS, LAYER, REAL, TEXT, TEXTS, Column, Table

LOGIT_LENS = "logit"

LENS = Column("lens", TEXT, "The lens's name; `logit` is the logit lens, which transports nothing.")
SOURCE = Column("source", TEXT, "`local` for a read of the model's weights, `api` for a hosted one.")


LENSES = Table(
    "lenses",
    "Each lens that was read, the logit lens included.",
    ("lens", "source"),
    (
        LENS,
        SOURCE,
        Column(
            "n_layers",
            INT,
            "The number of the model's layers. All are read, and the last is the model's own output.",
        ),
        Column("source_layers", INTS, "The layers that are transported; null where the source does not say."),
        Column("target_layer", INT, "The layer to which the lens transports the source layers."),
        Column("sha256", TEXT, "The SHA-256 of the lens's file."),
        Column("n_prompts", INT, "The number of prompts that the lens was fitted on."),
        Column("skip_first", INT, "The number of first positions that the fit left out."),
        Column("fitted_on", TEXT, "The model that the lens was fitted on, as its file names it."),
        Column(
            "same_model",
            BOOL,
            "Whether the lens was fitted on exactly this run's model; null if the file does not say.",
        ),
        Column(
            "fit_methods",
            TEXTS,
            "`chained` for a chained lens. For a Jacobian lens `fast`, `autograd`, or both after a resume.",
        ),
        Column("fit_seconds", REAL, "The time of the fit, over all resumes."),
    ),
)

CARD_RANKS = Table(
    "lens_card_ranks",
    "A lens's report card: how it reads one of the items that ship with TwinLens, beside the logit lens.",
    ("lens", "item_set", "item"),
    (
        LENS,
        Column("item_set", TEXT, "The set of items: `typo`, `two_hop` or `arithmetic`."),
        Column("item", TEXT, "The item's name. One whose intermediate no single token spells has no row."),
        Column(
            "rank", INT, "The intermediate's best rank, from 1, over the layers that the lens transports."
        ),
        Column("logit_rank", INT, "Its best rank under the logit lens, over the same layers."),
    ),
    live_twin=True,
)

CARD_AGREEMENT = Table(
    "lens_card_agreement",
    "How far two of a run's lenses agree at one layer that both transport.",
    ("lens", "other", "layer"),
    (
        LENS,
        Column("other", TEXT, "The other lens's name."),
        LAYER,
        Column("cosine", REAL, "The cosine between the two matrices."),
        Column("cosine_off_identity", REAL, "The same, without the multiple of the identity in each."),
        Column(
            "same_top", REAL, "The share of the report card's items for which both read the same top token."
        ),
    ),
)
