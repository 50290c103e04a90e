"""The table that says which metric a test, a pair set or a circuit is scored by."""

from store.tables.schema import TEXT, Column, Table

METRIC_SETTINGS = Table(
    "metric_settings",
    "The metric of each test, pair set and circuit. One that is scored by the default, `logprob`, has no row.",
    ("source", "name"),
    (
        Column("source", TEXT, "`test`, `pairs` or `circuit`."),
        Column("name", TEXT, "The name of the test, the pair set or the circuit."),
        Column("metric", TEXT, "`prob`, `kl`, or `function` followed by the name of a user's function."),
        Column("function_source", TEXT, "The function's source code, if Python could find it."),
    ),
    live_twin=True,
)
