"""The Swaps page, which shows whether the model's answer follows when a word that a lens reads is
exchanged for another.
"""

from dashboard.components.claims import show_only_claim
from dashboard.components.context import query
from dashboard.components.layout import title_row
from dashboard.components.notices import warn
from dashboard.components.request_page import show_form, show_result
from dashboard.components.widgets import show
from dashboard.experiments.swaps.figures import ITEMS, RATES, SWEEP
from dashboard.experiments.swaps.form import draw_form, values_of
from store.experiments.swaps import sentences as swaps
from store.experiments.swaps.request import Swap
from store.findings import claims, conflicts
from store.query.reader import Reader


def show_set(reader: Reader, name: str) -> None:
    warn(swaps.warnings, reader=reader)
    show_only_claim(reader, "swap", name)
    for figure in (RATES, ITEMS, SWEEP):
        show(figure, reader, swap=name)


row = title_row(
    "Swaps",
    "If the model uses the word that a lens shows, exchanging it for another should exchange the answer. The claim is "
    "about the swap with the answers' own directions taken out, which cannot write the answer directly. To try one "
    "prompt, click a word in the Lens explorer.",
)
warn(conflicts.of_lenses)
form = show_form(row, Swap, "Swap items of your own", "Swap", draw_form, values_of)
sql = f"""SELECT swap FROM (SELECT DISTINCT swap FROM swap_rates)
          LEFT JOIN (FROM claims WHERE source = 'swap' AND NOT live) ON name = swap {claims.BEST_FIRST}, swap"""
names = query(sql)["swap"].to_list()
show_result(row, Swap, form, "Set of swaps", names, "swap_rates", show_set)
