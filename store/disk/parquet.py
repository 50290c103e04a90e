"""Rows as Parquet files, each with the record that a ledger keeps of it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from store.disk.atomic import replacing
from store.disk.runs import StoredFile
from store.hashing import file_sha256
from store.tables.schema import Rows, tables

_ROW_GROUP = 122_880


def write_files(folder: Path, unit: str, rows: Rows) -> tuple[StoredFile, ...]:
    """Validate a unit's rows and write them as `folder/<table>/[layer=<n>/]<unit>.parquet`."""
    files = []
    for name, records in rows.items():
        table = tables()[name].conform(records)
        table = table.append_column("unit", pa.repeat(unit, len(table)))
        parts = {"": table}
        if tables()[name].by_layer:
            layers = pc.unique(table["layer"]).to_pylist()
            parts = {
                f"layer={n}/": table.filter(pc.field("layer") == n).drop_columns("layer") for n in layers
            }
        files += [
            write_file(folder, name, f"{at}{unit}.parquet", part) for at, part in parts.items() if len(part)
        ]
    return tuple(files)


def write_file(folder: Path, table: str, path: str, rows: pa.Table) -> StoredFile:
    # Measured numbers seldom repeat, so they pack better byte by byte than as a dictionary.
    leaves = {
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name: pa.types.is_floating(
            getattr(field.type, "value_type", field.type)
        )
        for field in rows.schema
    }
    with replacing(folder / table / path) as scratch:
        pq.write_table(
            rows,
            scratch,
            compression="zstd",
            row_group_size=_ROW_GROUP,
            use_dictionary=[name for name, measured in leaves.items() if not measured],
            use_byte_stream_split=[name for name, measured in leaves.items() if measured],
        )
    return StoredFile(table=table, path=path, rows=len(rows), sha256=file_sha256(folder / table / path))
