"""What is said of a set of swaps: how often the model's answer follows the swap, beside each control."""

from collections.abc import Sequence

import polars as pl

from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claim_warnings import about, from_sources
from store.findings.glossary import Terms
from store.findings.summary import Check, Topic
from store.findings.words import (
    bracketed,
    counted,
    interval_text,
    joined,
    layers_text,
    named_interval,
    p_text,
)
from store.grading.rules import FEWEST_TASKS
from store.query.reader import Reader
from store.tables.lenses import LOGIT_LENS

ROLES = {
    "swap": "The plain swap",
    "logit": "With the logit lens's directions",
    "other_word": "With another item's word",
    "answer_free": "Without the answers' directions",
}
ROLE = "if(lens <> tested, 'logit', condition)"
"""A SQL expression that gives a row's key in `ROLES`. The query must join `SETS`, which has the column `tested`."""
SETS = """(
    SELECT swap, any_value(lens) AS tested, count(*) AS n_items, count(left_out) AS n_left_out,
           median(swap_cosine) AS median_cosine
    FROM swap_items GROUP BY swap
)"""
RATES = f"""
SELECT * EXCLUDE (run, unit, ci_low, ci_high, effect_low, effect_high), {ROLE} AS role,
       if(n >= {FEWEST_TASKS}, COLUMNS('^(ci|effect)_'), NULL) AS "\\0"
FROM swap_rates JOIN {SETS} USING (swap)"""
ORDER = f"ORDER BY swap, first_layer, last_layer, list_position({list(ROLES)}, role)"


def swaps_say(rows: pl.DataFrame) -> str:
    """Say how often the answer follows the swap and each control, from one set's rows of `RATES` for one range of
    layers.
    """
    by_role = {row["role"]: row for row in rows.to_dicts()}
    plain = by_role["swap"]
    lens = "the logit lens" if plain["tested"] == LOGIT_LENS else f"the lens {plain['tested']}"
    lead = f"With the plain swap, through {lens} at {layers_text(plain['first_layer'], plain['last_layer'])}"
    if not plain["n"]:
        return f"{lead}, no item counts towards a rate: the model answers none."
    interval = named_interval(interval_text(plain["ci_low"], plain["ci_high"], 0, ".{}%"))
    controls = [
        f"{words[0].lower()}{words[1:]}, {row['n_flipped']} of {row['n']} ({p_text(row['p_value'])})"
        for role, words in list(ROLES.items())[1:]
        if (row := by_role.get(role)) and row["n"]
    ]
    return (
        f"{lead}, the answer follows in {plain['n_flipped']} of the {counted(plain['n'], 'item')} that the model "
        f"answers{bracketed(interval, counted(plain['n_items'], 'item') + ' in all')}, and in {plain['n_echoed']} the "
        f"model says the new word itself. Other swaps flip: {'; '.join(controls)}."
    )


def sentences(reader: Reader) -> list[str]:
    sets = reader.query(f"{RATES} WHERE NOT exploratory {ORDER}").partition_by("swap")
    return [swaps_say(rows) if reader.job else f"{rows['swap'][0]}: {swaps_say(rows)}" for rows in sets]


def warnings(reader: Reader) -> list[str]:
    left_out = """SELECT swap, count(*), min(item), arg_min(left_out, item) FROM swap_items
                  WHERE left_out IS NOT NULL GROUP BY swap ORDER BY swap"""
    return [
        about(f"{name} leaves out {counted(n, 'item')}, such as {item}: {reason}", name, job=reader.job)
        for name, n, item, reason in reader.query(left_out).rows()
    ]


class _SwapKind(ClaimKind):
    """A swap's controls move the answer too, so a summary gives its effect beside theirs."""

    def edit_as_verb(self, claim: Row) -> str:
        return "swapping"

    def context(self, reader: Reader, claim: Row) -> Row:
        """Return the controls' range, and the words of the item with the median effect as a fair example."""
        sql = """SELECT intermediate, swap_to, answer, swap_answer, low AS control_low, high AS control_high
                 FROM swap_items JOIN swap_effects USING (swap, item), (FROM control_ranges WHERE claim = ?)
                 WHERE swap = ? AND condition = 'answer_free' AND effect IS NOT NULL
                 QUALIFY row_number() OVER (ORDER BY effect, item) = (count(*) OVER () + 1) // 2"""
        return next(iter(reader.records(sql, [claim["claim"], claim["name"]])), {})

    def own_summary(self, claims: Sequence[Row]) -> str:
        words, answers = (
            claims[0].get(old) and f"{claims[0][old].strip()} → {claims[0][new].strip()}"
            for old, new in (("intermediate", "swap_to"), ("answer", "swap_answer"))
        )
        return (
            f"in the lens{bracketed(words and f'such as {words}')} shifts the odds towards the new answer"
            f"{bracketed(answers)} {joined(map(_against_other_words, claims))}."
        )


def _against_other_words(claim: Row) -> str:
    low, high = claim.get("control_low"), claim.get("control_high")
    others = None if low is None else f"other words {low:+.2f} to {high:+.2f}"
    effect = f"{claim['mean_effect']:+.2f} nats"
    return f"on “{claim['name']}”{bracketed(effect, others, p_text(claim['q_value']))}"


CLAIMS = _SwapKind(
    source="swap",
    order=40,
    label="Swap",
    plural="Swaps",
    names_in_count=True,
    subject_in_general="the lens's word",
    own_opening="Swapping a word",
    page="swaps",
    page_key="swap",
    is_whole_result=True,
    other_controls={"other_word": "Swaps to other words"},
    task_noun="item",
    edit_template="Swapping {subject}, with the answers' own directions taken out,",
    score="log p(new answer) − log p(old answer)",
    win="the new answer beats the old",
    hypothesis="the claim",
)
TOPIC = Topic("Swaps", 40, (CLAIMS, sentences))
CHECK = Check(warnings, 40, is_about=from_sources("swap"))
NEEDS = StudyNeeds(("swaps", "swap_grades", "swap_rates"), ("[[swap]]",))
TERMS = Terms(
    "The lens",
    60,
    {
        "band": "The neighbouring layers, from a first to a last, at each of which a swap is made.",
        "swap": "An edit that exchanges an intermediate for another word, to see whether the answer follows.",
    },
)
