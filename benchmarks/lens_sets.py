"""How the Jacobian, chained and logit lenses read sets of items, and how often their swaps flip the answer.

python -m benchmarks.lens_sets FOLDER ITEMS... [--model M]

ITEMS are files such as those published with the Jacobian lens. FOLDER keeps the lenses and the runs, so the command
resumes. The chained lens is the one that needs no set-up.
"""

import argparse
import json
from pathlib import Path

import polars as pl

import twinlens
from benchmarks.chained_lens import SMALL, exact_lens_file, fitted, planned
from compute.builtin import DATA
from compute.lens.files import save_lens
from compute.model.language_model import LanguageModel
from compute.model.source import ModelSource
from store.findings import lens_cards
from store.lens_methods import CHAINED, JACOBIAN
from store.query.reader import Reader

EXACT_PROMPTS = {
    SMALL: 8,
    "HuggingFaceTB/SmolLM2-360M": 2,
    "EleutherAI/pythia-70m-deduped": 8,
    "openai-community/gpt2": 2,
}
"""The models, each with the number of prompts of its Jacobian lens: as many as a CPU fits on in some minutes."""

_READS = """
SELECT item_set, lens, n, round(pass1, 2) AS pass1, round(typical) AS typical_rank, wins, losses, round(p_value, 4) AS p
FROM (FROM lens_summary WHERE subset = 'all' AND variant <> 'nospace' AND rank_kind = 'exact')
JOIN (SELECT item_set, lens, exp(avg(ln(rank))) AS typical FROM lens_ranks
      WHERE role = 'intermediate' AND variant <> 'nospace' AND rank_kind = 'exact' GROUP BY ALL) USING (item_set, lens)
LEFT JOIN (FROM lens_tests WHERE rival = 'logit' AND digits IS NULL AND scope = 'all')
     USING (item_set, lens, variant, subset, rank_kind)
ORDER BY ALL"""
_SWAPS = "SELECT DISTINCT lens, n, n_flipped FROM swap_rates WHERE condition = 'swap' ORDER BY ALL"


def study_text(model: str, exact: Path, items: list[Path]) -> str:
    """Write a study that swaps from a third to nine tenths of the model's depth, as the example does."""
    n_layers = ModelSource(model).n_layers
    band = [n_layers // 3, min(n_layers - 2, 9 * n_layers // 10)]
    swapped = json.dumps(str(DATA / "example" / "swaps_named.json"))
    swaps = (
        f'{{ name = "{lens}", lens = "{lens}", items = {swapped}, layers = {band}, controls = 0 }}'
        for lens in (JACOBIAN, CHAINED)
    )
    return f"""name = "{exact.stem}"
model = {{ id = "{model}", bos = false }}
lens = [{{ name = "jacobian", source = {json.dumps(str(exact))} }}, {{ name = "chained", method = "chained" }}]
readout = {{ items = {json.dumps(list(map(str, items)))}, gate = false, grids = 0 }}
swap = [{", ".join(swaps)}]"""


def compare(model: str, folder: Path, items: list[Path]) -> None:
    if not (exact := exact_lens_file(folder, model)).exists():
        source = ModelSource(model)
        save_lens(fitted(LanguageModel.load(source), planned(source, EXACT_PROMPTS[model], JACOBIAN)), exact)
    (study := exact.with_suffix(".toml")).write_text(study_text(model, exact, items))
    for stage in ("lens_cards", "lens_scores", "swap_rates"):
        twinlens.run(study, folder / "store", only=stage)
    reader = Reader(folder / "store", exact.stem)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True):
        print(model, "Wins and losses are by rank, against the logit lens.", reader.query(_READS), sep="\n")
        print(reader.query(_SWAPS), *lens_cards.warnings(reader), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("items", type=Path, nargs="+")
    parser.add_argument("--model", choices=EXACT_PROMPTS, action="append")
    args = parser.parse_args()
    for model in args.model or EXACT_PROMPTS:
        compare(model, args.folder.absolute(), [file.absolute() for file in args.items])


if __name__ == "__main__":
    main()
