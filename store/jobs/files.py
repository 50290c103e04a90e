"""The three forms in which a request can be given a file's content: a path, an upload, or a value from Python."""

import json
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    Field,
    InstanceOf,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic.json_schema import SkipJsonSchema

from store.from_python import FromPython

TYPED = "typed.json"
"""The name of an attached file that holds the rows that were typed into a form."""


def or_say(rule: str) -> WrapValidator:
    """A validator that gives a field with several allowed types one error message, where pydantic gives one for
    each."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(rule) from None

    return WrapValidator(validate)


class Attached(BaseModel, frozen=True, extra="forbid"):
    """A file that was uploaded or pasted on a page. It travels within the job, since a queued job may name no path."""

    name: str = Field(pattern=r"^[^/\\\x00]{1,120}\.\w{1,12}$")
    content: str = Field(pattern=r"^[A-Za-z0-9+/=]*$")
    """The file's bytes in Base64, since a job is stored as JSON."""

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        return cls(name=name, content=b64encode(data).decode())

    @property
    def data(self) -> bytes:
        return b64decode(self.content)

    def __str__(self) -> str:
        """The file's name, and its text if that is short or else its hash, since all pasted tables have the same
        name. Typed rows give only their texts."""
        if self.name == TYPED:
            texts = "; ".join(
                f"“{value}”" for row in json.loads(self.data) for value in row.values() if value
            )
            return (
                texts if len(texts) <= 200 else f"{texts:.200}… (SHA-256 {sha256(self.data).hexdigest()[:8]})"
            )
        text = self.data.decode(errors="replace")
        is_short = len(text) <= 200 and "\ufffd" not in text
        return f"{self.name} ({text if is_short else f'SHA-256 {sha256(self.data).hexdigest()[:8]}'})"


File = Annotated[
    Annotated[str, Field(min_length=1)] | SkipJsonSchema[Attached] | SkipJsonSchema[InstanceOf[FromPython]],
    or_say("give a file's path"),
]
"""The type of a request's field that holds a file."""


def file_name(file: File) -> str:
    """The file's name without its folder."""
    return PurePath(file).name if isinstance(file, str) else file.name


def direction_name(file: File) -> str:
    """The words by which a sentence refers to the direction in this file."""
    return "the given direction" if isinstance(file, FromPython) else file_name(file)
