"""The `Session` that `twinlens.load` returns, through which a notebook asks questions of a loaded model.

Besides the methods that are written here, a session has one for each request that brings its own tasks, such as `test`.
Each is made from its request's class, so a keyword has one name, one default and one description in Python and in a
study file.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from compute.model.torch_state import own_torch_state
from compute.running.live.open_run import OpenRun
from compute.running.live.readings import Readings
from compute.study.lens_words import Words
from dashboard.answer import Answer
from store.declared import declared_by_experiments
from store.findings.lens_words import N_WORDS
from store.jobs.task_request import TaskRequest
from twinlens.arguments import as_request
from twinlens.console import show_progress

Prompt = str | Sequence[Mapping[str, str]]
"""A text or, in a chat, a list of messages."""


class Session:
    """A model that stays loaded between calls, with its run's dictionaries and lenses. The first
    call loads the weights.
    """

    @own_torch_state()
    def __init__(self, opened: OpenRun | Callable[[], OpenRun]) -> None:
        self._current = opened if callable(opened) else lambda: opened
        self._latest = self._current()

    def _open_run(self) -> OpenRun:
        """Return the run to answer from.

        Call it only once in a method: a model that the caller loaded is hashed on each call, and gets a new run if
        its weights have changed.
        """
        self._latest = self._current()
        return self._latest

    def __repr__(self) -> str:
        run = self._latest.run
        return f"<TwinLens session on {self._latest.prepared.source.name}: run {run.name} in {run.root}>"

    @own_torch_state()
    def direction(self, prompts: Sequence[Prompt], others: Sequence[Prompt], layer: int) -> np.ndarray:
        """Return the mean residual of `prompts` minus that of `others`, at their last token and this layer: [d_model].

        Test this difference of means on other prompts than these. A repeated prompt counts once.
        """
        with show_progress(if_long=True) as progress:
            return Readings(self._open_run().context).direction(prompts, others, layer, progress)

    @own_torch_state()
    def features(self, prompt: Prompt, layer: int) -> pl.DataFrame:
        """Return the SAE features that fire at each token of a prompt, the strongest first. Masked sinks are left out.

        Columns: position, token, template (whether it is a chat template's), feature, activation.
        """
        return Readings(self._open_run().context).features(prompt, layer)

    @own_torch_state()
    def read(self, prompt: Prompt, *, lens: str | None = None, generate: int = 0) -> pl.DataFrame:
        """Return the eight likeliest tokens at each layer and position, through the run's lenses and the logit lens.

        `lens` names one lens to read beside the logit lens, such as `chained`, which any run has. With `generate`, the
        model first continues the prompt greedily by up to so many tokens, which are read too.

        Columns: lens, layer, position, token, template, top_tokens, top_probs, top_ids, token_id, generated.
        """
        with show_progress(if_long=True) as progress:
            return Readings(self._open_run().context).read(prompt, lens, generate, progress)

    @own_torch_state()
    def words(self, vector: Any, layer: int, *, lens: str | None = None, n_words: int = N_WORDS) -> Words:
        """Return the few lens words whose non-negative mix rebuilds a vector, and the share of it that they explain.

        `vector` is the number of a feature of `layer`, or anything that `test` takes as a direction. The lens is by
        default the study's first. The result's `inside` and `outside` can each be tested as a direction.
        """
        with show_progress(if_long=True) as progress:
            return Readings(self._open_run().context).words(vector, layer, lens, n_words, progress)

    @own_torch_state()
    def attribute(
        self, prompt: Prompt, target: str, foil: str | None = None, by: str = "head", layer: int | None = None
    ) -> pl.DataFrame:
        """Return each part's direct share of the target's logit, less the foil's, the largest in size first.

        `by` is `head`, `layer`, `neuron` or `feature`. The shares sum to the logit before any soft cap, with the final
        norm's scale held. For features, `layer` chooses the dictionary; by default the last of the residual stream is
        used, with any later ones of other sites. This describes one pass, and only a test makes a claim.

        Columns: kind (embed, attn, head, mlp, neuron, feature, bias or missed), layer, index, attribution.
        """
        return Readings(self._open_run().context).attribute(prompt, target, foil, by, layer)

    @own_torch_state()
    def attention(self, prompt: Prompt, layer: int) -> pl.DataFrame:
        """Return the weight with which each head of a layer attends from each position to each source up to it.

        Columns: head, position, source, weight.
        """
        return Readings(self._open_run().context).attention(prompt, layer)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def answer_classes() -> list[type[Answer]]:
    """Return the classes of the answers that a session gives, one for each kind of request."""
    classes = declared_by_experiments("dashboard", "answer", type)
    return [each for each in classes if issubclass(each, Answer) and each is not Answer]


def _method_for(answer_class: type[Answer]) -> Callable[..., Answer]:
    """Build the `Session` method for one kind of request, with a signature and a docstring made from its fields."""
    kind, signature = answer_class.request, _signature(answer_class.request)

    @own_torch_state()
    def method(*args: Any, **kwargs: Any) -> Answer:
        arguments = signature.bind(*args, **kwargs).arguments
        session, request = arguments.pop("self"), as_request(kind, arguments)
        with show_progress(if_long=True) as progress:
            return answer_class(session._open_run().answer(request, progress))

    method.__name__, method.__doc__ = kind.session_method, _description(kind, answer_class)
    method.__qualname__ = f"Session.{kind.session_method}"
    vars(method)["__signature__"] = signature.replace(return_annotation=answer_class)
    return method


def _signature(kind: type[TaskRequest]) -> inspect.Signature:
    """Build a method's signature from a request class: its first file by position, and all other fields by keyword."""
    first = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", kind.files[0])
    ]
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in kind.model_fields.items()
        if name != kind.files[0]
    ]
    return inspect.Signature([*first, *keywords])


def _description(kind: type[TaskRequest], answer_class: type[Answer]) -> str:
    """Write a method's docstring from a request class's own docstring and the descriptions of its fields."""
    tuples = ", ".join(f"({', '.join(fields)})" for fields in kind.tuple_forms) or "prompts"
    optional = " A foil may be left out." if any("foil" in fields for fields in kind.tuple_forms) else ""
    usage = (
        f"`{kind.files[0]}` is a file, a Polars or pandas frame, or a list of {tuples} or dicts.{optional} "
        "For any other file, its texts or its array may be given. The keywords are the fields of a study's "
        f"`[[{kind.kind}]]`. It returns a `{answer_class.__name__}`, which is kept among the run's live rows: asking "
        "again reads it from there."
    )
    fields = [
        textwrap.fill(f"- `{name}`: {field.description}", 116, subsequent_indent="  ")
        for name, field in kind.model_fields.items()
    ]
    return "\n\n".join([str(inspect.getdoc(kind)), textwrap.fill(usage, 116), "\n".join(fields)])


for _answer_class in answer_classes():
    setattr(Session, _answer_class.request.session_method, _method_for(_answer_class))
