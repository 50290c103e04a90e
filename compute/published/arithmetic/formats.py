"""The schemas of the JSON files that hold saved lens reads and continuations.

Only the fields that we use are declared.
"""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, model_validator

from compute.experiments.lens.rows import LISTED, Top
from compute.lens.items.numbers import number_value
from compute.published.records import Index, Name, Share

_LENS = "JACOBIAN_LENS"


def _number(text: str) -> str:
    if number_value(text) is None:
        raise ValueError("It must be a number, in digits or in English words")
    return text


_Number = Annotated[str, AfterValidator(_number)]
_Integer = Annotated[str, Field(pattern=r"^(0|-?[1-9][0-9]*)$")]
_Ranks = list[Annotated[int, Field(ge=1, lt=2**31)]]


class Subject(BaseModel):
    """The fields that say which variant of which lens item a file is about."""

    item_set: Name = Field(alias="set")
    name: Name
    variant: Literal["space", "nospace", "as_given"]
    prompt: Name

    @property
    def item(self) -> tuple[str, str]:
        return self.item_set, self.name

    @property
    def key(self) -> tuple[str, str, str]:
        return *self.item, self.variant


class Text(BaseModel):
    """One text that the model generated, with the source's own verdict on it."""

    ids: list[Index]
    text: str
    first_number: FiniteFloat | None
    leaks: bool


class Greedy(Text):
    correct: bool


class Sample(Text):
    seed: Index
    correct: bool = Field(alias="asserts_target")


class Continuation(Subject):
    """A file with the model's greedy and sampled continuations of one arithmetic prompt, and the source's verdicts."""

    target: _Number
    intermediate: _Integer
    greedy: Greedy
    samples: list[Sample]
    assert_rate: Share | None
    leak_any: bool
    admissible: bool


class Submitted(Subject):
    """The description of a prompt that was read through a lens, with the token ids that were submitted."""

    input_ids: list[Index] = Field(min_length=1)
    position: Index | None = None
    bos: bool = False


class Described(Submitted):
    """The description of a prompt in a local capture, which also gives the item's target, intermediate and decoy."""

    model_input_ids: list[Index] = Field(min_length=1)
    target: _Number
    intermediates: tuple[_Integer, Name]
    decoy: Name | None
    decoy_source: Literal["item", "derived"] | None


class _Result(BaseModel):
    type: str
    top_tokens: list[list[str]]
    top_probs: list[list[Share]]
    top_ids: list[list[Index]] | None = None


class _Token(BaseModel):
    position: Index
    token: str
    id: Index
    is_generated: bool
    role: str | None = None
    results: list[_Result]

    def by_layer(self) -> list[Top]:
        return [
            Top(*cell)
            for result in self.results
            if result.type == _LENS
            for cell in zip(result.top_tokens, result.top_probs, *filter(None, [result.top_ids]), strict=True)
        ]


class _Meta(BaseModel):
    model: str
    layers_by_type: dict[str, list[Index]]
    num_completion_tokens: int = 0
    temperature: float = 0


class _LocalMeta(_Meta):
    lens_sha256: str
    layers_with_jacobian: list[Index]


class Capture(BaseModel):
    """A saved read of one prompt through the hosted lens API. A trimmed file may hold only the scored token."""

    meta: _Meta
    tokens: list[_Token]
    subject: Submitted = Field(alias="_item")
    rank_exact: object = None

    @property
    def ids(self) -> list[int]:
        return self.subject.input_ids

    @property
    def position(self) -> int:
        return len(self.ids) - 1 if self.subject.position is None else self.subject.position

    @property
    def layers(self) -> list[int]:
        """The layers that were read. The hosted API reads the lens's source layers and the model's last layer."""
        return self.meta.layers_by_type.get(_LENS, [])

    @property
    def n_layers(self) -> int:
        return max(self.layers, default=-1) + 1

    @property
    def is_auxiliary(self) -> bool:
        """Whether the read used a chat template or generated tokens.

        Such a read is not of the bare prompt, and is not scored.
        """
        meta = self.meta
        return bool(meta.num_completion_tokens or meta.temperature or any(t.role for t in self.tokens))

    @property
    def prompt_tokens(self) -> dict[int, _Token]:
        return {token.position: token for token in self.tokens if not token.is_generated}

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.is_auxiliary:
            return self
        if len(self.layers) < 2 or self.layers != sorted(set(self.layers)):
            raise ValueError(
                f"meta.layers_by_type must list every layer from 0 for {_LENS}, or the lens's source layers and "
                "the last, in rising order"
            )
        if self.position >= len(self.ids) or (
            self.position not in self.prompt_tokens and (self.tokens or self.rank_exact is None)
        ):
            raise ValueError(f"It has no read of position {self.position}, which is the one scored")
        for position, token in self.prompt_tokens.items():
            if self.ids[position : position + 1] != [token.id]:
                raise ValueError(f"The token at position {position} is not the one that was submitted")
            cells = token.by_layer()
            if len(cells) != len(self.layers) or any(len(cell.tokens) < LISTED for cell in cells):
                raise ValueError(
                    f"Position {position} needs {LISTED} tokens at each of {len(self.layers)} layers"
                )
        return self


class _Candidate(BaseModel):
    text: str = Field(alias="str")
    ranks: _Ranks | None = None


class SpellingsByItem(BaseModel):
    """A concept's tokens and their exact ranks at each layer.

    A trimmed file keeps only the best rank over its tokens.
    """

    synonyms: list[str] = []
    ids: list[_Candidate]
    min_rank_by_layer: _Ranks | None = None


class _Exact(BaseModel):
    position: Index
    keys: dict[str, SpellingsByItem | list[str] | None]
    digits: dict[str, SpellingsByItem]

    def concepts(self) -> list[SpellingsByItem]:
        digits = [sought.model_copy(update={"synonyms": [digit]}) for digit, sought in self.digits.items()]
        return [*(sought for sought in self.keys.values() if isinstance(sought, SpellingsByItem)), *digits]


class LocalCapture(Capture):
    """A saved lens read that the published study made with its own copy of the model. It also has exact ranks."""

    meta: _LocalMeta
    subject: Described = Field(alias="_item")
    rank_exact: _Exact
    continuations: Continuation | None = None

    @property
    def ids(self) -> list[int]:
        return self.subject.model_input_ids

    @property
    def position(self) -> int:
        return self.rank_exact.position

    @property
    def is_auxiliary(self) -> bool:
        return False

    @model_validator(mode="after")
    def _ranked_at_every_block(self) -> Self:
        if len(self.layers) < self.n_layers:
            raise ValueError(f"meta.layers_by_type must list every layer from 0 for {_LENS}")
        for sought in self.rank_exact.concepts():
            for ranks in (sought.min_rank_by_layer, *(candidate.ranks for candidate in sought.ids)):
                if ranks is not None and len(ranks) != self.n_layers:
                    raise ValueError(f"rank_exact has {len(ranks)} ranks for {self.n_layers} layers")
        return self
