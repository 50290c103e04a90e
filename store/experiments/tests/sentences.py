"""What is said of users' own tests, beyond what is said of every claim."""

from collections.abc import Sequence

from store.experiments.probes.sentences import METHODS, accuracy_text
from store.experiments.tests import sweep_words
from store.experiments.tests.request import UNNAMED_FAMILY
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claim_warnings import about, from_sources
from store.findings.effect_sources import EffectSource
from store.findings.inputs import task_warnings
from store.findings.summary import Check, Topic
from store.findings.words import counted, joined, layers_text
from store.grading.rules import KEPT_EDGES, KEPT_HEADS, RANDOM_SUBSPACE, size_of_family
from store.jobs.task_request import KEPT_ALONE
from store.query.reader import Reader

STANDS_ALONE = "This test stands alone: its p is not corrected for others that you have tried."


def stands_alone(reader: Reader) -> list[str]:
    """Return the sentence that a live test is not corrected for others, unless it belongs to a named family."""
    sql = "FROM claim_settings WHERE source = 'test' AND family = ?"
    return [STANDS_ALONE] if reader.job and len(reader.query(sql, [UNNAMED_FAMILY])) else []


def warnings(reader: Reader) -> list[str]:
    """Warn of what may be wrong with the tests' inputs, such as a prompt that ends in a space."""
    tasks = "SELECT name AS test, t.* FROM claim_tasks t JOIN claim_settings USING (run, claim)"
    return [
        *task_warnings(reader, "test", f"{tasks} WHERE source IN ('test', 'sweep')"),
        *_poor_probes(reader),
    ]


def _poor_probes(reader: Reader) -> list[str]:
    """Warn of the claims that edit a probe which does not tell its own held-out texts apart."""
    sql = """SELECT name, job, fit, list(DISTINCT claim), list_sort(list(DISTINCT f.layer))
             FROM (FROM test_fits UNION ALL BY NAME SELECT * EXCLUDE (job) FROM live_test_fits) f
             JOIN claims USING (claim) WHERE method <> 'das' AND accuracy <= baseline GROUP BY ALL ORDER BY ALL"""
    return [
        about(
            f"The probe “{fit}” of {name} labels its held-out texts no better than always giving the commonest label, "
            f"at {'layers' if len(layers) > 1 else 'layer'} {joined(map(str, layers))}. So a test of it says little "
            "about its labels. Fit it on more examples, with one pair_id for those that belong together.",
            *ids,
            job=job,
        )
        for name, job, fit, ids, layers in reader.query(sql).rows()
    ]


class _TestKind(ClaimKind):
    """The words for a test's claim, which differ from the usual ones if it keeps heads and edits all others."""

    def edit_in_brief(self, claim: Row) -> str:
        brief = super().edit_in_brief(claim)
        return f"other heads: {brief}" if KEPT_HEADS in claim["nulls"] else brief

    def edit_in_words(self, claim: Row) -> str:
        if KEPT_HEADS not in claim["nulls"]:
            return super().edit_in_words(claim)
        edit = super().edit_in_words(claim | {"subject": "all other heads"})
        kept = claim["subject"].removesuffix(KEPT_ALONE)
        return f"Compared with keeping no head, keeping {kept} while {edit[0].lower()}{edit[1:]}"

    def whole_in_words(self, claim: Row) -> str:
        return (
            "what keeping every head recovers"
            if KEPT_HEADS in claim["nulls"]
            else super().whole_in_words(claim)
        )

    def choice_in_words(self, reader: Reader, claim: Row) -> str | None:
        if not (fits := reader.records("FROM test_fits WHERE claim = ? ORDER BY layer", [claim["claim"]])):
            return None
        scores = " ".join(f"At layer {fit['layer']}, {accuracy_text(fit)}." for fit in fits)
        return f"The probe was fitted by {METHODS[fits[0]['method']]}, on other examples. {scores}"

    def remarks(self, claim: Row) -> str | None:
        return " ".join(filter(None, (self._family(claim), self._controls(claim))))

    def _family(self, claim: Row) -> str | None:
        size = size_of_family(claim["controls_needed"])
        if claim["source"] == "sweep":
            return f"It is corrected within its sweep, which grades {counted(size, 'member')}."
        if claim["family"] == UNNAMED_FAMILY:
            return None
        return f"It is corrected within the family {claim['family']!r}, which has {counted(size, 'test')}."

    def _controls(self, claim: Row) -> str | None:
        if KEPT_HEADS in claim["nulls"]:
            return "Its controls keep other random sets of as many heads."
        if KEPT_EDGES in claim["nulls"]:
            return super().remarks(claim)
        if RANDOM_SUBSPACE in claim["nulls"]:
            return "A subspace must beat random directions, and then the same edit in random subspaces of its rank."
        return None


def fit_sentences(reader: Reader, name: str) -> list[str]:
    """Word how the fit that gave a test its direction did on its own held-out examples, at each edited layer."""
    sql = "FROM test_fits JOIN test_settings USING (run, claim) WHERE test = ? ORDER BY layer"
    if not (rows := reader.records(sql, [name])):
        return []
    if len(rows) == 1:
        return [f"In its fit, {accuracy_text(rows[0])}."]
    by_layer = ", ".join(f"{row['accuracy']:.2f} at layer {row['layer']}" for row in rows)
    return [
        f"Its fit's held-out {'interchange ' if rows[0]['method'] == 'das' else ''}accuracy is {by_layer}."
    ]


CLAIMS = _TestKind(
    source="test",
    order=10,
    label="Test",
    plural="Tests",
    page="tests",
    page_key="test",
    is_whole_result=True,
    other_controls={
        RANDOM_SUBSPACE: "Random subspaces",
        KEPT_HEADS: "Random kept sets",
        KEPT_EDGES: "Random circuits",
    },
)


class _SweepKind(_TestKind):
    """The members of a sweep over layers are one finding, and have an order of their own."""

    def context(self, reader: Reader, claim: Row) -> Row:
        sql = """SELECT any_value(swept) AS swept, count(*) AS n_members, count(grade) AS n_graded
                 FROM sweep_results WHERE test = ?"""
        return reader.records(sql, [claim["name"]])[0]

    def choice_in_words(self, reader: Reader, claim: Row) -> str | None:
        members = reader.records(sweep_words.ONE_SWEEP, {"test": claim["name"]})
        return " ".join(
            filter(None, (super().choice_in_words(reader, claim), sweep_words.search_in_words(members)))
        )

    def subjects_together(self, claims: Sequence[Row]) -> tuple[str, str | None]:
        strongest = claims[0]
        subject, aside = super().subjects_together(claims)
        if not strongest.get("n_members"):
            return subject, aside
        graded, n_members = strongest["n_graded"], strongest["n_members"]
        of_all = (
            f"{'all' if graded == n_members else f'the best {graded:,} of'} {n_members:,} swept were graded"
        )
        layers = sorted({claim["layer"] for claim in claims if claim["layer"] is not None})
        if strongest["swept"] != "layer" or len(layers) < 2:
            return subject, "; ".join(filter(None, (aside, of_all)))
        is_range = layers[-1] - layers[0] + 1 == len(layers)
        where = layers_text(layers[0], layers[-1]) if is_range else f"layers {joined(map(str, layers))}"
        return subject.replace(f"layer {strongest['layer']}", where), of_all

    def in_order(self, claims: Sequence[Row]) -> list[Row]:
        names = {name: place for place, name in enumerate(dict.fromkeys(claim["name"] for claim in claims))}
        return sorted(
            claims, key=lambda claim: (names[claim["name"]], claim["layer"] or 0, claim["coefficient"] or 0)
        )


SWEEP_CLAIMS = _SweepKind(
    source="sweep",
    order=11,
    label="Sweep",
    plural="Graded members of sweeps",
    page="tests",
    page_key="test",
)
TOPIC = Topic("Tests", 10, (CLAIMS,))
SWEEP_TOPIC = Topic("Sweeps", 11, (sweep_words.sweep_findings,))
CHECK = Check(warnings, 10, is_about=from_sources("test", "sweep", "screen"))
NEEDS = StudyNeeds(("tests", "test_grades"), ("[[test]]",))
SWEEP_NEEDS = StudyNeeds(
    ("sweeps", "sweep_claims", "sweep_means", "sweep_grades"), ("[[test]]",), "a test that has over"
)
EFFECTS = EffectSource(order=0, stages=("tests", "sweep_claims"))
