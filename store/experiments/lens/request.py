"""The requests to read a prompt through a lens, to edit along a token's direction, to rebuild a feature from lens
words, and to fit a lens again.
"""

from pydantic import Field

from store.disk.methods import LENS_FIT_VERSION
from store.disk.runs import Manifest
from store.errors import TwinLensError
from store.jobs import limits
from store.jobs.edit_request import WithMode
from store.jobs.request import PromptRequest, Word
from store.lens_methods import CHAINED

MAX_GENERATED = 64


class WithLens(PromptRequest):
    """A request on one prompt that uses a lens, and needs no dictionary."""

    version = LENS_FIT_VERSION
    on_features = at_layer = False

    lens: Word | None = None
    """The name of one of the run's lenses, or `chained`. By default the logit lens is used."""

    @property
    def inputs(self) -> dict[str, str]:
        # The result names the token, whose id would tell a reader nothing.
        given = {name: value for name, value in super().inputs.items() if name != "token_id"}
        return given | ({} if self.lens else {"lens": "the logit lens"})

    def check_against(self, manifest: Manifest) -> None:
        if self.lens not in (None, CHAINED):
            self._require_lens(manifest)

    def _require_lens(self, manifest: Manifest) -> None:
        lenses = [entry["name"] for entry in manifest.provenance.get("lenses", [])]
        if self.lens not in lenses:
            raise TwinLensError(
                f"This run has no lens {self.lens!r}. Its lenses: {', '.join(lenses) or 'none'}."
            )


class LensRead(WithLens):
    """Read the likeliest tokens through a lens, at each layer and token of a prompt."""

    kind = "lens_read"

    word: Word = ""
    """A word or number whose rank under the lens is also wanted."""
    generate: int | None = Field(default=None, ge=1, le=MAX_GENERATED)
    """The number of tokens by which the model continues the prompt, greedily. The lens reads those too."""


class LensEdit(WithLens, WithMode):
    """Ablate or inject a token's direction, as a lens gives it, at one layer and token."""

    kind = "lens_edit"
    n_targets = range(1, 2)

    token_id: int = Field(default=0, ge=0)
    """The id of the token whose direction is edited."""

    def check(self) -> None:
        super().check()
        if self.mode == "scale" or self.layer is None:
            raise TwinLensError(
                "A lens direction is ablated or injected at one layer. Choose the layer and the edit."
            )


class FeatureWords(WithLens):
    """Find the few lens words whose non-negative mix rebuilds a feature of `layer`. The prompt is not read."""

    kind = "feature_words"
    at_token = False

    feature: int = Field(default=0, ge=0)
    """The feature's index in its layer's dictionary."""

    @property
    def prompts(self) -> dict[str, str]:
        return {}

    def check_against(self, manifest: Manifest) -> None:
        super().check_against(manifest)
        PromptRequest(layer=self.layer, features=(self.feature,)).check_against(manifest)


class LensFit(WithLens):
    """Fit a lens again from the run's stored token ids. The prompt is not read."""

    kind = "lens_fit"
    at_token = False

    @property
    def prompts(self) -> dict[str, str]:
        return {}

    @property
    def always_runs(self) -> bool:
        return True

    @property
    def seconds_allowed(self) -> int:
        return limits.MAX_FIT_SECONDS

    def check_against(self, manifest: Manifest) -> None:
        self._require_lens(manifest)
