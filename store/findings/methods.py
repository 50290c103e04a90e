"""A paragraph on how one claim was measured and graded, for the methods section of a paper."""

from importlib.metadata import version

from store.disk.runs import Manifest
from store.findings import claims
from store.findings.claim_kinds import Row, kind_of
from store.findings.words import bracketed, counted
from store.grading.resampling import BOOTSTRAP_DRAWS
from store.grading.rules import size_of_family

_NULLS = {
    "isotropic": "Gaussian random directions",
    "covariance": "random directions with the covariance of the model's activations",
}


def methods_paragraph(claim: Row, manifest: Manifest) -> str:
    """Describe the model, the edit, the controls and the statistics of a row of `described_claims`, and its result."""
    parts = (
        _setting(claim, manifest),
        _edit(claim),
        _controls(claim),
        _statistics(claim),
        claims.in_brief(claim),
    )
    return " ".join(filter(None, parts))


def _setting(claim: Row, manifest: Manifest) -> str:
    model = manifest.provenance.get("model", {})
    details = model.get("revision") and f"revision {model['revision']:.12}", model.get("dtype")
    text = (
        f"We studied {manifest.model_name}{bracketed(*details)} with TwinLens {version('twinlens')}. Layers are "
        "counted from zero."
    )
    for entry in manifest.provenance.get("dictionaries", []):
        if claim["features"] and entry["layer"] in claim["layers"] and "width" in entry:
            text += f" The dictionary of layer {entry['layer']} has {counted(entry['width'], 'feature')}."
    return text


def _edit(claim: Row) -> str:
    kind = kind_of(claim)
    edit = kind.edit_in_words(claim).rstrip(",")
    text = (
        f"The intervention was {edit[0].lower()}{edit[1:]}, on {counted(claim['n_tasks'], kind.task_noun)}. Its "
        f"effect is the change in {kind.score_in_words(claim)}, averaged over the {kind.task_noun}s on which it "
        "changes anything."
    )
    return " ".join(filter(None, (text, claims.counted_as_one(claim), kind.how_chosen)))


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
