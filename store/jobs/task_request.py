"""Requests that bring their own tasks. A study lists them as `[[kind]]` sections, and a notebook or a page asks one."""

from abc import abstractmethod
from pathlib import PurePath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from store.errors import TwinLensError
from store.jobs import limits
from store.jobs.files import Attached, File, file_name
from store.jobs.request import Request, kinds
from store.jobs.user_function import UserFunction

PairColumn = Literal[
    "prompt",
    "counterfactual",
    "target",
    "foil",
    "counterfactual_target",
    "id",
    "target_id",
    "foil_id",
    "subject",
]
"""The fields of a table of pairs, which a request's `columns` can map to the table's own headings."""
KEPT_ALONE = ", kept alone"
"""The words that end the subject of a claim that keeps it, and edits all else of its kind."""


class TaskRequest(Request):
    """A request that brings its own tasks. Its fields are the keys of a study's `[[kind]]`, and a session's keywords.

    A subclass's docstring is that of the session's method.
    """

    noun: ClassVar[str]
    """The word by which messages refer to one such request."""
    session_method: ClassVar[str]
    """The name of the `Session` method that asks this kind of request."""
    files: ClassVar[tuple[str, ...]] = ("tasks",)
    """The names of the fields that are files. The first is the main file, which holds the tasks or prompts."""
    tuple_forms: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """The columns that a tuple may stand for, one entry for each length, if Python gives the main file as a list. If
    there are no entries, the list holds prompts."""

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name under which the results are stored. By default it says what is edited."""

    @property
    def main_file(self) -> File:
        return getattr(self, self.files[0])

    @property
    def label(self) -> str:
        """The name under which the results are stored: `name`, or else the main file's name without its ending."""
        return self.name or PurePath(file_name(self.main_file)).stem

    @property
    def title(self) -> str:
        return f"{self.kind}: {self.label}"

    @property
    def acts_on(self) -> str:
        return file_name(self.main_file)

    @property
    def seconds_allowed(self) -> int:
        return limits.MAX_TASK_SECONDS

    def given_files(self) -> dict[str, File]:
        """The files that the request was given, by the name of their field."""
        return {name: file for name in self.files if (file := getattr(self, name)) is not None}

    def with_file_names(self) -> Self:
        """The request with only the names of its files, as the record of a session's job keeps it."""
        return self.model_copy(update={field: file_name(file) for field, file in self.given_files().items()})

    @property
    def always_runs(self) -> bool:
        return any(isinstance(value, UserFunction) for _, value in self)

    def check(self) -> None:
        if self.always_runs:
            raise TwinLensError("A page's job cannot run a function. Ask it from Python.")
        for name, file in self.given_files().items():
            if not isinstance(file, Attached):
                raise TwinLensError(f"A live job reads no paths, and {name} is one. Upload the file.")
            if len(file.content) * 3 // 4 > limits.MAX_FILE_BYTES:
                raise TwinLensError(
                    f"{file.name} is over {limits.MAX_FILE_BYTES // 1024} KiB, the limit for a page. Run it from "
                    "a study or from Python."
                )


class FamilyRequest(TaskRequest):
    """A request for one claim, which can be corrected for multiple comparisons together with separate others."""

    family: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name of a family whose members are corrected together. In a session, each new member grades the earlier
    ones again, and tops up their controls."""

    @abstractmethod
    def question(self) -> Self:
        """Return the request without what only names or grades it. Requests with one question are one member."""

    @abstractmethod
    def in_family_of(self, size: int) -> Self:
        """Return the request with enough controls for a live family of this size."""

    @abstractmethod
    def has_controls_of(self, other: "FamilyRequest") -> bool:
        """Return whether the request plans at least as many controls as another."""

    def check(self) -> None:
        super().check()
        if self.family:
            raise TwinLensError("A page's job cannot join a family. Ask it from Python.")


def features_in_words(placed: list[tuple[int, int]]) -> str:
    """A phrase for some (layer, feature) pairs, such as "features 3, 8 of layer 4 and feature 5 of layer 15"."""
    layers = dict.fromkeys(layer for layer, _ in placed)
    return " and ".join(
        f"{numbered_in_words('feature', [f for at, f in placed if at == layer])} of layer {layer}"
        for layer in layers
    )


def numbered_in_words(noun: str, values: list[str] | list[int] | tuple[int, ...]) -> str:
    """A phrase such as "layer 4" or "layers 4, 15". More than eight values are only counted, as "12 layers"."""
    if len(values) > 8:
        return f"{len(values)} {noun}s"
    listed = ", ".join(map(str, values))
    return f"{noun}s {listed}" if len(values) > 1 else f"{noun} {listed}"


def task_requests() -> list[type[TaskRequest]]:
    """Every kind of request that brings its own tasks."""
    return [kind for kind in kinds().values() if issubclass(kind, TaskRequest)]
