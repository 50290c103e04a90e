"""The sections of a study file. Each field's docstring is shown to users in the reference manual."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from compute.inputs.columns import CORPUS_FIELDS, ITEM_FIELDS, PROMPT_FIELDS, TASK_FIELDS, Fields
from compute.lens.items.arithmetic import DEFAULT_SEED
from store.jobs.files import or_say
from store.lens_methods import CHAINED, JACOBIAN, FitMethod
from store.tables.lenses import LOGIT_LENS

MAX_CONTROLS = 9_999
CUES = ["is", "=", ":", "equals", "therefore"]
STEMS = ["The derivative of x squared", "The capital of Germany", "The weather today", "My name"]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("each value may stand only once")
    return values


def _without_secrets(written: str) -> str:
    if re.match(r"(?i)https?://([^/]*@|.*\?)", written):
        raise ValueError("an address is stored with the results, so it may hold no password and no query")
    return written


def _columns_of(fields: Fields) -> AfterValidator:
    """Return a validator that checks a `columns` mapping against the fields that a table can have."""

    def check(columns: dict[str, str]) -> dict[str, str]:
        if unknown := [name for name in columns if name not in fields]:
            raise ValueError(
                f"this table has no field {unknown[0]}. Left of each = stands one of {fields}, and right of it "
                "the file's heading"
            )
        if blank := [name for name, heading in columns.items() if not heading.strip()]:
            raise ValueError(f"{blank[0]} has no heading. Give the file's, or delete it")
        return columns

    return AfterValidator(check)


Distinct = AfterValidator(_distinct)
Text = Annotated[str, Field(min_length=1)]
Place = Annotated[Text, AfterValidator(_without_secrets)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]
Chat = Annotated[
    bool | dict[str, JsonValue],
    or_say("give true, false, or the template's arguments by name"),
    AfterValidator(lambda chat: True if chat == {} else chat),
]


class Section(BaseModel):
    """The base class of a study file's sections, which are immutable and refuse unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, use_attribute_docstrings=True)


class ModelSection(Section):
    """The `[model]` section: which language model to load, and how prompts are tokenised for it."""

    id: Text
    """The Hugging Face hub id or the folder of a model, or of a PEFT adapter."""
    revision: Text | None = None
    """The model's branch, tag or commit on the hub. The commit that it resolves to is recorded."""
    device: Text = "auto"
    """The device that runs the model: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a CUDA GPU if there is one."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """The precision in which the model runs. Half precision adds noise that can be as large as a small effect."""
    bos: bool | None = None
    """Whether prompts begin with the BOS token, if the tokenizer has one. By default they follow the way that the
    study's lens files were fitted, and else the tokenizer's own default.
    """
    mask_sinks: bool = True
    """Whether attention sinks, such as the first token, are left out when activations are pooled and when tokens
    are chosen for an edit.
    """
    chat: Chat = False
    """Put each prompt under the tokenizer's chat template, as a user's message. `bos` is then ignored. In place of
    `true`, a table gives the template's arguments: `{ enable_thinking = true }`."""

    @property
    def template_arguments(self) -> dict[str, Any]:
        return self.chat if isinstance(self.chat, dict) else {}


class SaeSection(Section):
    """The `[sae]` section: where to find a sparse autoencoder or transcoder for each of some layers."""

    source: Text
    """Where the SAEs are: a hub id, a folder or, with the `saelens` extra, a release in SAELens's registry."""
    layers: Annotated[list[int], Field(min_length=1), Distinct]
    """The zero-based layers to load a dictionary for. Each dictionary's files say which site of its layer it reads."""
    k: Annotated[int, Field(ge=1)] | None = None
    """The number of active features per token, for TopK files that do not state it. By default it is taken from the
    source's name, or else is 50.
    """
    revision: Text | None = None
    """The source's branch, tag or commit on the hub."""
    folders: list[Text] | None = None
    """The subfolder to use for each of `layers`, in order, if the source has several dictionaries
    or sites for a layer.
    """
    centre: bool | None = None
    """Whether each activation's mean over the model's width is subtracted before encoding. By
    default the source decides.
    """


class ConceptsSection(Section):
    """The `[concepts]` section: the labelled prompts on which a feature is selected for each concept."""

    prompts: Text
    """A table of labelled prompts, with the columns `text`, `concept` and optionally `pair_id`."""
    columns: Annotated[dict[str, str], _columns_of(PROMPT_FIELDS)] | None = None
    """The headings in the table of prompts, if they differ from those names: `{ text = "sentence",
    concept = "label" }`.
    """
    corpus: Text | None = None
    """Text in which to find features' strongest contexts: one document a line, or a table with a `text` column."""
    corpus_columns: Annotated[dict[str, str], _columns_of(CORPUS_FIELDS)] | None = None
    """The heading of the corpus's text column, if it is not `text`: `{ text = "content" }`."""
    contrast_pairs: Annotated[int, Field(ge=1, le=8)] = 4
    """The number of prompts from each concept that concept contrast and discovery compare. They are the first
    wordings of the concept's first paraphrase pairs.
    """
    cues: Annotated[list[Text], Field(max_length=32), Distinct] = CUES
    """Words or signs that are each appended to each of `stems`, to see whether a feature responds
    to the cue or to its context.
    """
    stems: Annotated[list[Text], Field(max_length=32), Distinct] = STEMS
    """The beginnings of sentences to which each of `cues` is appended."""


class CausalSection(Section):
    """The `[causal]` section: the tasks on which the selected features are edited, and the number of controls."""

    tasks: Text
    """A table of tasks, with the columns `prompt`, `target`, `concept` and optionally `id` and alternative targets."""
    columns: Annotated[dict[str, str], _columns_of(TASK_FIELDS)] | None = None
    """The headings in the table of tasks, if they differ from those names: `{ prompt =
    "clean_prefix", target = "clean_answer" }`.
    """
    controls: Annotated[int, Field(ge=1, le=MAX_CONTROLS)] | None = None
    """The number of random controls from each null distribution, for the claims of concepts, baselines, the
    screen's winners and lens directions. By default it is 199, or 20 m − 1 for a family of m claims if that is
    more.
    """
    stop_early: bool = True
    """Whether a claim stops drawing random controls once more of them could not change its grade."""
    screen_controls: Annotated[int, Field(ge=1, le=MAX_CONTROLS)] = 8
    """The number of isotropic random controls for each edit in FeatureLens's protocol and its
    exploratory experiments, such as the controlled triage. Despite its name, a screen does not use it.
    """


class LensSection(Section):
    """A `[[lens]]` section: a lens to load from a file, or to fit on some prompts."""

    name: Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]
    """The lens's name in the results. `logit` is taken: the logit lens is always read."""
    source: Place | None = None
    """The path or URL of a lens file, or a hub repository that holds one. Give either this or `prompts`."""
    file: Text | None = None
    """The lens's path within the hub repository `source`."""
    revision: Text | None = None
    """The branch, tag or commit of the hub repository `source`."""
    sha256: Sha256 | None = None
    """The SHA-256 that the lens file, or the file of `prompts`, must have."""
    prompts: Place | None = None
    """The path or URL of prompts to fit a lens on: one prompt a line, or JSON or JSON Lines with
    `text` or `input_ids`.
    """
    method: FitMethod = JACOBIAN
    """How the lens is fitted: `jacobian`, exactly, or `chained`, an approximation that takes seconds. A chained lens
    needs no `prompts`: by default it is fitted on text that ships with TwinLens.
    """
    min_tokens: Annotated[int, Field(ge=0)] = 0
    """Prompts with fewer tokens than this are left out of the fit."""
    n_prompts: Annotated[int, Field(ge=1)] | None = None
    """The number of prompts to fit on, taken from the first that are long enough. By default all are used."""
    max_tokens: int = 128
    """Each prompt of the fit is cut to this many tokens."""
    skip_first: int = 16
    """The number of tokens at the start of each prompt that are left out of the fit."""
    target_layer: int | None = None
    """The layer to whose output the lens maps the residuals of earlier layers. By default it is the last."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == LOGIT_LENS:
            raise ValueError("the logit lens has this name, and is always read. Choose another")
        if (self.source and self.prompts) or not (self.source or self.prompts or self.method == CHAINED):
            raise ValueError(
                'give either source, a lens file, or prompts to fit one on, or method = "chained"'
            )
        fitting = {"method", "min_tokens", "n_prompts", "max_tokens", "skip_first", "target_layer"}
        if unused := sorted(self.model_fields_set & (fitting if self.source else {"file", "revision"})):
            raise ValueError(f"{unused[0]} goes with {'prompts' if self.source else 'source'}. Delete it")
        if self.revision and not self.file:
            raise ValueError("revision is for a hub repository. Add file, the lens's path within it")
        return self


CHAINED_SECTION = LensSection(name=CHAINED, method=CHAINED)
"""The lens that the name `chained` stands for in a run that declares no lens of that name."""


class ItemsFile(Section):
    """One file of items in the `[readout]` section."""

    source: Place
    """The path or URL of a file of items to read through the lenses."""
    name: Text | None = None
    """The name of this set of items in the results. By default it is the file's name without its extension."""
    sha256: Sha256 | None = None
    """The SHA-256 that the file of items must have."""
    columns: Annotated[dict[str, str], _columns_of(ITEM_FIELDS)] | None = None
    """The headings in this file, if they differ from the usual names. By default the `columns` of `[readout]` apply."""


def _as_items_file(written: Any) -> Any:
    return {"source": written} if isinstance(written, str) else written


class ReadoutSection(Section):
    """The `[readout]` section: the items whose intermediate steps are to be read through the lenses."""

    items: list[Annotated[ItemsFile, BeforeValidator(_as_items_file)]] = []
    """The files of items to read through the lenses. Each is one set, given as a path, a URL, or a table with
    `source`, `name`, `sha256` and `columns`.
    """
    columns: Annotated[dict[str, str], _columns_of(ITEM_FIELDS)] | None = None
    """The headings in the files of items, if they differ from the usual names: `{ prompt =
    "question", intermediate = "bridge" }`.
    """
    generate: bool = False
    """Whether to add the set `arithmetic`: up to 50 order-of-operations items, generated to suit
    the model's tokenizer.
    """
    generate_seed: Annotated[int, Field(ge=0)] = DEFAULT_SEED
    """The seed with which the items of the set `arithmetic` are generated."""
    gate: bool = True
    """Whether to sample ten continuations of each arithmetic item, to see if the model answers reliably without
    writing the intermediate first. Without them, the result of that check (the gate) is `NULL`.
    """
    grids: Annotated[int, Field(ge=0)] | None = None
    """How many items of each set, the first by name, are read at every token for the Lens explorer. By default all
    are. Scores need only one token of an item, so a small number saves most of the reading time and changes no score.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.items or self.generate):
            raise ValueError("there is nothing to read. Name files in items, or set generate = true")
        return self
