"""A run that is large where users' runs are. It is the shipped example with many copies, and holds no result."""

from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.synthetic_tests import add_tests
from compute.experiments.concepts.summary.token_peaks import token_peaks
from compute.published.shipped import bundle_of
from store.disk.bundle import import_bundle
from store.disk.writer import Writer, writing
from store.query.reader import Reader
from store.tables.schema import Rows, Table, tables

NAME, OTHER_NAME = "synthetic", "the-example"
SIZES = {
    "effects": ("SELECT count(*) FROM effects", 10**8),
    "test effects": ("SELECT count(*) FROM test_effects", 10**8),
    "lens ranks": ("SELECT sum(len(ranks))::BIGINT FROM lens_exact", 10**8),
    "patches": ("SELECT count(*) FROM patch_map", 10**7),
    "activations": ("SELECT count(*) FROM activations", 2 * 10**7),
}
CONTROLS = 999
WIDTH, TOKENS, ACTIVE, PROMPTS_PER_UNIT = 32_768, 32, 50, 625
NOTE = "Everything: this run is synthetic, made by a benchmark. Nothing in it is a result."

_LENS = ("items", "prompts", "concepts", "exact", "reads", "continuations", "flags")
_EFFECTS = f"""
WITH own AS (FROM effects WHERE experiment = 'causal' AND own_target)
FROM own WHERE condition <> 'control'
UNION ALL
SELECT own.* REPLACE ('control' AS condition, kind AS null_kind, j::INTEGER AS control_index,
                      (random() - 0.5) * abs(effect) AS effect, random() * js AS js)
FROM own, range({CONTROLS}) numbers(j), (VALUES ('isotropic'), ('covariance')) kinds(kind)
WHERE condition = 'edit'"""


def random_prompts(first: int, dictionaries: list[dict]) -> Rows:
    """One unit: a million activations at each layer."""
    rng, ids = np.random.default_rng(first), pl.Series(range(first, first + PROMPTS_PER_UNIT)).cast(pl.String)
    words = [[f" w{n}" for n in row] for row in rng.integers(5000, size=(PROMPTS_PER_UNIT, TOKENS))]
    places = pl.DataFrame({"text_id": ids, "source": "prompt"}).join(
        pl.DataFrame({"position": range(TOKENS)}), how="cross"
    )
    stats, codes = [], []
    for entry in dictionaries:
        stats.append(places.with_columns(layer=entry["layer"], dictionary=pl.lit(entry["id"])))
        band = WIDTH // ACTIVE
        features = rng.integers(band, size=(len(places), ACTIVE)) + band * np.arange(ACTIVE)
        own = stats[-1][np.repeat(np.arange(len(places)), ACTIVE)]
        codes.append(
            own.with_columns(feature=features.ravel(), activation=rng.exponential(size=features.size))
        )
    return {
        "prompts": pl.DataFrame(
            {"prompt_id": ids, "tokens": words, "prompt": list(map("".join, words)), "concept": "synthetic"}
        ),
        "token_stats": pl.concat(stats).with_columns(masked=False, is_final=pl.col("position") == TOKENS - 1),
        "activations": pl.concat(codes),
    }


def add_copies(writer: Writer, stage: str, rows: dict[str, pl.DataFrame], n: int, each: int = 1) -> None:
    """`n` units of `each` copies, whose tasks, edits and items get new names. The rows are checked only once."""
    template = {name: tables()[name].conform(own.drop("run", "unit")) for name, own in rows.items()}

    def renamed(table: pa.Table, number: int) -> pa.Table:
        for name in {"task", "edit_id", "item"} & set(table.column_names):
            own = pc.binary_join_element_wise(table[name], str(number), "-")
            table = table.set_column(table.column_names.index(name), name, own)
        return table

    with patch.object(Table, "conform", lambda _, table: table):
        for unit in range(n):
            numbers = range(unit * each, (unit + 1) * each)
            copies = {name: pa.concat_tables(renamed(t, k) for k in numbers) for name, t in template.items()}
            writer.add(f"synthetic_{stage}_{unit}", stage, copies)


def build(root: Path, share: float = 1) -> None:
    """Make the run, with at least this share of each of `SIZES`, and the plain example to compare it with."""
    import_bundle(bundle_of(), root, OTHER_NAME)
    run = import_bundle(bundle_of(), root, NAME)
    reader = Reader(root, NAME)
    held = {name: reader.query(sql).item() for name, (sql, _) in SIZES.items()}
    wanted = {name: round(size * share) for name, (_, size) in SIZES.items()}
    effects = {"effects": reader.query(_EFFECTS), "tasks": reader.query("FROM tasks")}
    lens = {f"lens_{part}": reader.query(f"FROM lens_{part}") for part in _LENS}
    patches = {name: reader.query(f"FROM {name}") for name in ("patch_pairs", "patch_map")}
    with writing(run) as writer:
        writer.set_manifest(run.manifest().model_copy(update={"left_out": [NOTE]}))
        add_tests(writer, reader, wanted["test effects"])
        add_copies(writer, "causal", effects, -(-wanted["effects"] // len(effects["effects"])))
        add_copies(writer, "lens_reads", lens, -(-wanted["lens ranks"] // (20 * held["lens ranks"])), 20)
        add_copies(writer, "pairs", patches, -(-wanted["patches"] // (20 * held["patches"])), 20)
        dictionaries = run.manifest().provenance["dictionaries"]
        for number in count():
            if number * len(dictionaries) * PROMPTS_PER_UNIT * TOKENS * ACTIVE >= wanted["activations"]:
                break
            rows = random_prompts(1000 + number * PROMPTS_PER_UNIT, dictionaries)
            writer.add(f"synthetic_{number}", "activations", rows)
        writer.retire({name for name, unit in writer.units.items() if unit.stage == "token_peaks"})
        writer.add("synthetic_peaks", "token_peaks", token_peaks(reader, 0))
