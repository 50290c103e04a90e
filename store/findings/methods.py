"""A paragraph on how one claim was measured and graded, for the methods section of a paper."""

from dataclasses import replace
from importlib.metadata import version

from store.disk.runs import Manifest
from store.findings import claims
from store.findings.claim_kinds import Row, kind_of
from store.findings.words import bracketed, counted
from store.grading.resampling import BOOTSTRAP_DRAWS
from store.grading.rules import DAMAGING, FEWEST_TASKS, size_of_family
from store.query.reader import Reader

_NULLS = {
    "isotropic": "Gaussian random directions",
    "covariance": "differences between two of the model's own hidden vectors, drawn at random from sample text",
}
_SINKS = (
    "Attention sinks are the first token, special tokens that no chat template added, and tokens with over ten times "
    "the prompt's median norm. The last token is always edited."
)
_TO_FILL_IN = "[The direction was given to TwinLens: say here how you obtained it.]"


def methods_paragraph(reader: Reader, claim: Row) -> str:
    """Describe the model, the edit, the controls and the statistics of a row of `described_claims`, and its result.

    `reader` is of the claim's run.
    """
    reader = replace(reader, job=claim["job"])
    parts = (
        _setting(claim, reader.runs()[0].manifest()),
        _edit(claim),
        _TO_FILL_IN if len(reader.query("FROM claim_directions WHERE claim = ?", [claim["claim"]])) else None,
        kind_of(claim).choice_in_words(reader, claim),
        _controls(claim),
        _statistics(claim),
        _meaning_of_robust(claim),
        claims.in_brief(claim),
    )
    return " ".join(filter(None, parts))


def _setting(claim: Row, manifest: Manifest) -> str:
    model = manifest.provenance.get("model", {})
    details = model.get("revision") and f"revision {model['revision']:.12}", model.get("dtype")
    seed = None if manifest.seed is None else f"seed {manifest.seed}"
    text = (
        f"We studied {manifest.model_name}{bracketed(*details)} with TwinLens {version('twinlens')}{bracketed(seed)}. "
        "Layers are counted from zero."
    )
    if model.get("chat_template"):
        text += " Prompts were put in the model's chat template."
    elif model.get("bos") is not None:
        text += f" Prompts began with {'a' if model['bos'] else 'no'} beginning-of-sequence token."
    for entry in manifest.provenance.get("dictionaries", []):
        if claim["features"] and entry["layer"] in claim["layers"] and "width" in entry:
            text += f" The dictionary of layer {entry['layer']} has {counted(entry['width'], 'feature')}."
    return text


def _edit(claim: Row) -> str:
    kind = kind_of(claim)
    edit = kind.edit_in_words(claim).rstrip(",")
    sinks = _SINKS if "attention sinks" in edit else None
    text = (
        f"The intervention, on {counted(claim['n_tasks'], kind.task_noun)}, was: {edit[0].lower()}{edit[1:]}. Its "
        f"effect is the change in {kind.score_in_words(claim)}, averaged over the {kind.task_noun}s on which it "
        "changes anything."
    )
    return " ".join(filter(None, (text, sinks, claims.counted_as_one(claim))))


def _controls(claim: Row) -> str | None:
    if claim["p_value"] is None:
        return None
    names = _NULLS | {null: words.lower() for null, words in kind_of(claim).other_controls.items()}
    kinds = [names.get(null, null.replace("_", " ")) for null in claim["nulls"]]
    each = " of each kind" if len(kinds) > 1 else ""
    text = (
        f"It was compared with {counted(claim['n_controls'], 'control')}{each}: {', and '.join(kinds)}. The p-value is "
        "(1 + k) / (1 + n), where k of n controls have a mean effect at least as far from zero"
        f"{', for the kind that gives the largest' if each else ''}."
    )
    if claim["n_drawn"] != claim["n_controls"]:
        text += f" Drawing stopped after {claim['n_drawn']}, once p ≤ 0.05 was out of reach (Besag and Clifford, 1991)."
    if (size := size_of_family(claim["controls_needed"])) > 1:
        return f"{text} It was corrected within a family of {size} claims (Benjamini and Hochberg, 1995)."
    return f"{text} It was not corrected for other comparisons."


def _statistics(claim: Row) -> str | None:
    if claim["ci_low"] is None:
        return None
    return (
        f"The 95% confidence interval is a percentile bootstrap over {kind_of(claim).task_noun}s, with "
        f"{BOOTSTRAP_DRAWS:,} draws."
    )


def _meaning_of_robust(claim: Row) -> str | None:
    """Define the grade for a reader who does not know TwinLens, and say whether damage was measured."""
    if claim["grade"] == "untested":
        return None
    text = (
        "An effect is graded robust if it beats its controls at p ≤ 0.05 after any correction, passes a sign-flip test "
        f"over at least {FEWEST_TASKS} {kind_of(claim).task_noun}s at p ≤ 0.05, and has a mean of at least "
        f"{claim['min_effect']:g}{claims.unit_of(claim)} in size."
    )
    if claim["fluent"] is not None:
        return f"{text} The edited model's texts must also stay fluent."
    if claim["damage"] is None:
        return f"{text} Damage to the model's predictions on ordinary text was not measured."
    return (
        f"{text} The edit must also change predictions on ordinary text by under {DAMAGING} nats a token, in KL "
        f"divergence; here it was {claim['damage']:.2g}."
    )
