"""Reading and validating a study's TOML file, and explaining to the user what is wrong with it."""

import difflib
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    ValidationError,
    create_model,
)

from compute.builtin import DATA
from compute.inputs.files import read_text
from compute.study.sections import (
    CHAINED_SECTION,
    CausalSection,
    ConceptsSection,
    LensSection,
    ModelSection,
    ReadoutSection,
    SaeSection,
    Section,
)
from store.disk.runs import check_name
from store.errors import TwinLensError
from store.jobs.task_request import TaskRequest, task_requests
from store.lens_methods import CHAINED

S = TypeVar("S", bound=TaskRequest)


def _distinct_names(lenses: list[LensSection]) -> list[LensSection]:
    if len({lens.name for lens in lenses}) < len(lenses):
        raise ValueError("two lenses have the same name. Rename one")
    return lenses


class _Study(Section):
    name: str
    """The run's name in the store."""
    seed: Annotated[int, Field(ge=0)] = 42
    """The seed of the split into training and held-out prompts, of the random controls, and of all resampling."""
    model: ModelSection
    sae: SaeSection | None = None
    concepts: ConceptsSection | None = None
    causal: CausalSection | None = None
    lens: Annotated[list[LensSection], AfterValidator(_distinct_names)] = Field(default=[])
    readout: ReadoutSection | None = None

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def requests_of(self, kind: type[S]) -> list[S]:
        """Return the study's requests of one class, such as all of its `[[test]]` sections."""
        return getattr(self, kind.kind)

    def path(self, written: str) -> Path:
        """Resolve a path that is written in the study file. A relative one starts from that file's folder."""
        return self._folder / Path(written.replace("\\", "/")).expanduser()

    def location(self, written: str) -> str:
        """Resolve a model's or dictionary's source to a local path if it names or looks like one,
        and else keep the hub id.
        """
        # A folder that exists only in the working directory must not be taken for it.
        is_path = self.path(written).exists() or Path(written).exists() or written.startswith((".", "/", "~"))
        return str(self.path(written)) if is_path else written

    def public_settings(self) -> dict[str, Any]:
        """Return the settings for storing with the results, with each absolute path cut to its last part."""
        return _without_roots(self.model_dump(mode="json"))


def _distinct_labels(sections: list[TaskRequest]) -> list[TaskRequest]:
    labels = [section.label for section in sections]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"two are named {twice[0]!r}. Give each a name of its own")
    return sections


if TYPE_CHECKING:
    Study = _Study
else:  # with a list of sections for each request that brings its own tasks
    _LISTS = {
        each.kind: (Annotated[list[each], AfterValidator(_distinct_labels)], []) for each in task_requests()
    }
    Study = create_model("Study", __base__=_Study, __module__=__name__, **_LISTS)


class NoSuchStudyError(TwinLensError):
    """A name that the user gave is neither a study file nor a built-in study."""

    pass


def builtin_studies() -> dict[str, Path]:
    """Return the file of each study that ships with TwinLens, by the study's name."""
    return {file.parent.name: file for file in sorted(DATA.glob("*/study.toml"))}


def load_study(name_or_file: str | Path) -> Study:
    """Read and validate a study from a TOML file, from the `study.toml` in a folder, or by the name
    of a built-in one.
    """
    file = Path(name_or_file)
    if (file / "study.toml").is_file():
        file /= "study.toml"
    elif not file.is_file():
        if str(name_or_file) not in builtin_studies():
            raise NoSuchStudyError(
                f"{str(name_or_file)!r} is neither a study file nor a built-in study "
                f"({', '.join(builtin_studies())}). `twinlens init DIR` writes a file to start from."
            )
        file = builtin_studies()[str(name_or_file)]
    try:
        study = Study.model_validate(tomllib.loads(read_text(file)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TwinLensError(f"{file} is not valid TOML: {error}.") from error
    except ValidationError as error:
        raise TwinLensError(f"{file}: {_explain(error)}") from error
    check_name(study.name)
    if study.sae and study.sae.folders and len(study.sae.folders) != len(study.sae.layers):
        raise TwinLensError(
            f"{file}: sae.folders must name one folder for each of the layers {study.sae.layers}."
        )
    study = _with_chained_lens(study)
    study._folder = file.resolve().parent
    return study


def _with_chained_lens(study: Study) -> Study:
    """Declare the lens `chained` for a study whose sections use it without declaring it."""
    used = [
        getattr(request, "lens", None) for each in task_requests() for request in getattr(study, each.kind)
    ]
    if CHAINED not in used or any(section.name == CHAINED for section in study.lens):
        return study
    return study.model_copy(update={"lens": [*study.lens, CHAINED_SECTION]})


def _explain(error: ValidationError) -> str:
    """Turn a validation error into one sentence that names the field at fault and says how to mend it."""
    # A misspelt field is both unknown and missing, and the former says more.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    field = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"the field {field} is missing. Add it."
    if fault["type"] == "extra_forbidden":
        known = _fields_at([part for part in fault["loc"][:-1] if isinstance(part, str)])
        close = difflib.get_close_matches(str(fault["loc"][-1]).lower(), known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The fields here are {', '.join(known)}."
        return f"unknown field {field}. {hint}"
    if fault["type"] == "list_type" and len(fault["loc"]) == 1 and isinstance(fault["input"], dict):
        return (
            f"a study may have several of these sections, so each is written [[{field}]], with two brackets."
        )
    rule = fault["msg"].removeprefix("Value error, ")
    if len(fault["loc"]) == 1 and fault["type"] == "value_error" and isinstance(fault["input"], list):
        return f"among the sections [[{field}]], {rule}."
    if (
        len(fault["loc"]) == 2
        and isinstance(index := fault["loc"][1], int)
        and isinstance(fault["input"], dict)
    ):
        return f"in section {index + 1} of [[{fault['loc'][0]}]], {rule}."
    return f"{field} = {fault['input']!r:.80} is not allowed: {rule}."


def _fields_at(path: list[str]) -> list[str]:
    """Return the names of the fields that are allowed in the section at this path of the study file."""
    schema = Study.model_json_schema()
    section = schema
    for name in path:
        node = section["properties"][name]
        while "$ref" not in node:
            node = node.get("items") or node["anyOf"][0]
        section = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(section["properties"])


def _without_roots(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_roots(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_roots(item) for item in value]
    if isinstance(value, str) and (Path(value).is_absolute() or value.startswith("~/")):
        return Path(value).name or value
    return value
