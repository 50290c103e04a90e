"""The tables of where features fire: in the labelled prompts and in the corpus."""

from store.tables.schema import CONCEPT, DICTIONARY, FEATURE, INT, LAYER, TEXT, Column, Table
from store.tables.texts import ACTIVATION, POSITION, PROMPT_ID, TOKEN_IDS, TOKENS

PASSAGE = Column("passage", INT, "The passage's zero-based place in the corpus.")
FIRST_PASSAGE = Column(
    "first_passage", INT, "The first of the consecutive passages that were counted together."
)

TOKEN_PEAKS = Table(
    "token_peaks",
    "Each feature's five strongest tokens in the labelled prompts. Read it through `feature_tokens`.",
    ("layer", "feature", "token"),
    (
        LAYER,
        DICTIONARY,
        FEATURE,
        Column("token", TEXT, "The token's text."),
        ACTIVATION._replace(description="The feature's largest activation on that token."),
    ),
)

CONTRAST_PROMPTS = Table(
    "contrast_prompts",
    "The contrast batch: the labelled prompts on which concepts are contrasted and candidates are found. It "
    "has the first wording of each concept's first pairs.",
    ("concept", "place"),
    (
        PROMPT_ID,
        CONCEPT,
        Column("place", INT, "The pair's zero-based place within its concept, in file order."),
    ),
)


CORPUS_PASSAGES = Table(
    "corpus_passages",
    "The corpus as submitted. A passage is a document or, if that is past the model's limit, one window of it.",
    ("passage",),
    (
        PASSAGE,
        Column("document", INT, "The zero-based place among the documents with text."),
        TOKEN_IDS,
        TOKENS,
    ),
)

CORPUS_TOTALS = Table(
    "corpus_totals",
    "How many tokens of a part of the corpus were read. The view `corpus_rates` merges the parts.",
    ("layer", "first_passage"),
    (
        LAYER,
        DICTIONARY,
        FIRST_PASSAGE,
        Column("n_read", INT, "The number of corpus tokens that count: all but the masked sinks."),
        Column("n_masked", INT, "The number of masked sinks."),
    ),
)

CORPUS_BINS = Table(
    "corpus_bins",
    "Each feature's activations in a part of the corpus, counted by size. `corpus_histogram` merges the parts.",
    ("layer", "feature", "first_passage", "bin"),
    (
        LAYER,
        DICTIONARY,
        FEATURE,
        FIRST_PASSAGE,
        Column(
            "bin", INT, "The bin's number, floor(4 log2(activation)), which gives four bins to each doubling."
        ),
        Column("n_tokens", INT, "The number of corpus tokens with an activation in the bin."),
    ),
    by_layer=True,
)

CORPUS_PEAKS = Table(
    "corpus_peaks",
    "Each feature's first peak in its eight strongest passages of each part of the corpus. See `corpus_contexts`.",
    ("layer", "feature", "passage"),
    (LAYER, DICTIONARY, FEATURE, PASSAGE, POSITION, ACTIVATION),
    by_layer=True,
)

CORPUS_NEIGHBOURS = Table(
    "corpus_neighbours",
    "A feature's activations on the twelve tokens before, and the six after, each of its `corpus_peaks`. A token at "
    "which it does not fire has no row.",
    ("layer", "feature", "passage", "position"),
    (LAYER, DICTIONARY, FEATURE, PASSAGE, POSITION, ACTIVATION),
    by_layer=True,
)
