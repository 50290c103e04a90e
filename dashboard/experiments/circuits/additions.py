"""What circuits add to the Pairs page and to the Workbench."""

from dashboard.experiments.circuits import view, workbench
from dashboard.experiments.pairs import slots as pair_slots
from dashboard.figures.display import Display
from dashboard.slots import Addition
from dashboard.workbench import slots as workbench_slots
from store.experiments.circuits.request import Attend, Attribute, Circuit


def _circuit_view() -> pair_slots.View:
    return pair_slots.View("Circuit", Circuit, view.NAMES, view.show_circuits)


ON_PAIRS = Addition(pair_slots.VIEWS, _circuit_view)
ABOVE_A_PAIR_SET = Addition(pair_slots.PAIR_SET_LINKS, view.link_circuit)
ON_WORKBENCH = Addition(workbench_slots.BUTTON_ROWS, workbench.offer_inside, order=50)

ATTRIBUTE = Display(
    request=Attribute,
    draw=workbench.show_attribution,
    result_keys=("part",),
    row=workbench.INSIDE,
    form_values=workbench.form_values,
)
ATTEND = Display(
    request=Attend,
    draw=workbench.show_attention,
    result_keys=("head",),
    row=workbench.INSIDE,
    form_values=workbench.form_values,
)
