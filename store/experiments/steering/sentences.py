"""What is said of steering: how often the steered texts succeed, and what that costs in fluency."""

import polars as pl

from store.experiments.steering.grading import CHARTED_CONTROLS, MOST_REPETITION, NULL_OF
from store.findings.absence import StudyNeeds
from store.findings.claim_kinds import ClaimKind, Row
from store.findings.claim_warnings import about, from_sources
from store.findings.effect_sources import EffectSource
from store.findings.glossary import Terms
from store.findings.summary import Check, Topic
from store.findings.words import (
    NARROWEST_SHARE,
    bracketed,
    counted,
    named_interval,
    share_interval_text,
    with_shown_intervals,
)
from store.query.reader import Reader

_MEANS_WITH_CLAIM = f"""
SELECT * EXCLUDE (run, unit), coalesce(strength = tested_strength, false) AS tested
FROM {with_shown_intervals("steering_summary", "n_prompts", NARROWEST_SHARE)}
LEFT JOIN (
    SELECT name AS steer, coefficient AS tested_strength, mode, fluent AS claim_is_fluent
    FROM claim_settings WHERE source = 'steer'
) USING (steer)
LEFT JOIN (SELECT steer, judge_function FROM steering_details) USING (steer)"""
MEANS = f"""{_MEANS_WITH_CLAIM}
WHERE mode IS DISTINCT FROM 'ablate' AND coalesce(control_index, 0) < {CHARTED_CONTROLS}"""
"""A query for the mean success and loss by direction and strength, of the steerings that add. It keeps the directions
that ran at every strength on every prompt.
"""
ABLATION_MEANS = (
    f"{_MEANS_WITH_CLAIM} JOIN (SELECT steer, n_active, n_ruined FROM ablation_summary) USING (steer)"
)
"""A query for each ablation's mean success and loss: without an edit, with it, and under each control."""
ORDER = "ORDER BY steer, condition DESC, control_index, strength"

_FAILED = """SELECT steer, sum(n_failed), list(DISTINCT strength ORDER BY strength) FROM steering_summary
             WHERE n_failed > 0 GROUP BY steer ORDER BY steer"""


def steering_says(rows: pl.DataFrame) -> str:
    """Word one steering's success and fluency from its rows of `MEANS`. Success is quoted only at the strength that
    its claim tests.
    """
    edits = rows.filter(condition="edit").drop_nulls("loss")
    if edits.filter(pl.col("strength") != 0).is_empty():
        return "There is no text at a strength other than 0."
    return " ".join(filter(None, (_success(rows, edits), _fluency(rows), _judge(rows))))


def _success(rows: pl.DataFrame, edits: pl.DataFrame) -> str | None:
    if edits["success"].is_null().all():
        losses = ", ".join(
            f"{loss:.2f} at {strength:g}" for strength, loss in edits["strength", "loss"].rows()
        )
        return f"The texts' loss in nats a token is {losses}."
    if len(edits) > 1 and edits["success"].n_unique() == 1:
        return f"No strength moves success: it is {edits['success'][0]:.2f} at each."
    if edits.filter("tested").is_empty():
        return None
    tested = edits.filter("tested").row(0, named=True)
    interval = named_interval(share_interval_text(tested["ci_low"], tested["ci_high"]))
    text = (
        f"Over all {counted(tested['n_prompts'], 'prompt')}, strength {tested['strength']:g} gives a success of "
        f"{tested['success']:.2f}{bracketed(interval, counted(tested['n_texts'], 'text'))} at a loss of "
        f"{tested['loss']:.2f} nats a token"
    )
    for unsteered in edits.filter(strength=0).to_dicts():
        text += f", against {unsteered['success']:.2f} and {unsteered['loss']:.2f} unsteered"
    for baseline in rows.filter("tested", condition="baseline").drop_nulls("success").to_dicts():
        text += (
            f". The difference of means reaches {baseline['success']:.2f} at a loss of {baseline['loss']:.2f}"
        )
        if baseline["fluent"] is False:
            text += ", with texts that are not fluent"
    return f"{text}."


def _fluency(rows: pl.DataFrame) -> str | None:
    steered = rows.filter(pl.col("strength") != 0, condition="edit").drop_nulls("fluent")
    fluent, broken = (
        ", ".join(f"{strength:g}" for strength in steered.filter(fluent=wanted)["strength"])
        for wanted in (True, False)
    )
    if not broken:
        return "The texts are fluent at every strength." if fluent else None
    if not fluent:
        return "The texts are fluent at no strength but 0."
    return f"The texts are fluent at strength {fluent}, and not at {broken}."


def _judge(rows: pl.DataFrame) -> str | None:
    name = rows["judge_function"][0]
    return name and f"Success is the number that the function {name} gives."


def ablation_says(rows: pl.DataFrame) -> str:
    """Word one ablation's success and fluency, and those of its controls, from its rows of `ABLATION_MEANS`."""
    before, after = (rows.filter(condition="edit").sort("strength").row(n, named=True) for n in (0, 1))
    if before["loss"] is None or after["loss"] is None:
        return f"No text could be written {'without' if before['loss'] is None else 'with'} the ablation."
    parts = (
        _ablation_success(rows, before, after),
        _ablation_fluency(before, after),
        _controls_fluency(rows),
    )
    return " ".join(filter(None, (*parts, _judge(rows))))


def _ablation_success(rows: pl.DataFrame, before: Row, after: Row) -> str | None:
    if after["success"] is None:
        return None

    def with_interval(row: Row) -> str:
        interval = named_interval(share_interval_text(row["ci_low"], row["ci_high"]))
        return f"{row['success']:z.2f}{bracketed(interval)}"

    text = (
        f"Over all {counted(before['n_prompts'], 'prompt')}, success is {with_interval(before)} without an edit, and "
        f"{with_interval(after)} with the ablation."
    )
    ranges = []
    for kind, noun in zip(NULL_OF, ("Gaussian control", "covariance-matched control"), strict=True):
        if successes := sorted(rows.filter(condition=kind)["success"].drop_nulls()):
            ends = dict.fromkeys(f"{end:z.2f}" for end in (successes[0], successes[-1]))
            ranges.append(f"{' to '.join(ends)} under {counted(len(successes), noun)}")
    if ranges:
        text += f" It is {', and '.join(ranges)}."
    for baseline in rows.filter(condition="baseline").drop_nulls("success").to_dicts():
        broken = ", with texts that are not fluent" if baseline["fluent"] is False else ""
        text += f" Removing the difference of means gives {baseline['success']:z.2f}{broken}."
    return text


def _ablation_fluency(before: Row, after: Row) -> str:
    text = (
        f"The ablation takes the loss from {before['loss']:.2f} to {after['loss']:.2f} nats a token, and repetition "
        f"from {before['repetition']:.2f} to {after['repetition']:.2f}."
    )
    if before["repetition"] > MOST_REPETITION:
        return f"{text} Even without an edit, the texts repeat too much to count as fluent."
    if after["n_ruined"]:
        text += (
            f" It ruins the texts of {after['n_ruined']} of {counted(after['n_active'], 'active prompt')}: they repeat "
            "themselves, or are garbled or blank."
        )
    return text


def _controls_fluency(rows: pl.DataFrame) -> str | None:
    controls = rows.filter(pl.col("condition").is_in(list(NULL_OF)))
    if not (n_broken := len(controls.filter(fluent=False))):
        return None
    return f"The texts are not fluent under {n_broken} of {counted(len(controls), 'control')}."


def sentences(reader: Reader) -> list[str]:
    texts = {
        rows["steer"][0]: says(rows)
        for means, says in ((MEANS, steering_says), (ABLATION_MEANS, ablation_says))
        for rows in reader.query(f"{means} {ORDER}").partition_by("steer")
    }
    return [text if reader.job else f"{name}: {text}" for name, text in sorted(texts.items())]


def warnings(reader: Reader) -> list[str]:
    texts = [
        (
            name,
            f"In {name}, {counted(n, 'text')} could not be written, since the model gave nan at strength "
            f"{', '.join(f'{strength:g}' for strength in strengths)}. They are left out of the means.",
        )
        for name, n, strengths in reader.query(_FAILED).rows()
    ]
    for row in reader.records("FROM steering_settings ORDER BY steer"):
        name = row["steer"]
        if n := row["n_left_out"]:
            texts.append((name, f"{name} leaves out {counted(n, 'prompt')} with no room to generate."))
        if n := row["n_shortened"]:
            ending = (
                f"the model's context ends before {row['max_tokens']} new tokens after {counted(n, 'prompt')}"
            )
            texts.append((name, f"In {name}, {ending}."))
    return [about(text, name, job=reader.job) for name, text in texts]


class SteeringClaimKind(ClaimKind):
    """A steering's edit is made at every token, so it is worded by its mode and its strength."""

    def edit_in_brief(self, claim: Row) -> str:
        if claim["mode"] == "ablate":
            return "ablate while writing"
        return f"add, strength {claim['coefficient']:g}" if claim["coefficient"] else "add"

    def edit_as_done(self, claim: Row) -> str:
        return f"{super().edit_as_done(claim)}; each text's success is judged"

    def edit_in_words(self, claim: Row) -> str:
        fluency = {
            True: ", where the texts are fluent,",
            False: ", where the texts are not fluent,",
            None: "",
        }[claim["fluent"]]
        if claim["mode"] == "ablate":
            return f"Ablating {claim['subject']} while the model writes{fluency}"
        if not claim["coefficient"]:
            return f"Adding {claim['subject']}"
        return f"Adding {claim['subject']} at strength {claim['coefficient']:g}{fluency}"


CLAIMS = SteeringClaimKind(
    source="steer",
    order=30,
    label="Steering",
    plural="Steering",
    names_in_count=True,
    how_chosen="An addition's strength was chosen on half of the prompts, and graded on the other half.",
    page="steering",
    page_key="steer",
    is_whole_result=True,
    task_noun="prompt",
    score="the texts' mean success",
    hypothesis="the claim",
    damage="the texts are not fluent",
)
TOPIC = Topic("Steering", 30, (CLAIMS, sentences))
CHECK = Check(warnings, 30, is_about=from_sources("steer"))
NEEDS = StudyNeeds(("steering", "steering_summary"), ("[[steer]]",))
EFFECTS = EffectSource(order=25, stages=("steering",))
TERMS = Terms(
    "Pairs and steering",
    40,
    {
        "steering": "Adding or removing a direction at every token while the model writes.",
        "strength": "The length of what steering adds, over that of a typical residual.",
        "success": "Whether a steered text has the wanted words or concept, from 0 to 1, or a function's score.",
        "loss": "How unlikely a steered text is to the unsteered model, in nats a token. High is garbled.",
        "fluent": "Of a strength: its texts' loss is at most 2 nats above the unsteered, and they seldom repeat.",
    },
    stems={"steering": "steer"},
)
