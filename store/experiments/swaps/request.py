"""The requests for swaps: exchanging two words' lens coordinates, to see whether the model's answer follows."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from store.disk.methods import CLAIM_VERSION, LENS_FIT_VERSION
from store.errors import TwinLensError
from store.experiments.lens.request import WithLens
from store.grading.rules import controls_needed
from store.jobs.files import File, or_say
from store.jobs.request import Word
from store.jobs.task_request import TaskRequest

CONTROLS = controls_needed(1)
SWAPPED = "swapped"
"""The `variant` under which a live swap stores what the lens reads after the swap. Before it, that is `as_given`."""

_Column = Literal["prompt", "intermediate", "answer", "swap_to", "swap_answer", "name", "subject"]
_Text = Annotated[str, Field(min_length=1)]


def _in_order(band: tuple[int, int] | None) -> tuple[int, int] | None:
    if band and band[0] > band[1]:
        raise ValueError("the band's first layer comes before its last")
    return band


Band = Annotated[
    tuple[StrictInt, StrictInt] | None,
    or_say("give the band's first and last layer, as [10, 27]"),
    AfterValidator(_in_order),
]


def middle_third(n_layers: int) -> tuple[int, int]:
    """The first and last layer of the middle third of a model's layers."""
    return n_layers // 3, n_layers - n_layers // 3 - 1


class Swap(TaskRequest):
    """Does the answer follow when the lens coordinates of an intermediate and another word are exchanged?"""

    noun, session_method = "Swap", "swap"
    tuple_forms = (("prompt", "intermediate", "answer", "swap_to", "swap_answer"),)
    kind, page = "swap", "swaps"
    version = CLAIM_VERSION + LENS_FIT_VERSION
    parent_stages = ("corpus",)
    files = ("items",)

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name under which the results are stored. By default it is the file's name."""
    items: File
    """A table with `prompt`, `intermediate`, `answer`, `swap_to` and `swap_answer`, and optionally `name`."""
    columns: dict[_Column, _Text] | None = None
    """The table's own headings, where they differ: `{ answer = "target" }`."""
    lens: _Text | None = None
    """The name of one of the study's lenses, `chained`, or `logit` for the logit lens. By default the study's
    first lens is used, if it has one."""
    layers: Band = None
    """The first and last layer of the band in which the words are exchanged. By default it is the middle third of
    the layers."""
    controls: Annotated[StrictInt, Field(ge=0, le=199)] = CONTROLS
    """The number of other words that are swapped in as controls. They grade the swap that has the answers'
    directions projected out."""
    sweep: StrictBool = False
    """Whether to also try other bands of layers. That is exploratory: the best of many bands flatters the lens."""


class LensSwap(WithLens):
    """Read one prompt through a lens, before and after two words are exchanged in it."""

    kind, page, in_address_as = "lens_swap", "lens_explorer", "swap_job"
    at_token = False

    token_id: int = Field(default=0, ge=0)
    """The id of the token that is swapped out."""
    swap_to: Word = ""
    """The word that is swapped in."""
    layers: Band = None
    """The first and last layer of the band in which the words are exchanged. By default it is the middle third of
    the layers."""

    def check(self) -> None:
        super().check()
        if not self.swap_to.strip():
            raise TwinLensError("There is no word to swap in. Type one.")
