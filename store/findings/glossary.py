"""The glossary of TwinLens. A page explains the terms that each figure uses, and `make references` writes all into
the manual.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from store.findings.claims import GRADES
from store.findings.declared import declared_in_sentences

_SHARED_TERMS = {
    "What is asked": {
        "study": "A TOML file that names a model, its dictionaries and your input files, and says what to run.",
        "run": "The results of one study, model or import, under one name.",
        "store": "The folder that holds runs, as Parquet files.",
        "stage": "One step of a study, such as the causal test. It is done in units, each of which is done once.",
        "live job": "A question that a page, Python or a command asks outside a study. Its rows are stored apart.",
        "session": "A run's model and dictionaries, kept loaded in Python by `twinlens.load`.",
        "bundle": "One run as a zip file, which a colleague can import.",
        "task": "A prompt with a target, and perhaps a foil.",
        "target": "The text that should follow the prompt. A word usually begins with a space.",
        "foil": "A wrong continuation, against which the target is scored.",
        "pair": "A prompt and its counterfactual. The column `pair_id` is not of these: it groups labelled prompts.",
        "counterfactual": "A prompt that is changed just enough to change the answer.",
        "concept": "The label of some prompts, such as `german`. The feature that predicts it best is selected.",
        "held-out": "Kept out of a choice or a fit, such as a feature's or a probe's, so that it can test it.",
    },
    "Inside the model": {
        "layer": "One transformer block, counted from 0. Its residual is its output; layer −1 is the first's input.",
        "residual": "The vector that a layer passes on, at one token.",
        "site": "A place in a layer: the residual, the output of its attention or MLP, or a head.",
        "attention sink": "A token whose residual dwarfs the others, such as the first. Reads and edits spare "
        "it, unless it is the last or you name it.",
        "dictionary": "A sparse autoencoder (SAE) or transcoder of one layer. It gives a vector as a sum of features.",
        "transcoder": "A dictionary that reads an MLP's input and stands for its output.",
        "feature": "One direction of a dictionary. Its number means something only in that dictionary.",
        "activation": "How much of a feature is in a token's vector. Above zero, it fires.",
        "hint": "The concept that a feature predicts best. It is a correlation, and no meaning.",
        "probe": "A direction or subspace that is fitted to tell some examples apart. The command `probe` fits none: "
        "it edits one feature on one prompt.",
        "difference of means": "The direction from the mean residual of some examples to that of others.",
        "AUROC": "The chance that a prompt of a concept scores above another prompt: 0.5 is chance, and 1 is perfect.",
    },
    "Edits and their evidence": {
        "edit": "A change to the model's vectors as it runs. Its weights stay as they are.",
        "ablation": "An edit that removes a feature, a direction or a head's output.",
        "injection": "An edit that adds a fixed amount of a feature or direction.",
        "interchange": "An edit that gives its subject the value that it has on the task's counterfactual: "
        "activation patching.",
        "metric": "The function that scores a prompt, such as the logit difference of a target and its foil.",
        "score": "log p(target) − log p(foil); without a foil, the target's mean log probability a token.",
        "effect": "The change in score that an edit makes, in nats unless another metric is named.",
        "nats": "Natural logarithms of a probability. One nat less is 2.7 times less likely.",
        "divergence": "How far an edit moves the whole next-token distribution: Jensen-Shannon's, in nats.",
        "active": "Said of a task on which an edit changes something, as where its feature fires. Others are left out.",
        "drift": "The difference between two passes without an edit. An effect within it is rounding.",
        "control": "An edit of the same length along another direction. It shows what any such edit would do.",
        "null": "A kind of control that a claim must beat, such as isotropic or covariance-matched directions.",
        "isotropic": "Drawn at random, with every direction as likely.",
        "covariance-matched": "Drawn as the difference of two real residuals, so along directions that the model uses.",
        "specificity": "An edit's absolute effect over its controls' mean absolute effect. It is no test.",
        "tail": "The share of an edit's controls, itself included, that do as much on one task.",
        "test": "One edit of your choice on many tasks, against controls. It gives a claim.",
        "claim": "A graded answer to whether the model uses something. Everything that has a grade is one.",
        "subject": "What a claim edits: features, a direction, attention heads, neurons or edges.",
        "family": "The claims whose p-values are corrected together, such as a study's tests.",
        "sweep": "A test of each member of a list, such as every head or layer, corrected as one family.",
        "grade": f"How far a claim carries: {', '.join(GRADES)}.",
        "verdict": "The direction of an anecdotal, small or robust claim: it supports or opposes its hypothesis.",
        "damage": "What a claim's edit does to ordinary text, in nats a token. From 0.5 it breaks the model.",
        "direct effect": "What an edit at the last token would do if no later layer responded to it.",
        "stopping early": "Drawing no more controls once they cannot change the grade.",
    },
}

_PLAIN = {
    "study",
    "run",
    "store",
    "stage",
    "layer",
    "feature",
    "edit",
    "test",
    "task",
    "item",
    "subject",
    "session",
}
"""The terms that pages do not explain, since they occur everywhere and have nearly their usual meaning."""
_STEMS = {"ablation": "ablat", "injection": "inject", "attention sink": "sink"}


@dataclass(frozen=True)
class Terms:
    """The glossary entries that an experiment adds. It declares them in its `sentences.py`."""

    heading: str
    """The glossary's section that they join, which may be a new one."""
    order: int
    """The experiments' entries follow the shared ones, with the lowest order first."""
    meanings: Mapping[str, str]
    stems: Mapping[str, str] = field(default_factory=dict)
    """The text to look for where a term also occurs in other forms, such as "steer" for "steering"."""


def terms_by_heading() -> dict[str, dict[str, str]]:
    """Return the whole glossary: for each section, its terms with their meanings."""
    sections = {heading: dict(meanings) for heading, meanings in _SHARED_TERMS.items()}
    for terms in declared_in_sentences(Terms):
        sections.setdefault(terms.heading, {}).update(terms.meanings)
    return sections


def terms_in(text: str) -> dict[str, str]:
    """Return the glossary's terms that occur in a text, with their meanings. Everyday words are left out."""
    stems = dict(_STEMS)
    for terms in declared_in_sentences(Terms):
        stems |= terms.stems
    return {
        term: meaning
        for meanings in terms_by_heading().values()
        for term, meaning in meanings.items()
        if term not in _PLAIN and re.search(rf"\b{re.escape(stems.get(term, term))}", text, re.IGNORECASE)
    }
