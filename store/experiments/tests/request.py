"""The request to test a hypothesis: that some features, directions, heads, neurons or edges drive some targets."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from store.disk.methods import CLAIM_VERSION
from store.edge_names import edges_in_words
from store.errors import TwinLensError
from store.grading.metrics import default_min_effect
from store.grading.rules import Mode, topped_up
from store.jobs import limits
from store.jobs.files import File, file_name, or_say
from store.jobs.metric_choice import MetricChoice, metric_name
from store.jobs.task_request import KEPT_ALONE, FamilyRequest, features_in_words, numbered_in_words

Positions = Literal["all", "content", "peak", "last"]
Pair = tuple[StrictInt, StrictInt]
Over = Literal["layer", "heads", "features", "neurons", "coefficient"]
_NotEmpty = Field(min_length=1)
_Name = Annotated[str, Field(max_length=40)]
_Amount = Annotated[float, Field(ge=-1e4, le=1e4, strict=True)]

_Column = Literal[
    "prompt",
    "target",
    "foil",
    "counterfactual",
    "counterfactual_target",
    "id",
    "target_id",
    "foil_id",
    "subject",
]
_SUBJECTS = ("features", "concept", "direction", "token", "heads", "neurons", "edges")
UNNAMED_FAMILY = "tests"
"""The value of the column `family` for a test that names none."""


class Hypothesis(FamilyRequest):
    """Does a part of the model drive the tasks' targets?

    Give one of `features`, `concept`, `direction`, `token`, `heads`, `neurons` and `edges`. The edit is made on every
    task, and graded against random edits of the same size. With `over`, each member of a list is tested by itself.
    """

    noun, session_method = "Test", "test"
    tuple_forms = (("prompt", "target", "foil"), ("prompt", "counterfactual", "target", "foil"))
    kind, page = "test", "tests"
    version = CLAIM_VERSION
    reads = ("selected_features", "screen_peaks")
    parent_stages = ("prompts", "selection", "corpus")
    files = ("tasks", "direction", "reference")

    tasks: File
    """A table with the columns `prompt` and `target`, and optionally `foil`, `counterfactual` and `id`. The target is
    the prompt's right continuation, and the foil a wrong one. In JSON or Python, either may be a list of alternatives,
    whose probabilities are summed. Token ids go in `target_id` and `foil_id`."""
    columns: dict[_Column, Annotated[str, _NotEmpty]] | None = None
    """The table's own headings, where they differ: `{ prompt = "clean_prefix", foil = "patch_answer" }`."""
    features: Annotated[
        Annotated[tuple[StrictInt, ...], _NotEmpty] | Annotated[tuple[Pair, ...], _NotEmpty] | None,
        or_say(
            "give features of one layer, as [1498], or pairs of layer and feature, as [[4, 1498], [15, 1292]]"
        ),
    ] = None
    """Features of `layer`, or pairs of layer and feature: `[[4, 1498], [15, 1292]]`. They are edited together."""
    concept: Annotated[str, _NotEmpty] | None = None
    """A concept of the labelled prompts, whose selected feature is edited."""
    direction: File | None = None
    """A NumPy, torch, safetensors or GGUF file with one vector, one for each that `layer` lists, or one for every
    layer of the model. It may instead be the name of a `[[fit]]` or, in Python, what `fit` returns."""
    rank: Annotated[StrictInt, Field(ge=1)] | None = None
    """The number of dimensions of a subspace. `direction` then holds a matrix [rank, d_model] in the place of each
    vector. A fit knows its own."""
    token: Annotated[str, _NotEmpty, Field(max_length=limits.MAX_WORD_CHARACTERS)] | None = None
    """One token, with its leading space, whose direction under `lens` is edited at each of the layers."""
    lens: Annotated[str, _NotEmpty] | None = None
    """The lens that gives `token` its direction: one of the study's, `chained` or `logit`. By default it is the
    study's first, if it has one."""
    heads: Annotated[
        Annotated[tuple[Pair, ...], _NotEmpty] | Literal["all"] | None,
        or_say('give pairs of layer and head, as [[9, 9]], or "all"'),
    ] = None
    """The attention heads to edit, as pairs of layer and head: `[[9, 9]]`. A sweep over heads may have `all`."""
    edges: Annotated[
        Annotated[tuple[tuple[_Name, _Name], ...], _NotEmpty] | None,
        or_say('give pairs of writer and reader as texts, as [["5.5", "8.6.v"], ["mlp3", "logits"]]'),
    ] = None
    """The edges to cut, as pairs of writer and reader: `[["5.5", "8.6.v"]]`. Each reader gets its writer's output on
    the task's counterfactual, which is path patching. A writer is `embed`, a head such as `9.9`, or an MLP such as
    `mlp3`. A reader is a head's `9.9.q`, `9.9.k` or `9.9.v`, an MLP, or `logits`."""
    keep: StrictBool = False
    """Whether to keep `heads` or `edges`, and edit all others. The effect is then the score that they recover over
    keeping none."""
    neurons: Annotated[
        Annotated[tuple[Pair, ...], _NotEmpty] | None, or_say("give pairs of layer and index, as [[4, 1337]]")
    ] = None
    """The MLP neurons to edit, as pairs of layer and index into the input of its output projection: `[[4, 1337]]`."""
    layer: Annotated[
        StrictInt | Annotated[tuple[StrictInt, ...], _NotEmpty] | Literal["all"] | None,
        or_say('give a layer\'s number or, for a direction, a list of them or "all"'),
    ] = None
    """The zero-based layer that is edited; -1 is the input of layer 0, not the last layer. A direction or a
    token may have a list of layers, or `all`, which for a fit or a lens is all that it has."""
    site: Literal["resid", "attn", "mlp"] = "resid"
    """Where a direction is edited: the output of the layer, of its attention or of its MLP."""
    mode: Mode | None = None
    """The kind of edit. `ablate` removes the activation, `mean` sets it to its mean, `scale` multiplies it by
    `coefficient`, `inject` adds that amount, and `interchange` patches in its value on the counterfactual. The
    default is `interchange` if the tasks have counterfactuals, and else `ablate`."""
    coefficient: Annotated[
        _Amount | Annotated[tuple[_Amount, ...], _NotEmpty] | None,
        or_say("give a number from -10000 to 10000 or, for a sweep, a list of them"),
    ] = None
    """The factor for `scale`, or the amount for `inject`. A sweep over it has a list."""
    over: Over | None = None
    """The list that is swept: each of its members is tested by itself, and they are corrected as one family. Of more
    than ten, all are measured, and the best ten on one half of the tasks are graded on the other."""
    positions: Annotated[
        Positions | Annotated[tuple[StrictInt, ...], _NotEmpty],
        or_say('give "all", "content", "peak", "last" or a list of indices, as [1, -1]'),
    ] = "all"
    """The prompt's tokens that are edited: `all`, `content`, `peak`, `last`, or a list of indices as in Python."""
    controls: Annotated[StrictInt, Field(ge=0, le=99_999)] | None = None
    """The number of random controls of each kind. By default it is 199, or 20 m − 1 in a family of m tests, if that
    is more."""
    stop_early: StrictBool = True
    """Whether to stop drawing controls once they cannot change the grade."""
    metric: MetricChoice = "logprob"
    """The score: `logprob`, `prob`, `kl` or, in Python, a function `metric(logits, clean, task)`. The last two need
    no target."""
    min_effect: Annotated[float, Field(ge=0, strict=True)] | None = None
    """The smallest mean effect that is graded `robust`, in the metric's unit. By default it is 0.1 nats, 0.01 for
    `prob`, and 0 for a function."""
    reference: File | None = None
    """Ordinary texts, on which mean activations, the controls' covariance and the edit's damage are measured. By
    default they are the study's corpus, or else a text that we ship."""
    screen: StrictBool = False
    """Whether to also ablate every active feature at each token of these tasks, and test the best ten on held-out
    tasks."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(given := [name for name in _SUBJECTS if getattr(self, name) is not None]) != 1:
            instead = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"give one of {', '.join(_SUBJECTS[:-1])} and {_SUBJECTS[-1]}{instead}")
        [subject] = given
        needs_layer = subject in ("direction", "token") or bool(
            self.features and isinstance(self.features[0], int)
        )
        if needs_layer and self.layer is None:
            raise ValueError(f"add layer, which says where the {subject} lies")
        if not needs_layer and self.layer is not None:
            raise ValueError(f"the layer is already given by {subject}, so delete layer")
        if subject == "features" and (len(self.layers) > 1 or self.layer == "all"):
            raise ValueError("features of several layers are given as pairs, as [[4, 1498], [15, 1292]]")
        if subject != "direction" and self.site != "resid":
            raise ValueError("only a direction has a site, so delete it")
        if subject != "direction" and self.rank is not None:
            raise ValueError("only a direction has a rank, so delete it")
        if subject != "token" and self.lens:
            raise ValueError("only a token has a lens, so delete it")
        if subject not in ("heads", "edges") and self.keep:
            raise ValueError("only heads and edges can be kept, so delete keep")
        if subject == "edges":
            self._check_edges()
        if self.keep and self.positions == "peak":
            raise ValueError(
                "with keep all other heads are edited, and they have no one peak. Choose other positions"
            )
        if subject == "heads" and self.mode in ("scale", "inject"):
            raise ValueError("heads are edited by ablate, mean or interchange")
        if self.mode in ("scale", "inject") and self.coefficient is None:
            raise ValueError(f"{self.mode} needs a coefficient")
        if self.mode not in ("scale", "inject") and self.coefficient is not None:
            raise ValueError(
                f"{self.mode or 'the default mode'} takes no coefficient: only scale and inject do"
            )
        lists = {
            "features": self.features,
            "heads": self.listed_heads,
            "coefficient": self.coefficients,
            "neurons": self.neurons,
            "edges": self.edges,
            "layer": self.layers,
        }
        for name, values in lists.items():
            if values and len(set(values)) < len(values):
                raise ValueError(f"each value of {name} may stand only once")
        if self.family == UNNAMED_FAMILY:
            raise ValueError(
                f"{UNNAMED_FAMILY!r} is the family of the tests that name none. Choose another name"
            )
        self._check_sweep(subject)
        return self

    def _check_edges(self) -> None:
        if self.mode not in (None, "interchange"):
            raise ValueError("an edge is cut by an interchange with the counterfactual, so delete mode")
        if self.positions == "peak":
            raise ValueError("edges have no peak. Choose other positions")
        if self.over:
            raise ValueError(
                "edges are cut together, so delete over. A circuit measures the strongest one by one"
            )

    def _check_sweep(self, subject: str) -> None:
        if self.heads == "all" and self.over != "heads":
            raise ValueError('heads = "all" lists the members of a sweep, so add over = "heads"')
        if isinstance(self.coefficient, tuple) and self.over != "coefficient":
            raise ValueError('a list of coefficients is a sweep, so add over = "coefficient"')
        if self.over is None:
            return
        if self.over == "layer" and subject not in ("direction", "token"):
            raise ValueError(
                f"only a direction or a token can be swept over layers, and this test has {subject}"
            )
        swept = getattr(self, self.over)
        if swept != "all" and not (isinstance(swept, tuple) and len(swept) > 1):
            raise ValueError(f'over = "{self.over}" needs a list of two or more in {self.over}')
        for name in ("keep", "screen", "family"):
            if getattr(self, name):
                raise ValueError(
                    f"a sweep is a family of its own, and edits one member at a time. Delete {name}"
                )
        if self.positions == "peak" and self.over != "coefficient":
            raise ValueError(
                "the members of a sweep edit the same tokens, and each has its own peak. Choose other positions"
            )

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that `layer` lists. `all` lists none, until the model is known."""
        if isinstance(self.layer, int):
            return (self.layer,)
        return self.layer if isinstance(self.layer, tuple) else ()

    @property
    def listed_heads(self) -> tuple[Pair, ...]:
        """The heads that `heads` lists. `all` lists none, until the model is known."""
        return self.heads if isinstance(self.heads, tuple) else ()

    @property
    def coefficients(self) -> tuple[float, ...]:
        if isinstance(self.coefficient, tuple):
            return self.coefficient
        return () if self.coefficient is None else (self.coefficient,)

    @property
    def placed_features(self) -> list[tuple[int, int]]:
        """The edited features, as sorted (layer, feature) pairs."""
        return sorted((self.layers[0], f) if isinstance(f, int) else f for f in self.features or ())

    @property
    def place_in_words(self) -> str:
        """A phrase that says where a direction is edited, such as "the MLP of layer 4"."""
        part = {"resid": "", "attn": "the attention of ", "mlp": "the MLP of "}[self.site]
        if self.layer == "all":
            return f"{part}all layers"
        return part + numbered_in_words("layer", self.layers).replace("-1", "-1 (the embeddings)")

    @property
    def subject(self) -> str:
        """A phrase that says what is edited."""
        if self.direction is not None:
            # A job's record keeps only the argument's name for a value from Python.
            is_given = file_name(self.direction) == "direction"
            name = "the given direction" if is_given else file_name(self.direction)
            if (self.rank or 1) > 1:
                name = f"the given subspace of rank {self.rank}" if is_given else f"{name} (rank {self.rank})"
            return f"{name} at {self.place_in_words}"
        if self.token:
            return f"the direction of {self.token!r} at {self.place_in_words}"
        if self.heads == "all":
            return "all heads"
        if self.heads:
            heads = numbered_in_words("head", [f"{block}.{head}" for block, head in self.heads])
            return heads + KEPT_ALONE if self.keep else heads
        if self.edges:
            return edges_in_words(self.edges) + (KEPT_ALONE if self.keep else "")
        if self.neurons:
            return numbered_in_words("neuron", [f"{block}.{index}" for block, index in self.neurons])
        return f"the feature of {self.concept}" if self.concept else features_in_words(self.placed_features)

    @property
    def smallest_effect(self) -> float:
        """`min_effect`, or else the metric's default."""
        return default_min_effect(metric_name(self.metric)) if self.min_effect is None else self.min_effect

    @property
    def label(self) -> str:
        if self.name or not self.over:
            return self.name or self.subject
        return f"{self.subject}, {'by coefficient' if self.over == 'coefficient' else 'one by one'}"

    def in_family_of(self, size: int) -> Self:
        return self.model_copy(update={"controls": topped_up(self.controls, size)})

    def has_controls_of(self, other: FamilyRequest) -> bool:
        assert isinstance(other, Hypothesis)
        return (self.controls or 0) >= (other.controls or 0)

    def question(self) -> Self:
        # Nothing but its name tells a function from another that has the same source and closes over other values.
        name = self.name if self.always_runs else None
        grading = {"controls": None, "stop_early": True, "min_effect": None, "screen": False}
        return self.model_copy(update=grading | {"name": name})

    def check(self) -> None:
        super().check()
        if (self.controls or 0) > limits.MAX_CONTROLS:
            raise TwinLensError(f"A page's job takes at most {limits.MAX_CONTROLS} controls. Use fewer.")
