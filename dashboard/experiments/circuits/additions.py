"""What circuits add to the Pairs page, to a claim's page and to the Workbench."""

from dataclasses import replace

from dashboard.components.context import current_reader
from dashboard.components.repeating import own_keywords, request_of, stored_tasks
from dashboard.experiments.circuits import view, workbench
from dashboard.experiments.pairs import slots as pair_slots
from dashboard.figures.display import Display
from dashboard.slots import WAYS_TO_REPEAT, Addition, Repeat
from dashboard.workbench import slots as workbench_slots
from store.experiments.circuits.request import Attend, Attribute, Circuit
from store.findings.claim_kinds import Row

_VIEW = "Circuit"


def _circuit_view() -> pair_slots.View:
    return pair_slots.View(_VIEW, Circuit, view.NAMES, view.EXPLANATION, view.show_circuits)


def _way_to_repeat(claim: Row) -> Repeat | None:
    if claim["source"] != Circuit.kind or (request := request_of(claim, Circuit)) is None:
        return None
    reader = replace(current_reader(), job=claim["job"])
    pairs = stored_tasks("FROM circuit_pairs WHERE circuit = $name", reader, name=claim["name"])
    return Repeat(Circuit, pairs, own_keywords(request), view=_VIEW)


ON_A_CLAIMS_PAGE = Addition(WAYS_TO_REPEAT, _way_to_repeat)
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
