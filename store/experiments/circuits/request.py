"""The request to find a circuit, and the requests to look inside one forward pass."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from store.disk.methods import CLAIM_VERSION
from store.errors import TwinLensError
from store.grading.rules import controls_needed
from store.jobs import limits
from store.jobs.files import File
from store.jobs.metric_choice import MetricChoice
from store.jobs.request import Parts, PromptRequest, Word
from store.jobs.task_request import PairColumn, TaskRequest

SHARES_KEPT = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
"""The sizes of the circuits on the faithfulness curve, as shares of all edges."""
FAITHFUL = 0.8
"""The circuit that is graded is the smallest whose faithfulness reaches this on the pairs that chose its edges."""
N_MEASURED, N_LISTED = 100, 10_000
"""Of the edges with the largest estimates, `N_MEASURED` are measured alone and `N_LISTED` are listed."""


class Circuit(TaskRequest):
    """Which edges between heads and MLPs carry the difference between each prompt and its counterfactual?

    Every edge is estimated on half of the pairs, and the strongest are measured. The smallest faithful circuit is then
    graded on the other half, against random circuits.
    """

    noun, session_method = "Circuit", "circuit"
    tuple_forms = (("prompt", "counterfactual", "target", "foil"),)
    kind, page = "circuit", "pairs"
    version = CLAIM_VERSION

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The name under which the results are stored. By default it is the file's name."""
    tasks: File
    """A table of pairs, as for `[[pairs]]`: the columns `prompt`, `counterfactual` and `target`, and optionally `foil`
    and `id`."""
    columns: dict[PairColumn, Annotated[str, Field(min_length=1)]] | None = None
    """The table's own headings, where they differ: `{ counterfactual = "patch_prefix", foil = "patch_answer" }`."""
    metric: MetricChoice = "logprob"
    """The score: `logprob`, `prob`, `kl` or, in Python, a function `metric(logits, clean, task)` that has a gradient.
    The last two need no target."""
    steps: Annotated[StrictInt, Field(ge=1, le=100)] = 5
    """The number of points between the two prompts' embeddings at which the gradient is taken. One step is plain edge
    attribution patching, and more are its integrated form, EAP-IG."""
    controls: Annotated[StrictInt, Field(ge=0, le=9_999)] = controls_needed(1)
    """The number of random circuits that the chosen one is graded against."""
    stop_early: StrictBool = True
    """Whether to stop drawing them once they cannot change the grade."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.metric == "kl" and self.steps == 1:
            raise ValueError(
                "a divergence has no gradient at the prompt itself, so kl needs steps of 2 or more"
            )
        return self

    def check(self) -> None:
        super().check()
        if self.controls > limits.MAX_CONTROLS:
            raise TwinLensError(f"A page's job takes at most {limits.MAX_CONTROLS} controls. Use fewer.")


class Attribute(PromptRequest):
    """Divide a target's logit among the parts that write it directly, at a prompt's last token."""

    kind = "attribute"
    on_features = at_layer = at_token = False
    n_targets = range(1, 2)

    foil: Word = ""
    """A wrong continuation, whose logit is subtracted."""
    by: Parts = "head"
    """The kind of part."""


class Attend(PromptRequest):
    """Read the attention weights of one layer's heads on a prompt."""

    kind = "attention"
    on_features = at_layer = at_token = False

    heads_of: Annotated[int, Field(ge=0)] = 0
    """The layer whose heads are read."""
