"""The request for steering: generating texts while a direction is added at several strengths, or is removed."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from store.disk.methods import LENS_FIT_VERSION
from store.errors import TwinLensError
from store.grading.rules import MIN_SUCCESS, controls_needed
from store.jobs import limits
from store.jobs.files import File, direction_name, or_say
from store.jobs.task_request import TaskRequest, features_in_words, numbered_in_words
from store.jobs.user_function import Function, UserFunction

STRENGTHS = (0.0, 0.1, 0.25, 0.5, 1.0)
REMOVED = 1.0
"""The one strength of an ablation, which removes all of its subject."""
CONTROLS = controls_needed(1)
MAX_SAMPLES = 1000

_NotEmpty = Field(min_length=1)
_WithoutRepeats = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
_Text = Annotated[str, _NotEmpty]
_Word = Annotated[str, Field(pattern=r"\S", max_length=limits.MAX_WORD_CHARACTERS)]
_Numbers = Annotated[tuple[StrictInt, ...], _NotEmpty]
_Pairs = Annotated[tuple[tuple[StrictInt, StrictInt], ...], _NotEmpty]
_SUBJECTS = ("features", "concept", "direction", "token")


class Steer(TaskRequest):
    """What does the model write while a direction is added to its residual stream, or is removed from it?

    Give one of `features`, `concept`, `direction` and `token`. To grade an addition takes twelve prompts: half choose
    the best fluent strength, and the other half grade it against random directions. An ablation is graded on all.
    """

    noun, session_method = "Steering", "steer"
    kind, page = "steer", "steering"
    version = 1 + LENS_FIT_VERSION
    reads = ("selected_features",)
    parent_stages = ("prompts", "selection")
    files = ("prompts", "direction")

    prompts: File
    """A `.txt` file with one prompt a line, or a table with the column `prompt`."""
    columns: dict[Literal["prompt", "subject"], _Text] | None = None
    """The table's own heading, where it differs: `{ prompt = "opening" }`."""
    mode: Literal["add", "ablate"] = "add"
    """`add` adds the subject's direction at each of `strengths`. `ablate` removes the subject at every token, written
    ones too."""
    layer: Annotated[
        StrictInt | _Numbers | Literal["all"] | None,
        or_say('give a layer\'s number, a list of them, or "all"'),
    ] = None
    """The zero-based layer whose output is steered, a list of layers, or `all`. For a `concept`, it is the layer of
    the concept's feature."""
    features: Annotated[
        Annotated[_Numbers, _WithoutRepeats] | Annotated[_Pairs, _WithoutRepeats] | None,
        or_say(
            "give features of one layer, as [1758], or pairs of layer and feature, as [[4, 1498], [15, 1292]]"
        ),
    ] = None
    """Features of `layer`, or pairs of layer and feature: `[[4, 1498], [15, 1292]]`. The sum of each layer's decoder
    directions is added, or the features are ablated where they fire. With both pairs and `layer`, the sum of all
    their directions is steered as a `direction` at those layers."""
    concept: _Text | None = None
    """A concept of the labelled prompts, whose selected feature is steered."""
    direction: File | None = None
    """A NumPy, torch, safetensors or GGUF file with one vector, one for each that `layer` lists, or one for every
    layer of the model."""
    token: Annotated[str, _NotEmpty, Field(max_length=limits.MAX_WORD_CHARACTERS)] | None = None
    """One token, with its leading space, whose direction under `lens` is steered."""
    lens: _Text | None = None
    """The lens that gives `token` its direction: one of the study's, `chained` or `logit`. By default it is the
    study's first, if it has one."""
    strengths: Annotated[
        tuple[Annotated[float, Field(strict=True)], ...], Field(min_length=1, max_length=64), _WithoutRepeats
    ] = STRENGTHS
    """The lengths of the vector that is added at each steered layer, as shares of that layer's median residual norm.
    They may be negative. Strength 0 is always generated. An ablation takes none."""
    words: Annotated[
        Annotated[tuple[_Word, ...], _NotEmpty] | None, or_say('give a list of words, as ["der", "und"]')
    ] = None
    """A text is a success if it holds one of these as a whole word, in any letter case."""
    judge: Annotated[
        _Text | Function | None,
        or_say("give a concept's name or, in Python, a function from texts to numbers"),
    ] = None
    """What scores a text's success, in place of `words`. For a concept of the labelled prompts, it is the probability
    that a dense probe gives that concept. In Python it may be a function from a list of texts to a list of numbers."""
    samples: Annotated[StrictInt, Field(ge=1, le=MAX_SAMPLES)] = 4
    """The number of texts that are sampled for each prompt, direction and strength."""
    max_tokens: Annotated[StrictInt, Field(ge=1, le=2047)] = 32
    """The largest number of tokens that are generated for one text."""
    temperature: Annotated[float, Field(ge=0, le=100, strict=True)] = 0.8
    """The sampling temperature. At 0, generation is greedy."""
    controls: Annotated[StrictInt, Field(ge=0, le=1000)] = CONTROLS
    """The number of random directions against which the tested strength is graded. Two of them run at every
    strength. An ablation has this many from each of the two nulls."""
    min_effect: Annotated[float, Field(ge=0, strict=True)] = MIN_SUCCESS
    """The smallest change in mean success that is graded `robust`. If a function judges, its unit is not known, and the
    default is 0."""

    @model_validator(mode="before")
    @classmethod
    def _with_dependent_defaults(cls, fields: Any) -> Any:
        """Fill in the defaults that depend on the mode and on the judge."""
        if isinstance(fields, dict) and fields.get("mode") == "ablate":
            fields = {"strengths": (REMOVED,)} | fields
        if isinstance(fields, dict) and callable(fields.get("judge")):
            fields = {"min_effect": 0.0} | fields
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(given := [name for name in _SUBJECTS if getattr(self, name) is not None]) != 1:
            instead = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"give one of features, concept, direction and token{instead}")
        if self.concept and self.layer is not None:
            raise ValueError("the layer is already given by concept, so delete layer")
        if self.layer is None and not (self.concept or self._has_pairs):
            raise ValueError(f"add layer, which says where the {given[0]} lies")
        if isinstance(self.layer, tuple) and len(set(self.layer)) < len(self.layer):
            raise ValueError("each value of layer may stand only once")
        if self.features and not self._has_pairs and (self.layer == "all" or len(self.layers(0)) > 1):
            raise ValueError(
                "a feature's number holds in one layer only, so give pairs of layer and feature, as [[15, 1758]]"
            )
        if self.mode == "ablate" and self.strengths != (REMOVED,):
            raise ValueError("an ablation removes all of its subject, so delete strengths")
        if self.lens and not self.token:
            raise ValueError("only a token has a lens, so delete it")
        if self.words and self.judge:
            raise ValueError("success is judged by words or by judge, so delete one")
        return self

    def layers(self, n_layers: int) -> tuple[int, ...]:
        """Return the layers that `layer` names, in its order, for a model that has this many."""
        if self.layer == "all":
            return tuple(range(n_layers))
        return (self.layer,) if isinstance(self.layer, int) else self.layer or ()

    @property
    def _has_pairs(self) -> bool:
        return any(isinstance(each, tuple) for each in self.features or ())

    @property
    def placed_features(self) -> list[tuple[int, int]]:
        """The features that the request names, as sorted (layer, feature) pairs."""
        return sorted((self.layers(0)[0], f) if isinstance(f, int) else f for f in self.features or ())

    @property
    def moves_features(self) -> bool:
        """Whether the features' summed direction is steered at `layer`, instead of each feature at its own layer."""
        return self._has_pairs and self.layer is not None

    @property
    def judge_function(self) -> UserFunction | None:
        return self.judge if isinstance(self.judge, UserFunction) else None

    @property
    def judge_concept(self) -> str | None:
        return self.judge if isinstance(self.judge, str) else None

    @property
    def baseline_concept(self) -> str | None:
        """The concept whose difference of means is steered beside the subject, if there is one."""
        return self.concept or self.judge_concept

    @property
    def subject(self) -> str:
        """A phrase that says what is added or removed."""
        if self.concept:
            return f"the feature of {self.concept}"
        features = features_in_words(self.placed_features)
        if self.features and not self.moves_features:
            return features
        where = "every layer" if self.layer == "all" else numbered_in_words("layer", self.layers(0))
        if self.direction is not None:
            return f"{direction_name(self.direction)} at {where}"
        return (
            f"the token {self.token!r} at {where}"
            if self.token
            else f"the direction of {features} at {where}"
        )

    @property
    def label(self) -> str:
        return self.name or (f"removing {self.subject}" if self.mode == "ablate" else self.subject)

    @property
    def inputs(self) -> dict[str, str]:
        unused = "strengths" if self.mode == "ablate" else None
        return {name: value for name, value in super().inputs.items() if name != unused}

    def check(self) -> None:
        super().check()
        if self.max_tokens > limits.MAX_TOKENS:
            raise TwinLensError(
                f"A page's job writes at most {limits.MAX_TOKENS} tokens a text. Ask for fewer."
            )
