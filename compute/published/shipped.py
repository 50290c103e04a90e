"""Packing the results that ship with TwinLens into bundles, and installing those as the demo's runs.

`make shipped-results` runs this module on a store that holds a finished run of a shipped study.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from compute.builtin import DATA
from store.disk.bundle import export_bundle, import_bundle
from store.disk.runs import Run, find_run
from store.disk.weights import kept_dictionaries
from store.disk.writer import adding_a_run, writing
from store.errors import TwinLensError
from store.query.reader import Reader

STUDIES = {"demo": "example", "demo-1.7b": "smollm2-1.7b"}
"""The demo's runs, each with the built-in study whose results it is."""
MAX_BYTES = 20 * 10**6
"""The most that the bundles may take together."""
GRIDS = 10

_MAY_OFFEND = (
    r"\b(fuck|shit|whore|rap(e|ed|ing)\b|sex|genital|nude|naked|black wom|hitler|nazi|jew|muslim|islam|arab)"
)
"""A sampled text that matches this pattern is withheld from the bundle.

The pattern covers only the offensive texts that were found, so read the texts again whenever they change.
"""

_TRIMMED = {
    "steering_texts": f"""SELECT * REPLACE (
        if(regexp_matches(text, '{_MAY_OFFEND}', 'i'), '(withheld)', text) AS text
    ) FROM steering_texts""",
    "lens_grid": f"""FROM lens_grid SEMI JOIN (
        FROM lens_items ORDER BY row_number() OVER (PARTITION BY item_set ORDER BY item), item_set LIMIT {GRIDS}
    ) USING (item_set, item)""",
    "lens_reads": """SELECT * REPLACE (top_tokens[:8] AS top_tokens, top_ids[:8] AS top_ids, top_probs[:8] AS top_probs)
                     FROM lens_reads""",
    "feature_reads": "SELECT * EXCLUDE (promoted_logits, suppressed_logits) FROM feature_reads",
    "corpus_peaks": "FROM corpus_peaks SEMI JOIN corpus_contexts USING (layer, feature, passage)",
    "corpus_neighbours": "FROM corpus_neighbours SEMI JOIN corpus_contexts USING (layer, feature, passage)",
}
_LEFT_OUT = {
    "lens_grid": f"Whole lens grids are kept for only {GRIDS} items, the first of each set by name; the others have "
    "their scored position.",
    "lens_reads": "At a scored position the top 8 tokens are kept, not the top 64. Every rank is kept.",
    "feature_reads": "Of each feature's direction through the lenses, the tokens are kept and their logits are not.",
    "corpus_peaks": "Of the corpus, the aggregates and each feature's strongest contexts are kept.",
    "steering_texts": "A few sampled texts that may offend read “(withheld)”. Their token ids and scores are kept, "
    "and count.",
    "lens_calibration": "Fitted lenses are not shipped. A live read fits one again from the stored token ids.",
}
"""What a bundle lacks, for each table that its run may have."""


def bundle_of(name: str = "demo") -> Path:
    return DATA / STUDIES[name] / "results.zip"


def install_demo(root: Path, name: str = "demo") -> bool:
    """Add one of the demo's runs to a store, with any SAEs that its study brings.

    Return False if the store already has a run of that name.
    """
    if (run := Run(root, name)).exists():
        return False
    with adding_a_run(root):
        if is_new := not run.exists():
            import_bundle(bundle_of(name), root, name)
            if (dictionaries := DATA / STUDIES[name] / "dictionaries").is_dir():
                shutil.copytree(dictionaries, kept_dictionaries(run))
    return is_new


def write_trimmed(source: Run, file: Path) -> None:
    """Export a finished run as a bundle that is small enough to ship, without what `_LEFT_OUT` describes."""
    if source.unfinished():
        raise TwinLensError(f"Run {source.name!r} is {source.state()}. Finish it first.")
    reader = Reader(source.root, source.name)
    tables = {file.table for unit in source.units() for file in unit.files}
    left_out = [text for table, text in _LEFT_OUT.items() if table in tables]
    with tempfile.TemporaryDirectory() as folder:
        with writing(trimmed := Run(Path(folder), source.name)) as writer:
            writer.set_manifest(source.manifest().model_copy(update={"left_out": left_out}))
            for unit in source.units():
                rows = {
                    table: reader.query(
                        f"SELECT * EXCLUDE (run, unit) FROM ({_TRIMMED.get(table, f'FROM {table}')}) WHERE unit = ?",
                        [unit.name],
                    )
                    for table in dict.fromkeys(file.table for file in unit.files)
                }
                writer.add(unit.name, unit.stage, rows, unit.seconds, unit.environment)
            writer.compact()
        export_bundle(trimmed, file)


def main(store: Path, study: str) -> bool:
    """Rewrite a study's bundle from its run in this store, and return whether the bundles are too large."""
    write_trimmed(find_run(store, study), DATA / study / "results.zip")
    size = sum(bundle_of(name).stat().st_size for name in STUDIES)
    print(f"The bundles take {size / 1e6:.2f} MB, of the {MAX_BYTES / 1e6:g} allowed.")
    return size > MAX_BYTES


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
