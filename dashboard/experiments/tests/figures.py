"""The figure that sets every test's mean effect beside its random controls, and the figure of one sweep."""

from dashboard.experiments.tests.sweep_charts import sweep_chart
from dashboard.figures.claims import claims_figure
from dashboard.figures.figure import Figure, InReport
from store.experiments.tests import sweep_words

ALL_TESTS = claims_figure(
    "test",
    "Each test's grade",
    "Tests that name a family are corrected within it. A study's other tests are one family, and any other live test "
    "is a family of its own.",
)

SWEEP = Figure(
    title="The effect of each member",
    sql=sweep_words.ONE_SWEEP,
    says=sweep_words.sweep_says,
    chart=sweep_chart,
    caveat="Each member is edited alone, so effects need not add up, and members that stand in for each other can all "
    "look idle. Bars are 95% intervals over tasks, not corrected for the number of members. A curve or a map is of "
    "all tasks, and overstates the members that were chosen for their size: quote their effect on the grading tasks.",
    stages=("sweeps", "sweep_means", "sweep_claims", "sweep_grades"),
    columns={
        "subject": "Subject",
        "coefficient": "Coefficient",
        "grade": "Grade",
        "graded_effect": "Graded effect ({unit})",
        "graded_low": "95% interval from",
        "graded_high": "to",
        "mean_effect": "Effect on all tasks",
        "share": "Share on all",
        "n_active": "Active tasks",
        "accuracy": "Fit's accuracy",
    },
    report=InReport("Sweeps", order=6, each=sweep_words.NAMES),
)
