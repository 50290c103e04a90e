"""What is said of a run's lenses: how often they read the intermediates, how well they predict ablations, and their
warnings.
"""

from typing import Any

import polars as pl

from store.experiments.concepts.sentences import CAUSAL_SECTIONS
from store.findings import lens_cards
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind
from store.findings.claim_warnings import about, from_sources
from store.findings.effect_sources import EffectSource
from store.findings.glossary import Terms
from store.findings.summary import Check, Topic, sentence_about
from store.findings.words import counted, p_text
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

RIVAL_WORDS = {
    LOGIT_LENS: "the logit lens",
    "chance": "other items' intermediates",
    "baseline": "uninvolved digits",
    "matched_baseline": "uninvolved digits in all spellings",
    "decoy": "the decoy",
}
_LEVEL = 0.05
_STOPS_EARLY = f"lens <> '{LOGIT_LENS}' AND len(source_layers) < n_layers - 1"

HEADLINES = f"""
WITH tests AS (
    SELECT lens, source, item_set, variant, rank_kind, list(struct_pack(rival, wins, losses, p_value)) AS tests
    FROM lens_tests WHERE subset = 'all' AND digits IS NULL AND scope = 'all' GROUP BY ALL
), own AS (
    FROM lens_summary WHERE subset = 'all' AND variant <> 'nospace'
    QUALIFY rank_kind = min(rank_kind) OVER (PARTITION BY lens, source, item_set)
)
SELECT own.*, tests, plain.pass1 AS logit1
FROM own
LEFT JOIN tests USING (lens, source, item_set, variant, rank_kind)
LEFT JOIN (FROM own WHERE lens = '{LOGIT_LENS}') plain USING (source, item_set, variant, rank_kind)
QUALIFY own.lens <> '{LOGIT_LENS}' OR bool_and(own.lens = '{LOGIT_LENS}') OVER ()
ORDER BY own.item_set, own.lens, own.source
"""


def lens_words(lens: str, source: str = "local") -> str:
    return (
        "the logit lens"
        if lens == LOGIT_LENS
        else f"the lens {lens}" + (" (hosted API)" if source == "api" else "")
    )


def is_better(test: dict[str, Any]) -> bool:
    """Tell whether a sign test shows that the intermediate ranks significantly better than its rival."""
    return test["p_value"] < _LEVEL and test["wins"] > test["losses"]


def sign_test_says(test: dict[str, Any]) -> str:
    """Word a sign test of the intermediate's rank against a rival. It gives the direction, since a small p can also
    mean mostly losses.
    """
    how = (
        "better than"
        if is_better(test)
        else "worse than"
        if test["p_value"] < _LEVEL
        else "not clearly unlike"
    )
    counts = f"{test['wins']} won, {test['losses']} lost, {p_text(test['p_value'])}"
    return f"{how} {RIVAL_WORDS[test['rival']]} ({counts})"


def sentences(reader: Reader) -> list[str]:
    """Return a sentence for each lens and set of items, with its pass@1 and how it compares with the baselines."""
    return [_sentence(row) for row in reader.records(HEADLINES)]


def warnings(reader: Reader) -> list[str]:
    """Return the warnings about a run's lens readings, such as that the model answers few of the items."""
    checks = (_unanswered, _opposite_halves, _unreachable, _shortfalls, _untransported)
    return [text for check in checks for text in check(reader)]


def _sentence(row: dict[str, Any]) -> str:
    beside = {"logit lens": row["logit1"] if row["lens"] != LOGIT_LENS else None, "chance": row["chance1"]}
    levels = ", ".join(f"{name} {value:.2f}" for name, value in beside.items() if value is not None)
    tests = {test["rival"]: test for test in row["tests"] or []}
    digits = "matched_baseline" if "matched_baseline" in tests else "baseline"
    outcomes = "; ".join(
        sign_test_says(tests[rival]) for rival in (LOGIT_LENS, "chance", digits) if rival in tests
    )
    return (
        f"On the {row['n']} items of {row['item_set']}, {lens_words(row['lens'], row['source'])} reads the "
        f"intermediate with pass@1 {row['pass1']:.2f}{f' ({levels})' if levels else ''}."
        + (f" By rank it is {outcomes}." if outcomes else "")
    )


def _untransported(reader: Reader) -> list[str]:
    """Warn where an intermediate's best rank comes from a layer for which the lens has no matrix, and so is the logit
    lens's rank.
    """
    if reader.query(f"FROM lenses WHERE {_STOPS_EARLY}").is_empty():
        return []
    sql = f"""SELECT lens, count(*) FILTER (NOT list_contains(source_layers, layer)) AS borrowed, count(*) AS n
              FROM lens_ranks JOIN lenses USING (lens, source)
              WHERE {_STOPS_EARLY} AND role = 'intermediate' AND rank_kind = 'exact' AND variant <> 'nospace'
                AND rank IS NOT NULL
              GROUP BY lens HAVING borrowed > 0 ORDER BY lens"""
    return [
        f"For {row['borrowed']} of {row['n']} intermediates, the best rank under the lens {row['lens']} comes from "
        "a layer that it does not transport, and so is the logit lens's own. Lens results also counts transported "
        "layers only."
        for row in reader.records(sql)
    ]


def _unanswered(reader: Reader) -> list[str]:
    sql = """SELECT item_set, count(*) FILTER (correct) AS answered, count(correct) AS n FROM lens_gate
             GROUP BY item_set HAVING 2 * answered < n ORDER BY item_set"""
    return [
        f"The model answers only {row['answered']} of the {row['n']} items of {row['item_set']} correctly, so it "
        "may never compute their intermediates. A negative result there says little about the lens."
        for row in reader.records(sql)
    ]


def _opposite_halves(reader: Reader) -> list[str]:
    """Warn where intermediates of one and of two digits compare with uninvolved digits in opposite ways."""
    sql = """
    WITH clear AS (
        FROM lens_tests WHERE rival = 'matched_baseline' AND subset = 'all' AND scope = 'all' AND variant = 'space'
                          AND rank_kind = 'exact' AND item_set IS NOT NULL AND p_value < ?
    )
    SELECT lens, source, item_set, one.wins, one.losses, two.wins AS wins_of_two, two.losses AS losses_of_two
    FROM (FROM clear WHERE digits = 1) one JOIN (FROM clear WHERE digits = 2) two USING (lens, source, item_set)
    WHERE (one.wins > one.losses) <> (two.wins > two.losses) ORDER BY ALL"""
    return [
        f"Against uninvolved digits, the total for {item_set} under {lens_words(lens, source)} hides opposite results: "
        f"intermediates of one digit win {counts[0]} and lose {counts[1]}, and those of two digits win {counts[2]} and "
        f"lose {counts[3]}. Where no token spells two digits, only one digit is an even comparison."
        for lens, source, item_set, *counts in reader.query(sql, [_LEVEL]).rows()
    ]


def _unreachable(reader: Reader) -> list[str]:
    sql = """SELECT item_set, max(n_unreachable) AS lacking FROM lens_summary
             GROUP BY item_set HAVING lacking > 0 ORDER BY item_set"""
    return [
        f"No single token spells {row['lacking']} of the intermediates of {row['item_set']}. They count as misses."
        for row in reader.records(sql)
    ]


def _shortfalls(reader: Reader) -> list[str]:
    return reader.query("SELECT shortfall FROM lens_generated WHERE shortfall IS NOT NULL")[
        "shortfall"
    ].to_list()


NEAR = 0.5
"""If a lens direction has at least this cosine with its answer's direction, an edit of it may move the
answer directly.
"""


def near_answers(reader: Reader) -> list[str]:
    """Warn of the edited lens directions that are so close to the answer's direction that the edit could move the
    answer directly.
    """
    sql = """
    WITH edits AS (
        SELECT edit_id, label, layer, NULL AS claim FROM edit_stats
        UNION SELECT claim, label, layers[1], claim FROM claim_settings
    )
    SELECT DISTINCT label, layer, cosine, claim FROM lens_overlaps JOIN edits USING (edit_id)
    WHERE abs(cosine) >= ? ORDER BY abs(cosine) DESC, label, layer"""
    if (near := reader.query(sql, [NEAR])).is_empty():
        return []
    low, high = (f"{pick(map(abs, near['cosine'])):.2f}" for pick in (min, max))
    cosines = low if low == high else f"{low} to {high}"
    text = (
        f"For {counted(len(near), 'edited lens direction')}, the cosine with the answer's own is {cosines} in size. "
        "Such an edit can move the answer directly, so its effect does not show that the model uses the intermediate."
    )
    return [about(text, *near["claim"].drop_nulls())]


AGREEMENT = "FROM lens_agreement_summary ORDER BY lens, layer"
_MOST_LAYERS_NAMED = 5


def agreement_says(rows: pl.DataFrame) -> str:
    """Word each lens's rank correlation between predicted and measured ablation effects, from the rows
    of `AGREEMENT`.
    """
    by_layer = [
        f"at layer {layer}, "
        + ", ".join(f"{row['lens']} {row['spearman']:z.2f}" for row in layer_rows.to_dicts())
        + f", logit lens {layer_rows['spearman_logit'][0]:z.2f}"
        for (layer,), layer_rows in rows.sort("layer", "lens").group_by("layer", maintain_order=True)
    ]
    more = (
        f"; and {counted(len(by_layer) - _MOST_LAYERS_NAMED, 'layer')} more"
        if by_layer[_MOST_LAYERS_NAMED:]
        else ""
    )
    return (
        "The median Spearman's ρ of each lens's predictions with the measured effects of ablations is: "
        f"{'; '.join(by_layer[:_MOST_LAYERS_NAMED])}{more}."
    )


CLAIMS = ClaimKind(
    source="lens",
    order=80,
    label="Lens",
    plural="Lens directions",
    subject_in_general="a lens direction",
    page="lens_results",
    page_view="Is it used?",
)
READINGS_TOPIC = Topic("Lens readings", 80, (sentences,))
TWO_LENSES_TOPIC = Topic("Lens and behaviour", 90, (sentence_about(AGREEMENT, agreement_says), CLAIMS))
EDIT_CHECK = Check(near_answers, 50, of_one_prompt=True, is_about=from_sources("lens"))
CARD_CHECK = Check(lens_cards.warnings, 99)
READING_CHECK = Check(warnings, 100)

_ANY_LENS, _TARGETS = "[[lens]] or [readout]", "items that have targets"
LENS_NEEDS = StudyNeeds(("lenses",), (_ANY_LENS,))
CARD_NEEDS = StudyNeeds(("lens_cards",), ("[[lens]]",))
READING_NEEDS = StudyNeeds(("lens_reads", "lens_scores"), ("[readout]",))
ANSWER_NEEDS = StudyNeeds(("lens_flags",), ("[readout]",), also=_TARGETS)
EDIT_NEEDS = StudyNeeds(("lens_edits", "lens_grades"), ("[[lens]]", "[readout]"), also=_TARGETS)
FEATURE_NEEDS = StudyNeeds(("feature_reads", "feature_words"), ("[sae]", _ANY_LENS))
PREDICTION_NEEDS = StudyNeeds(
    ("lens_predictions", "lens_agreement"),
    (*CAUSAL_SECTIONS, "[[lens]]"),
    also="a lens that transports a dictionary's layer",
)
EFFECTS = EffectSource(order=40, labels={"lens_prediction": "Lens prediction"})
TERMS = Terms(
    "The lens",
    50,
    {
        "Jacobian lens": "A matrix for each layer, which carries its residual to a late one, to be read as tokens.",
        "chained lens": "An approximation of the Jacobian lens that is fitted in seconds.",
        "report card": "How a lens reads the items that ship with TwinLens, beside the logit lens.",
        "logit lens": "A reading with no matrix. Every other lens is compared with it.",
        "item": "A prompt with the intermediate that a lens should show, and perhaps a target.",
        "intermediate": "A step that the model may take and not write, such as France between Eiffel Tower and Paris.",
        "pass@k": "The share of items whose intermediate is among a lens's first k tokens, at any layer but the last.",
        "gate": "An arithmetic item passes it if the model answers reliably, without writing the intermediate.",
        "decoy": "The value that the wrong order of operations gives.",
    },
    stems={"pass@k": "pass@"},
)
