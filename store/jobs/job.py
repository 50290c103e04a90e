"""What a live job is: validated data, never code or a path."""

import time
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from store.disk.runs import Manifest, StoredFile
from store.errors import TwinLensError
from store.hashing import stable_hash

MAX_CHARACTERS = 4_000
MAX_TOKENS = 256
MAX_TARGET_CHARACTERS = 200
DEFAULT_CONTROLS, MAX_CONTROLS = 8, 199
MAX_ROWS = 1_000
MAX_SECONDS = 120
MAX_FIT_SECONDS = 6 * 3600
MAX_QUEUED = 32
MAX_ATTEMPTS = 2

LIVE_TASK, OTHER_TASK = "live", "live_other"
"""The `task` and `text_id` under which a job's prompt is stored, and the one that it is compared with."""
CONCEPT_STAGES = {"prompts", "contrast_batch", "activations", "selection", "paraphrases", "token_peaks"}
"""The parent's rows that a live job builds on."""

Kind = Literal[
    "read", "trace", "contrast", "compare", "cues", "edit", "dose", "sets", "additivity", "geometry", "preference",
    "discovery", "triage", "screen", "profile", "lens_read", "lens_fit", "lens_edit",
]  # fmt: skip
State = Literal["queued", "running", "done", "failed", "cancelled"]

FEATURE_COUNTS: dict[Kind, range] = {
    **dict.fromkeys(("trace", "contrast", "cues", "edit"), range(1, 9)),
    "dose": range(1, 2),
    "sets": range(1),
    "additivity": range(2, 6),
    "geometry": range(2, 9),
    "preference": range(1, 9),
    "discovery": range(1),
    "triage": range(1),
    "screen": range(1),
    "profile": range(1, 4),
}
"""How many features each kind of job at one layer takes."""
TARGET_COUNTS: dict[Kind, range] = {
    **dict.fromkeys(("edit", "dose", "sets", "additivity", "triage", "screen", "lens_edit"), range(1, 2)),
    "preference": range(2, 6),
    "profile": range(2, 6),
}


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind
    prompt: str = Field("", max_length=MAX_CHARACTERS)
    other_prompt: str = Field("", max_length=MAX_CHARACTERS)
    """For `compare`."""
    targets: tuple[Annotated[str, Field(max_length=MAX_TARGET_CHARACTERS)], ...] = ()
    layer: int | None = None
    position: int | None = Field(None, ge=0)
    """By default where the first feature peaks, or else the last token."""
    features: tuple[int, ...] = ()
    mode: Literal["ablate", "scale", "inject"] = "ablate"
    coefficient: float | None = Field(None, ge=-1e4, le=1e4)
    controls: int = Field(0, ge=0, le=MAX_CONTROLS)
    greedy_text: bool = False
    concept: str | None = Field(None, max_length=MAX_TARGET_CHARACTERS)
    """For `discovery`, and for the jobs that start from it."""
    lens: str | None = Field(None, max_length=MAX_TARGET_CHARACTERS)
    """By default the logit lens."""
    word: str = Field("", max_length=MAX_TARGET_CHARACTERS)
    """For `lens_read`: a word or number to rank."""
    token_id: int = Field(0, ge=0)
    """For `lens_edit`: the token whose direction is edited."""
    recomputes: str | None = Field(None, pattern="^[0-9a-f]{16}$")
    """The `edit_id` of a stored edit that this repeats. Such a job always runs the model."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind != "lens_fit" and not self.prompt.strip():
            raise ValueError("The prompt is empty. Type the text that the model should read.")
        if self.kind == "compare" and not self.other_prompt.strip():
            raise ValueError("The second prompt is empty. Type another wording to compare with.")
        if "" in self.targets:
            raise ValueError("A target is empty. Give the text to be predicted, with its leading space.")
        if self.kind in ("discovery", "triage", "screen") and self.concept is None:
            raise ValueError("Candidates are found for a concept. Choose one.")
        for noun, values, counts in (
            ("feature", self.features, FEATURE_COUNTS),
            ("target", self.targets, TARGET_COUNTS),
        ):
            allowed = counts.get(self.kind, range(1))
            if len(values) not in allowed or len(set(values)) < len(values):
                wanted = str(allowed[0]) if len(allowed) == 1 else f"{allowed[0]} to {allowed[-1]}"
                raise ValueError(
                    f"This experiment takes {wanted} distinct {noun}(s), and got {list(values)!r:.80}."
                )
        if self.kind == "lens_edit" and (self.mode == "scale" or self.layer is None):
            raise ValueError(
                "A lens direction is ablated or injected at one block. Choose the block and the edit."
            )
        if self.mode == "ablate" and self.coefficient:
            raise ValueError("An ablation takes no amount. Scale the feature instead.")
        if self.mode == "inject" and len(self.features) > 1:
            raise ValueError("Only one feature can be injected at a time.")
        if self.rows > MAX_ROWS:
            raise ValueError(
                f"This job would score {self.rows} rows; the limit is {MAX_ROWS}. Use fewer controls."
            )
        return self

    @property
    def rows(self) -> int:
        """At most how many rows of `effects` a job with controls gives."""
        edits = 3 if self.kind in ("sets", "screen") else 1
        return edits * len(self.targets) * (2 + self.controls)

    @property
    def seconds_allowed(self) -> int:
        return MAX_FIT_SECONDS if self.kind == "lens_fit" else MAX_SECONDS

    def check_against(self, manifest: Manifest) -> None:
        """Refuse a lens, layer or feature that the run does not have."""
        lenses = [entry["name"] for entry in manifest.provenance.get("lenses", [])]
        if (self.lens is not None or self.kind == "lens_fit") and self.lens not in lenses:
            raise TwinLensError(
                f"This run has no lens {self.lens!r}. Its lenses: {', '.join(lenses) or 'none'}."
            )
        if self.kind.startswith("lens") or self.kind == "read":
            return
        widths = {entry["layer"]: entry["width"] for entry in manifest.provenance.get("dictionaries", [])}
        if not widths:
            raise TwinLensError(
                "This run has no dictionaries, so it has no features. Add [sae] to its study."
            )
        if self.kind in FEATURE_COUNTS and self.layer not in widths:
            raise TwinLensError(
                f"This run has no dictionary for layer {self.layer}. Choose from {list(widths)}."
            )
        for feature in self.features:
            if not 0 <= feature < widths[self.layer]:
                raise TwinLensError(
                    f"There is no feature {feature} at layer {self.layer}. Choose from 0 to {widths[self.layer] - 1}."
                )


def request(**fields: Any) -> Request:
    """A request, or one message on what is wrong with it."""
    try:
        return Request(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        if not fault["loc"]:
            raise TwinLensError(fault["msg"].removeprefix("Value error, ")) from error
        raise TwinLensError(
            f"{fault['loc'][0]} = {fault['input']!r:.60} is not allowed: {fault['msg']}."
        ) from error


def default_controls(manifest: Manifest) -> int:
    """The study's `screen_controls`, as far as a live job may go."""
    return min((manifest.study.get("causal") or {}).get("screen_controls", DEFAULT_CONTROLS), MAX_CONTROLS)


class Job(BaseModel, frozen=True):
    id: str = Field(pattern="^[0-9a-f]{24}$")
    run: str
    request: Request
    weights: str
    """`weights_of` the parent run when the job was asked for. Once that differs, its rows are stale."""
    submitted: float = Field(default_factory=time.time)
    state: State = "queued"
    attempts: int = 0
    error: str | None = None
    seconds: float | None = None
    """Spent on the experiment itself, without queueing, loading and writing."""
    environment: dict[str, str] = {}
    files: tuple[StoredFile, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "running")


def weights_of(manifest: Manifest) -> str:
    """A hash of the model, dictionaries and lenses that a run's rows come from."""
    provenance = manifest.provenance
    model = {
        name: value for name, value in provenance.get("model", {}).items() if name not in ("name", "revision")
    }
    dictionaries = [(entry["layer"], entry["id"]) for entry in provenance.get("dictionaries", [])]
    return stable_hash(model, dictionaries, provenance.get("lenses"))[:16]
