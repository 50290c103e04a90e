"""The figure that compares two runs on how often each lens reads the intermediates."""

from dashboard.experiments.lens.figures.parts import LENS_LABEL, VARIANT_WORDS
from dashboard.figures.comparison import bars_by_run, largest_gap_says
from dashboard.figures.figure import Figure, InComparison, in_words

PASSES = Figure(
    title="Lens reads",
    sql=f"""
SELECT *, run = $run AS is_first,
       item_set || if(variant = 'as_given', '', ' ' || lower({in_words("variant", VARIANT_WORDS)}))
           || ', ' || {LENS_LABEL} AS label
FROM lens_summary WHERE subset = 'all' AND rank_kind = 'top8' ORDER BY label, is_first DESC""",
    says=lambda rows: largest_gap_says(rows, "pass1", "pass@1"),
    chart=lambda rows: bars_by_run(rows, "pass1", "Share of items with the intermediate first (pass@1)"),
    caveat="Sets and lenses are matched by name alone. Ranks are places in the top eight, which every source has.",
    empty="Neither run has lens reads.",
    columns={"label": "Items and lens", "run": "Run", "n": "Items", "pass1": "pass@1", "pass3": "pass@3"},
    comparison=InComparison("Results", 70),
)
