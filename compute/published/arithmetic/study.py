"""Building a run from the published arithmetic study, or from a folder that `twinlens lens capture` wrote."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from compute.experiments.lens.rows import Row, item_rows, prompt_row
from compute.lens.items.variants import wordings
from compute.progress import Progress
from compute.published.arithmetic import audit, release, results
from compute.published.arithmetic.formats import Continuation, Subject
from compute.published.arithmetic.items import Items, known_items
from compute.published.arithmetic.reads import (
    Reading,
    read_folder,
    record_files,
    require_alike,
    require_distinct,
)
from compute.published.checks import Check, compare
from compute.published.draft import Draft
from compute.published.records import place, read_document
from store.errors import TwinLensError
from store.findings.words import counted
from store.hashing import file_sha256, stable_hash
from store.query.reader import Reader
from store.tables.schema import Rows

_SEED = 42
_LACKS = "The captures do not record the model's revision or the hashes of its weights."
_HOSTED_LACKS = (
    "A hosted read has no token ids and no exact ranks: beyond its list of eight, a rank is censored."
)


@dataclass
class _ParsedFiles:
    """The lens reads and continuations that a source's files hold, before they are matched with their items."""

    readings: list[Reading] = field(default_factory=list)
    continuations: list[tuple[str, Continuation]] = field(default_factory=list)
    """Each record of a continuation, after its file's name. If several are about one prompt, the first is used."""
    checks: list[Check] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)

    def add_reads(self, folder: Path, lens: str, source: str, progress: Progress) -> None:
        readings, auxiliary = read_folder(folder, lens, source, progress)
        self.readings += readings
        if auxiliary:
            self.left_out.append(
                f"A capture that was made under a chat template or while sampling is auxiliary, and is not scored. "
                f"That leaves out {counted(len(auxiliary), 'capture')}, such as {auxiliary[0]}."
            )

    def add_continuations(self, folder: Path) -> None:
        files = [(place(path), read_document(path, Continuation)) for path in record_files(folder)]
        require_distinct(files)
        self.continuations += files


def read_captures(folder: Path, item_files: Sequence[Path], progress: Progress) -> Draft:
    """Read a folder that `twinlens lens capture` wrote, and the item files that it was made
    from, as the draft of a run.
    """
    if folder.resolve().name in (Path(name).name for name in release.AUXILIARY):
        raise TwinLensError(
            f"{folder} holds the arithmetic study's auxiliary records, which are never scored. Import the "
            "folder that holds v2_api."
        )
    parsed = _ParsedFiles(
        inputs={"captures": stable_hash([file_sha256(path) for path in record_files(folder)])}
    )
    parsed.add_reads(folder, "hosted", "api", progress)
    return _draft("hosted lens captures", parsed, item_files, None)


def read_evidence(folder: Path, evidence: Path, item_files: Sequence[Path], progress: Progress) -> Draft:
    """Read the published arithmetic study as the draft of a run.

    `evidence` holds its raw lens reads. `folder` may also hold its items, its list of files and its results.
    """
    inputs, checks, left_out = release.take_stock(folder, evidence)
    parsed = _ParsedFiles(inputs=inputs, checks=checks, left_out=left_out)
    for name, (lens, source) in release.READS.items():
        parsed.add_reads(evidence / name, lens, source, progress)
    for name in release.CONTINUATIONS:
        parsed.add_continuations(evidence / name)
    parsed.continuations += [(r.where, r.continuation) for r in parsed.readings if r.continuation]
    parsed.checks += release.lens_hashes(parsed.readings)
    return _draft("qwen36-arithmetic-readouts", parsed, item_files, folder)


def _draft(source: str, parsed: _ParsedFiles, item_files: Sequence[Path], released: Path | None) -> Draft:
    subjects: list[tuple[str, Subject]] = [(r.where, r.subject) for r in parsed.readings]
    subjects += parsed.continuations
    items = known_items(item_files, release.item_files(released) if released else {}, subjects)
    readings = [reading for reading in parsed.readings if reading.subject.item in items]
    unknown = [reading.where for reading in parsed.readings if reading.subject.item not in items]
    if not readings and not parsed.continuations:
        raise TwinLensError(
            f"No item is known for {unknown[0]} or any other capture: a hosted capture does not hold its item's "
            "intermediate. Give the files of items that were captured, each with --items FILE."
            if unknown
            else f"The source holds no read or continuation that can be scored. {' '.join(parsed.left_out)}"
        )
    require_alike(readings, "number of layers", lambda reading: reading.lens["n_layers"])
    present = {subject.item for _, subject in subjects} & items.keys()
    coverage = list(_coverage(items, readings))
    texts = [continuation for _, continuation in parsed.continuations]

    def checks(reader: Reader) -> Iterator[Check]:
        yield from (*parsed.checks, *coverage, *audit.flags(texts, reader), *audit.hosted_and_local(reader))
        if released:
            yield from results.compare_results(released, reader)

    return Draft(
        seed=_SEED,
        provenance={
            "source": source,
            "model": {"name": release.model_name(readings)},
            "inputs": parsed.inputs | {path.name: file_sha256(path) for path in item_files},
        },
        stages={
            "lens_items": _item_rows(items, present, readings),
            "lenses": {"lenses": list({reading.read[:2]: reading.lens for reading in readings}.values())},
            "lens_reads": _read_rows(readings),
            "lens_continuations": {"lens_continuations": _continuation_rows(texts)},
        },
        checks=checks,
        left_out=[*parsed.left_out, *_gaps(items, present, readings, coverage, unknown, texts)],
    )


def _item_rows(items: Items, present: set[tuple[str, str]], readings: Sequence[Reading]) -> Rows:
    """Build the rows for the items that have a read or a continuation.

    The others still supply their set's chance concepts.
    """
    rows = {
        table: [row for row in table_rows if (row["item_set"], row["item"]) in present]
        for table, table_rows in item_rows(list(items.values())).items()
    }
    if any(reading.read.source == "local" for reading in readings):
        # The source ranked each decoy, but not the other concepts of these controls. Left among them, the decoy
        # alone would pass for their exact level.
        rows["lens_concepts"] = [
            row
            for row in rows["lens_concepts"]
            if row["role"] not in ("chance", "matched_baseline")
            or row["concept"] != items[row["item_set"], row["item"]].decoy
        ]
    by_prompt = defaultdict(list)
    for reading in readings:
        by_prompt[reading.subject.key].append(reading)
    rows["lens_prompts"] = []
    for group in by_prompt.values():
        require_alike(group, "token ids or scored position", lambda reading: (reading.ids, reading.position))
        fullest = min(group, key=lambda reading: reading.tokens.count(None))
        subject = fullest.subject
        rows["lens_prompts"].append(
            prompt_row(
                items[subject.item],
                subject.variant,
                subject.prompt,
                fullest.ids,
                fullest.tokens,
                fullest.position,
            )
        )
    return rows


def _read_rows(readings: Sequence[Reading]) -> Rows:
    frames = defaultdict(list)
    for reading in readings:
        for table, frame in reading.rows.items():
            frames[table].append(frame)
    return {table: pl.concat(parts) for table, parts in frames.items()}


def _continuation_rows(continuations: Sequence[Continuation]) -> list[Row]:
    return [
        dict(zip(("item_set", "item", "variant", "kind", "seed"), key, strict=True))
        | {"text": t.text, "token_ids": t.ids, "recorded_correct": t.correct, "recorded_leaks": t.leaks}
        for key, t in audit.texts(continuations).items()
    ]


def _coverage(items: Items, readings: Sequence[Reading]) -> Iterator[Check]:
    """Check that each lens that has any read has one for every variant of every item."""
    reads = {reading.read for reading in readings}
    for lens, source in sorted({read[:2] for read in reads}):
        for key, item in items.items():
            for variant in wordings(item):
                state = "present" if (lens, source, *key, variant) in reads else "missing"
                subject = audit.label(*key, variant)
                yield compare("inventory", subject, f"read through {lens} ({source})", "present", state)


def _gaps(
    items: Items,
    present: set[tuple[str, str]],
    readings: Sequence[Reading],
    coverage: Sequence[Check],
    unknown: Sequence[str],
    texts: Sequence[Continuation],
) -> Iterator[str]:
    """Yield a sentence for the user on each thing that the imported source lacks."""
    if missing := [check for check in coverage if not check.agrees]:
        yield (
            f"{len(missing)} of the {len(coverage)} reads that the {len(items)} known items call for are missing, "
            f"such as {missing[0].subject}. Scores count only the reads that are there."
        )
    if unknown:
        yield (
            "A capture whose item is in no --items file is not scored. "
            f"That leaves out {counted(len(unknown), 'capture')}, such as {unknown[0]}."
        )
    judged = [text for text in texts if text.variant == "space"]
    if n := len(present - {text.item for text in judged}):
        yield f"{n} of {len(present)} items have no continuation, so whether the model answers them is unknown."
    if n := len(present - {text.item for text in judged if text.samples}):
        yield f"{n} of {len(present)} items have no sampled texts, so their gate is unknown, not failed."
    if any(reading.read.source == "api" for reading in readings):
        yield _HOSTED_LACKS
    if partial_read := next(
        (r for r in readings if r.read.source == "api" and "source_layers" in r.lens), None
    ):
        unread = sorted(
            set(range(partial_read.lens["n_layers"] - 1)) - set(partial_read.lens["source_layers"])
        )
        yield (
            f"The hosted API did not read layer{'s' if len(unread) > 1 else ''} {', '.join(map(str, unread))}, "
            "which its lens does not transport. Best ranks are over the other layers, and a local read's are "
            "over all."
        )
    yield _LACKS
