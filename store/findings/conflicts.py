"""Warnings for when a dictionary or a lens was made for another model, revision or setting than the run
uses it with.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from store.hashing import stable_hash
from store.lens_methods import CHAINED
from store.model_names import same_model
from store.query.reader import Reader

Record = Mapping[str, Any]
"""What the files of one dictionary or lens state: any of `model`, `model_revision`, `model_hash`, `bos` and
`overridden`.

A dictionary's record also has its `layer`, and a lens's has its `name`.
"""

_IDENTITY = ("weights", "config", "tokenizer")
_MEANINGLESS = "The results may mean nothing."


def in_provenance(provenance: Record) -> list[str]:
    """Return the warnings for all dictionaries and lenses from a run's provenance, which need not have
    been stored yet.
    """
    lenses = provenance.get("lens_statements", [])
    return [*_of_dictionaries(provenance, lenses), *_of_lenses(provenance, lenses)]


def of_dictionaries(reader: Reader) -> list[str]:
    """Warn of each dictionary that was trained on another model, or with other settings, than the run uses."""
    return _of_dictionaries(*_recorded(reader))


def of_lenses(reader: Reader) -> list[str]:
    """Warn of each lens that was fitted on another model, or with other settings, than the run uses.

    A chained lens whose name does not say so is also named, so that it cannot pass for a Jacobian lens.
    """
    sql = "SELECT lens FROM lenses WHERE list_contains(fit_methods, $1) AND NOT contains(lower(lens), $1) ORDER BY lens"
    return _of_lenses(*_recorded(reader)) + [
        f"The lens {name} is a chained lens, which approximates the Jacobian lens."
        for name in reader.query(sql, [CHAINED])["lens"]
    ]


def _recorded(reader: Reader) -> tuple[Record, Sequence[Record]]:
    """Return a run's provenance and its lenses' records. If the manifest has no such records, they come from the
    table `lenses`.
    """
    [provenance] = [run.manifest().provenance for run in reader.runs()]
    if "lens_statements" in provenance:
        return provenance, provenance["lens_statements"]
    sql = "SELECT lens AS name, fitted_on AS model, same_model AS same_files FROM lenses ORDER BY lens"
    return provenance, reader.records(sql)


def _of_dictionaries(provenance: Record, lenses: Sequence[Record]) -> list[str]:
    """Word the dictionaries' conflicts, with one sentence for all layers that have the same conflict."""
    dictionaries = provenance.get("dictionaries", [])
    layers = defaultdict(list)
    for record in dictionaries:
        for conflict in _conflicts(record, provenance, [*dictionaries, *lenses]):
            layers[conflict].append(str(record["layer"]))
    return [
        f"The dictionary for layer {numbers[0]} was trained {conflict}"
        if len(numbers) == 1
        else f"The dictionaries for layers {', '.join(numbers[:-1])} and {numbers[-1]} were trained {conflict}"
        for conflict, numbers in layers.items()
    ]


def _of_lenses(provenance: Record, lenses: Sequence[Record]) -> list[str]:
    all_records = [*provenance.get("dictionaries", []), *lenses]
    return [
        f"The lens {record['name']} was fitted {conflict}"
        for record in lenses
        for conflict in _conflicts(record, provenance, all_records)
    ]


def _conflicts(record: Record, provenance: Record, all_records: Sequence[Record]) -> Iterator[str]:
    """Yield each conflict of one record with the run, as the rest of a sentence that begins "was trained" or "was
    fitted".
    """
    model = {**provenance.get("model", {}), **provenance.get("model_notes", {})}
    base = provenance.get("base_model")
    of_the_base = base and not _other_model(record, base, all_records)  # which serves its adapter too
    if model.get("name") and not of_the_base and (conflict := _other_model(record, model, all_records)):
        yield conflict
    if None not in (bos := record.get("bos"), model.get("bos")) and bool(bos) != model["bos"]:
        yield _other_bos(bool(bos), model, all_records)
    for name, stated in record.get("overridden", {}).items():
        yield (
            f"with {name} = {json.dumps(stated)}, but the study sets {name} = {json.dumps(record[name])}, which "
            f"gives other codes. Leave {name} out of [sae] to go by the files."
        )


def _other_model(record: Record, model: Record, all_records: Sequence[Record]) -> str | None:
    """Word how a record's model differs from the run's, or return None. Hashes decide if both have one, else names,
    else revisions.
    """
    stated, ours = record.get("model"), model["name"]
    same_files = record.get("same_files")
    if record.get("model_hash") and model.get("weights"):
        same_files = record["model_hash"] == stable_hash({part: model.get(part) for part in _IDENTITY})
    if same_files is not None:
        differs = f"on {stated or 'another model'}, whose files are not this run's {ours}. {_MEANINGLESS}"
        return None if same_files else differs
    # A model that was loaded from the hub's cache as a folder is named after its commit.
    names = [ours, *filter(None, [model.get("revision")]), *model.get("also_named", [])]
    if not stated or any(same_model(stated, name) for name in names):
        return _other_revision(record, model)
    if model.get("revision"):
        return f"on {stated}, but this run's model is {ours}. {_MEANINGLESS}"
    others = [
        other["model"]
        for other in all_records
        if other.get("model") and not same_model(other["model"], stated)
    ]
    return (
        f"on {stated}, but this run's model is the folder {ours}. If that holds another model, the results may "
        "mean nothing. "
        + (
            f"Another of the run's files names {others[0]}, so they cannot all be this model's."
            if others
            else "If it holds the same, give the folder that name."
        )
    )


def _other_revision(record: Record, model: Record) -> str | None:
    """Word how a record's revision of the model differs from the run's, or return None. Revisions can be different
    training checkpoints.
    """
    stated, ours = record.get("model_revision"), model.get("revision")
    if not (stated and ours) or ours.startswith(stated) or stated in ("main", model.get("asked_revision")):
        return None
    return (
        f"on {model['name']} at revision {stated}, but this run has {ours}. If the weights differ, the results "
        f'may mean nothing. Set revision = "{stated}" in [model].'
    )


def _other_bos(stated: bool, model: Record, all_records: Sequence[Record]) -> str:
    if model.get("lacks_bos_token"):
        remedy = f"The tokenizer of {model['name']} has no BOS token to add."
    elif any(other.get("bos") == (not stated) for other in all_records):
        remedy = "Another of the run's files states the opposite, so no setting of bos suits all."
    else:
        remedy = f"Set bos = {json.dumps(stated)} in [model]."
    contrast = (
        "with a BOS, but this run's prompts have none"
        if stated
        else "without a BOS, but this run's prompts have one"
    )
    return f"{contrast}. {remedy}"
