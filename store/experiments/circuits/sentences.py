"""What is said of a circuit: how few edges carry the behaviour, and which of them matter most."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from store.experiments.circuits.request import FAITHFUL
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claim_warnings import about, from_sources
from store.findings.claims import number
from store.findings.glossary import Terms
from store.findings.inputs import task_warnings
from store.findings.metrics import after_number, with_metric
from store.findings.summary import Check, Topic
from store.findings.words import bracketed, counted, named_interval, share_interval_text
from store.grading.metrics import scores_answers
from store.grading.rules import KEPT_EDGES
from store.query.reader import Reader

CIRCUITS = f"""(
    SELECT c.* EXCLUDE (unit), steps, n_edges, heads_per_key
    FROM {with_metric("circuits", "circuit")} c JOIN circuit_settings USING (run, circuit)
)"""
CURVE = f"""
SELECT c.* EXCLUDE (unit), s.k AS chosen_k, n_edges, n_choosing, n_held_out, told_apart, choosing_faithfulness
FROM circuit_curve c JOIN {CIRCUITS} s USING (run, circuit)
WHERE circuit = $circuit AND faithfulness IS NOT NULL ORDER BY kind, c.k"""
MEASURED = f"""
SELECT e.*, rank <= k AS in_circuit, metric, heads_per_key
FROM circuit_edges e JOIN {CIRCUITS} USING (run, circuit)
WHERE circuit = $circuit AND effect IS NOT NULL ORDER BY abs(effect) DESC, rank"""
DEPENDS = (
    "Faithfulness depends on the counterfactuals and on how edges are cut (Miller, Chughtai and Saunders, 2024), so it "
    "holds for these pairs and is no property of the circuit alone."
)
_MOST_NAMED = 3


def behaviour_says(row: dict[str, Any]) -> str:
    """Word the model's scores on a circuit's pairs and how they were split, from its row of `CIRCUITS`."""
    n_lost = row["n_left_out"]
    lost = f" {n_lost} more are left out: their prompts are the same, or of unequal length." if n_lost else ""
    return (
        f"The mean score is {row['score']:z.3g}{after_number(row['metric'])}, and {row['counterfactual_score']:z.3g} "
        f"on the counterfactuals. {counted(row['n_choosing'], 'pair')} ranked the model's {row['n_edges']:,} edges, "
        f"and {row['n_held_out']:,} tested them.{lost}"
    )


def curve_says(rows: pl.DataFrame) -> str:
    """Say how many edges are needed and how faithful they are, from one circuit's rows of `CURVE`."""
    first = rows.row(0, named=True)
    if not first["told_apart"]:
        return "The model does not tell the two prompts apart, so faithfulness means nothing, and there is no claim."
    if (k := first["chosen_k"]) is None:
        return (
            f"No circuit of up to half of the edges reaches a faithfulness of {FAITHFUL} on the pairs that chose it, "
            f"so there is no claim. The best reaches {first['choosing_faithfulness']:z.2f}."
        )
    found, random = (rows.filter(kind=kind, k=k).to_dicts() for kind in ("found", "random"))
    text = (
        f"The smallest circuit that reaches {FAITHFUL} on the pairs that chose it has {counted(k, 'edge')}, "
        f"{100 * k / first['n_edges']:.2g}% of all."
    )
    for row in found:
        interval = bracketed(named_interval(share_interval_text(row["ci_low"], row["ci_high"])))
        text += f" On the held-out pairs its faithfulness is {row['faithfulness']:z.2f}{interval}"
        text += "".join(
            f", against {each['faithfulness']:z.2f} for random circuits of that size" for each in random
        )
        text += "."
    return text


def edges_say(rows: pl.DataFrame) -> str:
    """Name the edges whose cut changes the score most, from one circuit's rows of `MEASURED`."""
    named = ", ".join(
        f"{writer} → {reader} ({number(effect)})"
        for writer, reader, effect in rows["writer", "reader", "effect"].head(_MOST_NAMED).rows()
    )
    unit = after_number(rows["metric"][0]).removeprefix(" in")
    return f"Cut alone, these edges change the score most, in{unit}: {named}."


def sentences(reader: Reader) -> list[str]:
    texts = []
    for row in reader.records(f"FROM {CIRCUITS} ORDER BY circuit"):
        curve, edges = (reader.query(sql, {"circuit": row["circuit"]}) for sql in (CURVE, MEASURED))
        parts = [behaviour_says(row), *([curve_says(curve)] if len(curve) else []), edges_say(edges)]
        texts.append(f"{row['circuit']}: {' '.join(parts)}")
    return texts


def warnings(reader: Reader) -> list[str]:
    texts = []
    for row in reader.records(f"FROM {CIRCUITS} ORDER BY circuit"):
        is_of_answers = scores_answers(row["metric"])
        if not row["told_apart"]:
            question = " Is each target its own prompt's answer?" if is_of_answers else ""
            text = (
                f"The model does not tell the two prompts of {row['circuit']} apart in one direction, so no circuit is "
                f"graded.{question}"
            )
        elif is_of_answers and row["score"] < row["counterfactual_score"]:
            text = f"The counterfactuals of {row['circuit']} score higher than its prompts. Are two columns swapped?"
        else:
            continue
        texts.append(about(text, row["circuit"], job=reader.job))
    return texts + task_warnings(reader, "circuit", "FROM circuit_pairs")


class _CircuitKind(ClaimKind):
    """A summary gives a circuit's size, and how much of the behaviour it recovers."""

    def context(self, reader: Reader, claim: Row) -> Row:
        return next(
            iter(reader.records(f"SELECT k, n_edges FROM {CIRCUITS} WHERE circuit = ?", [claim["name"]])), {}
        )

    def subjects_together(self, claims: Sequence[Row]) -> tuple[str, str | None]:
        claim = claims[0]
        if "n_edges" not in claim or claim["share"] is None:
            return super().subjects_together(claims)
        return self.subject_in_summary(claim), "{k:,} of {n_edges:,} edges recover {share:.0%}".format(
            **claim
        )


CLAIMS = _CircuitKind(
    source="circuit",
    order=21,
    label="Circuit",
    plural="Circuits",
    subject_in_general="a circuit",
    how_chosen="The edges were chosen on one half of the pairs, and these are the other half.",
    other_controls={KEPT_EDGES: "Random circuits"},
    page="pairs",
    page_key="circuit",
    is_whole_result=True,
    task_noun="pair",
)
TOPIC = Topic("Circuits", 21, (sentences, CLAIMS))
CHECK = Check(warnings, 21, is_about=from_sources("circuit"))
NEEDS = StudyNeeds(
    ("circuit_estimates", "circuit_cuts", "circuit_curves", "circuit_claims", "circuit_grades"),
    ("[[circuit]]",),
)
TERMS = Terms(
    "Circuits",
    35,
    {
        "edge": "The direct path from a writer (the embedding, a head or an MLP) to a later reader (a head's query, "
        "key or value, an MLP or the logits).",
        "cutting": "Giving an edge's reader the output that its writer has on the counterfactual: path patching.",
        "circuit": "A set of edges that is kept while all others are cut.",
        "faithfulness": "How much of the difference between a prompt's score and its counterfactual's a circuit gives "
        "by itself: 0 is none, and 1 is all.",
        "direct logit attribution": "What a part adds to a logit along the residual stream alone, with no later layer "
        "responding. It describes one pass, and is no test.",
    },
)
