"""The base classes of requests, and finding and building a request by its kind.

A request says what is asked of an experiment, as validated data and never as code. Each experiment declares its own
subclasses in `store/experiments/<name>/request.py`.
"""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from store.declared import declared_by_experiments, declared_in
from store.disk.methods import Method
from store.disk.runs import Manifest
from store.errors import TwinLensError
from store.jobs import limits

LIVE_TASK = "live"
"""The `task` and `text_id` under which a job's prompt is stored."""

Prompt = Annotated[str, Field(max_length=limits.MAX_CHARACTERS)]
Word = Annotated[str, Field(max_length=limits.MAX_WORD_CHARACTERS)]
Controls = Annotated[int, Field(ge=0, le=limits.MAX_CONTROLS)]
Amount = Annotated[float, Field(ge=-1e4, le=1e4)]
Parts = Literal["head", "layer", "neuron", "feature"]
"""The kinds of part among which a logit can be divided."""
R = TypeVar("R", bound="Request")
_MOST_LISTED = 24
_FIELD_WORDS = {"min_effect": "smallest robust effect", "token_id": "the word"}


def field_in_words(name: str) -> str:
    """What a page or the report calls a field of a request."""
    return _FIELD_WORDS.get(name, name.replace("_", " "))


def _in_words(value: object) -> str:
    """A field's value as a page shows it: a text in quotes, a tuple as a list, and True as "yes"."""
    if isinstance(value, tuple):
        listed = ", ".join(
            f"({_in_words(each)})" if isinstance(each, tuple) else _in_words(each)
            for each in value[:_MOST_LISTED]
        )
        return listed if len(value) <= _MOST_LISTED else f"{listed} and {len(value) - _MOST_LISTED:,} more"
    if isinstance(value, str):
        return f"“{value}”"
    return "yes" if value is True else f"{value:g}" if isinstance(value, float) else str(value)


class Request(BaseModel):
    """What is asked of an experiment. Its fields are the inputs.

    Its class variables say all that must be known of the experiment without running it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    kind: ClassVar[str] = "unknown"
    """The name of this kind of request, under which it is stored and found."""
    page: ClassVar[str] = "workbench"
    """The page that shows the results of a live job of this kind."""
    in_address_as: ClassVar[str] = "job"
    """The query parameter under which that page's address holds the job's id."""
    version: ClassVar[int] = 1
    """The version of the experiment's method. Raising it recomputes its stage, and makes its live answers stale."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The views that the experiment reads. A change to their SQL acts as a new version."""
    builds_on: ClassVar[tuple[type["Request"], ...]] = ()
    """The other kinds of request that a live job of this kind runs first."""
    parent_stages: ClassVar[tuple[str, ...]] = ()
    """The run's batch stages whose rows a live job computes from. If they change, its answer is stale."""

    @classmethod
    def lineage(cls) -> list[type["Request"]]:
        """This kind of request and all those that it builds on, directly or not."""
        return list(dict.fromkeys([cls, *(each for part in cls.builds_on for each in part.lineage())]))

    @classmethod
    def live_reads(cls) -> tuple[str, ...]:
        """The views that a live job of this kind reads, including those of the kinds that it builds on."""
        return tuple(view for part in cls.lineage() for view in part.reads)

    @classmethod
    def methods(cls) -> dict[str, Method]:
        """The method of each experiment that a live job of this kind runs, by kind."""
        return {part.kind: Method.now(part.version, part.reads, uses_model=True) for part in cls.lineage()}

    @property
    def title(self) -> str:
        """A short name for the request in a list of jobs."""
        return self.kind.replace("_", " ")

    @property
    def acts_on(self) -> str:
        """The prompt, or the name of the file, that a list of jobs shows beside the title."""
        return ""

    @property
    def inputs(self) -> dict[str, str]:
        """The value of each field that is set, in words, by the field's name. A text is quoted, so its spaces show."""
        given = ((name, getattr(self, name)) for name in type(self).model_fields)
        return {
            name: _in_words(value)
            for name, value in given
            if value not in (None, "", ()) and value is not False
        }

    @property
    def always_runs(self) -> bool:
        """Whether the request is computed anew even if the store already has an answer to it."""
        return False

    @property
    def seconds_allowed(self) -> int:
        return limits.MAX_SECONDS

    def check(self) -> None:
        """Refuse a live request whose fields do not go together, or that exceeds a limit on live jobs."""

    def check_against(self, manifest: Manifest) -> None:
        """Refuse a request that names a layer, a feature or a lens that the run with this manifest does not have."""

    def stored(self) -> dict[str, Any]:
        """The request as JSON values, with its kind, as a job's record holds it."""
        return {"kind": self.kind, **self.model_dump(mode="json")}


class PromptRequest(Request):
    """A request for an experiment on one prompt.

    The fields declared here say where it acts. A live job is given them, and a batch takes them from each task. The
    fields that a subclass adds are the experiment's settings.
    """

    on_features: ClassVar[bool] = True
    """Whether the experiment needs dictionaries. A live job then also stores its prompt's feature activations."""
    at_layer: ClassVar[bool] = True
    """Whether the experiment acts at one layer, which must have a dictionary."""
    at_token: ClassVar[bool] = True
    """Whether the experiment acts at one token of the prompt."""
    n_features: ClassVar[range] = range(1)
    n_targets: ClassVar[range] = range(1)
    """`n_features` and `n_targets` are the allowed numbers of features and of targets. By default, none is allowed."""

    prompt: SkipJsonSchema[Prompt] = ""
    targets: SkipJsonSchema[tuple[Word, ...]] = ()
    layer: SkipJsonSchema[int | None] = None
    position: SkipJsonSchema[int | None] = None
    """The token's index, from the end if negative. By default it is where the first feature peaks, or else the last."""
    features: SkipJsonSchema[tuple[int, ...]] = ()

    @classmethod
    def lineage(cls) -> list[type[Request]]:
        """This kind of request, those that it builds on, and `Read` if it needs the prompt's feature activations."""
        return list(dict.fromkeys([*super().lineage(), *([kinds()["read"]] if cls.on_features else [])]))

    @property
    def acts_on(self) -> str:
        return self.prompt

    @property
    def prompts(self) -> dict[str, str]:
        """The texts that a live job reads, by the task name under which each is stored."""
        return {LIVE_TASK: self.prompt}

    def check(self) -> None:
        if LIVE_TASK in self.prompts and not self.prompt.strip():
            raise TwinLensError("The prompt is empty. Type the text that the model should read.")
        if "" in self.targets:
            raise TwinLensError("A target is empty. Give the text to be predicted, with its leading space.")
        for noun, values, allowed in (
            ("feature", self.features, self.n_features),
            ("target", self.targets, self.n_targets),
        ):
            if len(values) not in allowed or len(set(values)) < len(values):
                count = str(allowed[0]) if len(allowed) == 1 else f"{allowed[0]} to {allowed[-1]}"
                nouns = noun if count == "1" else f"distinct {noun}s"
                raise TwinLensError(f"This experiment takes {count} {nouns}, and got {list(values)!r:.80}.")

    def check_against(self, manifest: Manifest) -> None:
        if not self.on_features:
            return
        widths = {entry["layer"]: entry["width"] for entry in manifest.provenance.get("dictionaries", [])}
        if not widths:
            raise TwinLensError(
                "This run has no dictionaries, so it has no features. Add [sae] to its study."
            )
        if self.at_layer and self.layer not in widths:
            raise TwinLensError(
                f"This run has no dictionary for layer {self.layer}. Choose from {list(widths)}."
            )
        for feature in self.features:
            if not 0 <= feature < widths[self.layer]:
                raise TwinLensError(
                    f"There is no feature {feature} at layer {self.layer}. Choose from 0 to {widths[self.layer] - 1}."
                )


class Controlled(PromptRequest):
    """A request whose edits are compared with controls: edits of the same length in random directions."""

    n_edits: ClassVar[int] = 1
    """The largest number of edits with controls that one such request makes."""

    controls: Controls = 0
    """The number of random directions, each as long as the edit, that the edit is compared with."""

    def check(self) -> None:
        super().check()
        if (rows := self.n_edits * len(self.targets) * (2 + self.controls)) > limits.MAX_ROWS:
            raise TwinLensError(
                f"This job would score {rows} rows; the limit is {limits.MAX_ROWS}. Use fewer controls."
            )


@cache
def kinds() -> dict[str, type[Request]]:
    """Every class of request that `store.jobs` or an experiment declares, by its kind."""
    classes: dict[str, type[Request]] = {}
    for declared in [*declared_in("store.jobs", type), *declared_by_experiments("store", "request", type)]:
        if not issubclass(declared, Request) or declared is Request or "kind" not in vars(declared):
            continue
        if classes.setdefault(declared.kind, declared) is not declared:
            raise ValueError(f"two requests have the kind {declared.kind!r}")
    return classes


def request(kind: str, **fields: Any) -> Request:
    """Build a live request of this kind, and check it against the limits. A fault is raised as one plain message."""
    if kind not in kinds():
        raise TwinLensError(f"There is no experiment {kind!r:.60}. Choose from {', '.join(kinds())}.")
    built = validated(kinds()[kind], **fields)
    built.check()
    return built


def validated(kind: type[R], **fields: Any) -> R:
    """Build a request of this class, and turn the first of pydantic's validation errors into a plain message."""
    try:
        return kind(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        rule = fault["msg"].removeprefix("Value error, ")
        subject = f"{fault['loc'][0]} = {fault['input']!r:.60}" if fault["loc"] else f"This {kind.kind}"
        raise TwinLensError(f"{subject} is not allowed: {rule}.") from error


def from_stored(fields: Any) -> Request:
    """Parse the request in a job's record.

    If its experiment is not installed, the result is a bare `PromptRequest`, so that the job can still be listed and
    its rows read. That keeps the prompt, layer and features, if the stored request has them in that form.
    """
    if isinstance(fields, Request):
        return fields
    if not isinstance(fields, dict):
        raise ValueError("a request is an object")
    if kind := kinds().get(str(fields.get("kind"))):
        return kind(**{name: value for name, value in fields.items() if name != "kind"})
    try:
        return PromptRequest(
            **{name: fields[name] for name in fields.keys() & PromptRequest.model_fields.keys()}
        )
    except ValidationError:
        return PromptRequest()


def default_controls(manifest: Manifest) -> int:
    """The number of controls that a live edit gets by default: the study's `screen_controls`, up to a job's limit."""
    controls = (manifest.study.get("causal") or {}).get("screen_controls", limits.DEFAULT_CONTROLS)
    return min(controls, limits.MAX_CONTROLS)


class Read(PromptRequest):
    """Tokenise a prompt and, if the run has dictionaries, read its feature activations. Every job on features does."""

    kind = "read"
    at_layer = at_token = False

    def check_against(self, manifest: Manifest) -> None:
        """Accept every run, since even one without dictionaries can tokenise a prompt."""
