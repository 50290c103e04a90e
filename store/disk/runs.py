"""A run on disk: where its files lie, its manifest, and its ledger of finished units."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from store.disk.methods import Method
from store.errors import TwinLensError

FORMAT = 2
NAME_RULE = "up to 64 letters, digits, dots, dashes and underscores, beginning with a letter or digit"


class StoredFile(BaseModel, frozen=True):
    """One Parquet file, as a ledger or a job's record lists it."""

    table: str = Field(pattern=r"^\w+$")
    path: str = Field(pattern=r"^(layer=-?\d+/)?\w+\.parquet$")
    """The file's path within the run's folder of that table."""
    rows: int
    sha256: str

    @property
    def layer(self) -> int | None:
        folder = self.path.rpartition("/")[0]
        return int(folder.removeprefix("layer=")) if folder else None

    @property
    def is_merged(self) -> bool:
        """Whether compaction wrote the file. It may then hold the rows of several units, each of which lists it."""
        return Path(self.path).name.startswith("merged_")


class Unit(BaseModel, frozen=True):
    """A finished piece of a stage's work, with the files that it wrote. Each is one line of the ledger."""

    name: str = Field(pattern=r"^\w+$")
    stage: str
    files: tuple[StoredFile, ...]
    seconds: float = 0.0
    environment: dict[str, str] = {}
    """The device and library versions. They are recorded, but are not hashed into the unit's name."""


def files_of(units: Iterable[Unit]) -> list[StoredFile]:
    """The files that these units list, each once, even if it is a merged file that several share."""
    return list(dict.fromkeys(file for unit in units for file in unit.files))


@lru_cache(maxsize=4)
def _parse_ledger(content: bytes) -> tuple[Unit, ...]:
    """The units on a ledger's whole lines. They are cached, since one page asks for them many times."""
    *lines, _ = content.split(b"\n")
    return tuple(map(Unit.model_validate_json, lines))


class Manifest(BaseModel, frozen=True):
    """A run's `manifest.json`: its settings, what it was made from, and the stages that are planned."""

    format: int = FORMAT
    origin: Literal["study", "import"] = "study"
    created: str
    seed: int
    study: dict[str, Any] = {}
    """The study's settings, without this machine's paths."""
    provenance: dict[str, Any] = {}
    """The names and hashes of the model, dictionaries, lenses and input files that the run was made from."""
    stages: dict[str, int] = {}
    """The number of units planned for each stage, in running order. The ledger says how many are done."""
    methods: dict[str, Method] = {}
    """The versions of the code and views that made each stage's rows. Imported rows have none."""
    weights: list[str] = []
    """The files that this copy of the run should hold in its folder of weights, once the stages have made them."""
    as_published: list[str] = []
    """For an imported run, the tables that hold the source's own figures, since it gave no raw rows for them."""
    left_out: list[str] = []
    """One sentence for each thing that this copy of the results lacks, and why."""

    @property
    def model_name(self) -> str:
        return self.provenance.get("model", {}).get("name") or "an unnamed model"


class StageStatus(BaseModel, frozen=True):
    """How many of a stage's planned units are done, and how many seconds those took."""

    stage: str
    done: int
    planned: int
    seconds: float


class MissingRunError(TwinLensError):
    """The store has no run of that name, or no longer has it."""


def check_name(name: str) -> str:
    """Return a name if it can name a run, and refuse it otherwise."""
    # In a partition's path, "null" would be read as no name at all.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or name.lower() == "null":
        raise TwinLensError(f"{name!r} cannot name a run. Use {NAME_RULE}, other than 'null'.")
    return name


@dataclass(frozen=True)
class Run:
    """The paths of one run in the store at `root`, and the reading of its manifest and ledger. It need not exist
    yet."""

    root: Path
    name: str

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def folder(self) -> Path:
        return self.root / "runs" / self.name

    @property
    def manifest_file(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def ledger_file(self) -> Path:
        return self.folder / "ledger.jsonl"

    @property
    def job_folder(self) -> Path:
        """The folder with the records of the run's ended live jobs."""
        return self.folder / "jobs"

    @property
    def cache(self) -> Path:
        """The folder for units that are being written, or that a changed setting has set aside."""
        return self.root / "cache" / f"run={self.name}"

    @property
    def unfinished_work(self) -> Path:
        """The folder that keeps what interrupted units and live jobs had done so far, in one subfolder for each."""
        return self.cache / "unfinished"

    @property
    def weights(self) -> Path:
        """The folder for the run's dictionaries and lenses that no hub holds. Live jobs load them from there."""
        return self.root / "weights" / f"run={self.name}"

    def table_folders(self) -> list[Path]:
        return sorted(self.root.glob(f"tables/*/run={self.name}"))

    def live_folders(self) -> list[Path]:
        return sorted(self.root.glob(f"live/*/run={self.name}"))

    def data_folders(self) -> list[Path]:
        """The folders that hold the run's batch rows, its live rows and its weights."""
        weights = [self.weights] if self.weights.exists() else []
        return [*self.table_folders(), *self.live_folders(), *weights]

    def path_of(self, file: StoredFile) -> Path:
        """Where one of the batch's files lies."""
        return self.root / "tables" / file.table / f"run={self.name}" / file.path

    def exists(self) -> bool:
        return self.manifest_file.is_file()

    def stored_format(self) -> int | None:
        """The store format that the run's manifest states, or None if that is missing or cannot be read."""
        try:
            return Versioned.model_validate_json(self.manifest_file.read_bytes()).format
        except (OSError, ValidationError):
            return None

    def is_in_older_format(self) -> bool:
        """Whether the run still needs an upgrade. Opening its store upgrades it, unless that fails."""
        return (stored_format := self.stored_format()) is not None and stored_format < FORMAT

    def manifest(self) -> Manifest:
        """Read the run's manifest. Refuses a run that is gone, damaged or in another store format."""
        try:
            text = self.manifest_file.read_bytes()
        except FileNotFoundError:
            raise MissingRunError(
                f"Run {self.name!r} is no longer in {self.root}. If the store was moved or renamed, load it again "
                "from its new place."
            ) from None
        try:
            if (stored_format := Versioned.model_validate_json(text).format) > FORMAT:
                raise TwinLensError(
                    f"Run {self.name!r} is in store format {stored_format}, and this TwinLens reads up to {FORMAT}. "
                    "Upgrade TwinLens."
                )
            if stored_format < FORMAT:
                raise TwinLensError(
                    f"Run {self.name!r} is in store format {stored_format}, and was not upgraded to {FORMAT}. "
                    f"`twinlens verify {self.name}` tries again, and says what stands in the way."
                )
            return Manifest.model_validate_json(text)
        except ValidationError as error:
            raise self._damaged(self.manifest_file) from error

    def units(self) -> list[Unit]:
        """The finished units in the ledger. A last line without its newline was cut short by a kill, and is ignored."""
        try:
            return list(_parse_ledger(self.ledger_file.read_bytes()))
        except FileNotFoundError:
            return []
        except ValidationError as error:
            raise self._damaged(self.ledger_file) from error

    def status(self) -> list[StageStatus]:
        seconds = defaultdict(list)
        for unit in self.units():
            seconds[unit.stage].append(unit.seconds)
        return [
            StageStatus(stage=stage, done=len(seconds[stage]), planned=planned, seconds=sum(seconds[stage]))
            for stage, planned in self.manifest().stages.items()
        ]

    def unfinished(self) -> list[str]:
        """The names of the stages that have fewer finished units than are planned."""
        return [status.stage for status in self.status() if status.done < status.planned]

    def state(self) -> str:
        unfinished = self.unfinished()
        return f"unfinished: {', '.join(unfinished)}" if unfinished else "complete"

    def _damaged(self, file: Path) -> TwinLensError:
        return TwinLensError(
            f"{file} is damaged. Restore it from a copy, or remove the run with `twinlens rm {self.name}`."
        )


class Versioned(BaseModel):
    """The one field that a manifest or a bundle's index has in every store format."""

    format: int


def list_runs(root: Path) -> list[Run]:
    return [Run(root, file.parent.name) for file in sorted(root.glob("runs/*/manifest.json"))]


def find_run(root: Path, name: str) -> Run:
    if not (run := Run(root, name)).exists():
        known = ", ".join(other.name for other in list_runs(root)) or "none"
        raise MissingRunError(
            f"The store {root} has no run {name!r}. Its runs: {known}. "
            "Name another store, or make the run with `twinlens run`, `twinlens import` or `twinlens demo`."
        )
    return run
