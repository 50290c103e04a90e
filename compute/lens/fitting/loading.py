"""Loading the model that a lens is fitted on: whole if it fits in memory, and otherwise one layer at a time."""

from collections.abc import Callable

from compute.lens.fitting.chained.check import check
from compute.lens.fitting.chained.sublayers import blocks_up_to
from compute.lens.fitting.cost import can_load_whole, must_stream
from compute.lens.fitting.jacobian import choose_method
from compute.lens.fitting.plan import FitPlan
from compute.model.language_model import LanguageModel
from compute.model.streamed import StreamedModel
from compute.model.torch_state import own_torch_state
from store.errors import TwinLensError
from store.lens_methods import CHAINED


@own_torch_state()
def model_to_fit(plan: FitPlan, notify: Callable[[str], None]) -> LanguageModel:
    """Load the model for a lens's fit. One that is too large is read a layer at a time, and `notify` is told so.

    Only a trial shows for certain that this works. If the trial fails, the model is loaded whole if that is possible.
    """
    if must_stream(plan):
        try:
            streamed = StreamedModel(plan.source, plan.dtype)
            ids, target = max(plan.prompts, key=len), plan.target_layer
            if plan.method == CHAINED:
                check(streamed, blocks_up_to(streamed, 1), ids, plan.skip_first)
            else:
                choose_method(streamed, ids, target, plan.skip_first)
        except TwinLensError:
            if not can_load_whole(plan):
                raise
        else:
            notify(f"{plan.source.name} does not fit in memory, so it is read one layer at a time.")
            return streamed
    return LanguageModel.load(plan.source, plan.dtype)
