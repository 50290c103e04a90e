"""The requests of FeatureLens's experiments: finding candidate features for a concept, and exploring what they do."""

from store.errors import TwinLensError
from store.jobs.edit_request import WithMode
from store.jobs.request import Controlled, PromptRequest, Word


class ForConcept(PromptRequest):
    """A request about the features that stand for one labelled concept."""

    concept: Word | None = None
    """The concept whose features are sought. It is one of those in the run's labelled prompts."""

    def check(self) -> None:
        super().check()
        if self.concept is None:
            raise TwinLensError("Candidates are found for a concept. Choose one.")


class Discovery(ForConcept):
    """Shortlist the features that stand for a concept and fire at a token."""

    kind = "discovery"
    reads = ("profiles",)
    parent_stages = ("prompts", "activations", "contrast_batch")


class Triage(ForConcept):
    """Ablate each of a concept's best candidate features by itself, without controls."""

    kind = "triage"
    reads = ("to_triage",)
    builds_on = (Discovery,)
    n_targets = range(1, 2)


class ControlledTriage(ForConcept, Controlled):
    """Ablate each of the best candidates from the triage, and compare it with random controls of its own."""

    kind = "screen"
    reads = ("to_screen",)
    builds_on = (Triage,)
    n_targets = range(1, 2)
    n_edits = 3

    @property
    def title(self) -> str:
        return "controlled triage"

    def check(self) -> None:
        super().check()
        if self.controls < 1:
            raise TwinLensError(
                f"A controlled triage needs at least one control, and got {self.controls}. Try 8."
            )


class Profile(PromptRequest):
    """Ablate each of some features by itself, and measure the effect on several targets."""

    kind = "profile"
    n_features, n_targets = range(1, 4), range(2, 6)


class Additivity(PromptRequest):
    """Ablate some features one by one and then together, to see whether their effects add up."""

    kind = "additivity"
    n_features, n_targets = range(2, 6), range(1, 2)


class Dose(PromptRequest):
    """Multiply one feature's activation by a range of factors, and measure the effect of each on the target."""

    kind = "dose"
    n_features = n_targets = range(1, 2)


class Geometry(PromptRequest):
    """Measure the cosine between each two features' decoder directions, and the length of each one's ablation."""

    kind = "geometry"
    n_features = range(2, 9)


class Preference(WithMode):
    """Measure how one edit shifts the model's preference between the first target and each of the others."""

    kind = "preference"
    n_features, n_targets = range(1, 9), range(2, 6)


class Sets(Controlled):
    """Ablate the most active features at a token together, in sets of several sizes."""

    kind = "sets"
    n_targets = range(1, 2)
    n_edits = 3


class Cues(PromptRequest):
    """Read features at the end of each stem followed by each cue, to see whether they answer to the cue or its context.

    A stem is the start of a prompt, and a cue is its last word or sign. A live job's prompt is one more stem.
    """

    kind = "cues"
    at_token = False
    n_features = range(1, 9)
