"""The table of the lens words that rebuild a feature."""

from store.tables.lenses import LENS
from store.tables.schema import DICTIONARY, FEATURE, INTS, LAYER, REAL, TEXTS, VECTOR, Column, Table

FEATURE_WORDS = Table(
    "feature_words",
    "Up to eight lens words whose non-negative mix rebuilds a feature's unit direction. A study has them for the "
    "features that it selects, names or makes claims of.",
    ("layer", "feature", "lens"),
    (
        LAYER,
        DICTIONARY,
        FEATURE,
        LENS,
        Column("tokens", TEXTS, "The words, the heaviest first."),
        Column("token_ids", INTS, "The ids of the words."),
        Column("weights", VECTOR, "The length of each word's part of the mix."),
        Column("share", REAL, "The share of the direction's squared length that the mix explains."),
        Column(
            "random_share", REAL, "The median share for 39 random vectors, each rebuilt from its own words."
        ),
        Column("random_low", REAL, "The smallest share of the random vectors."),
        Column("random_high", REAL, "The largest share of the random vectors."),
        Column("inside", VECTOR, "The mix, as a vector of the residual stream."),
        Column("outside", VECTOR, "The unit direction minus the mix."),
    ),
    live_twin=True,
)
