"""A study with its inputs read, tokenised and checked: all that planning needs, and no model weights."""

import logging
import random
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from compute.inputs.files import shown
from compute.inputs.items import Item
from compute.inputs.prompts import Prompt, read_prompts
from compute.inputs.remote import fetched, is_url
from compute.inputs.tasks import Task, read_tasks
from compute.model.source import Ids, ModelSource
from compute.sae.file import DictionaryFile
from compute.sae.source import find_dictionary
from compute.study.cases import Case, Target
from compute.study.file import Study
from compute.study.item_sets import ItemSets, read_item_sets
from compute.study.lenses import FittedLens, GivenLens, declare
from store.errors import TwinLensError
from store.hashing import file_sha256, stable_seed

log = logging.getLogger(__name__)

_TAKES_NO_SPACE = tuple("([{<\"'`-_/\\$#@")
BORROWED_TARGETS = 3
"""A task that names no alternative target is compared with this many targets of other tasks."""


class Setup:
    """Each part is read when it is first asked for, and raises if it is unfit."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.input_hashes: dict[str, str] = {}

    def input_file(self, written: str, sha256: str | None = None) -> Path:
        """The path of a file that the study names, downloaded if need be. Its hash goes into the provenance."""
        if is_url(written):
            path, self.input_hashes[written] = fetched(written, sha256)
            return path
        path = self.study.path(written)
        if not path.is_file():
            raise TwinLensError(
                f"The study names {written!r}, but {path} is not a file. Paths are relative to the study file."
            )
        found = file_sha256(path)
        if sha256 and found != sha256.lower():
            raise TwinLensError(
                f"{written} has the SHA-256 {found}, not the study's {sha256}. Restore the file, or correct the hash."
            )
        self.input_hashes[path.name if Path(written).is_absolute() else written] = found
        return path

    @cached_property
    def source(self) -> ModelSource:
        return ModelSource(self.study.location(self.study.model.id), self.study.model.revision)

    @cached_property
    def dictionaries(self) -> dict[int, DictionaryFile]:
        if (sae := self.study.sae) is None:
            return {}
        for layer in sae.layers:
            self.source.check_layer(layer)
        folders = dict(zip(sae.layers, sae.folders or (), strict=False))
        found = {}
        for layer in sorted(sae.layers):
            found[layer] = find_dictionary(
                self.study.location(sae.source),
                layer,
                k=sae.k,
                revision=sae.revision,
                folder=folders.get(layer),
                centre=sae.centre,
            )
            if found[layer].d_model != self.source.d_model:
                raise TwinLensError(
                    f"The dictionary for layer {layer} in {sae.source!r} reads residuals of width "
                    f"{found[layer].d_model}, but {self.source.name} has width {self.source.d_model}. "
                    "Use one that was trained on this model; `twinlens sae train` makes one."
                )
        return found

    @property
    def sae_key(self) -> dict[str, Any]:
        """What a unit that reads features hashes of them."""
        ids = [(layer, file.id) for layer, file in self.dictionaries.items()]
        return {"dictionaries": ids, "mask_sinks": self.study.model.mask_sinks}

    @cached_property
    def prompts(self) -> dict[Prompt, Ids]:
        """The labelled prompts with their token ids; none unless there are dictionaries to read them with."""
        if not (self.study.concepts and self.study.sae):
            return {}
        prompts = read_prompts(self.input_file(self.study.concepts.prompts))
        return {prompt: self.encode_for_features(prompt.text, prompt.where) for prompt in prompts}

    @cached_property
    def cases(self) -> list[Case]:
        """The causal tasks; none unless there are labelled prompts to select features on."""
        if not (self.study.causal and self.prompts):
            return []
        tasks = read_tasks(self.input_file(self.study.causal.tasks))
        concepts = sorted({prompt.concept for prompt in self.prompts})
        for task in tasks:
            if task.concept not in concepts:
                raise TwinLensError(
                    f"{task.where}: no labelled prompt has the concept {shown(task.concept)}, so no feature can "
                    f"be selected for it. Use one of {', '.join(concepts)}."
                )
        targets = {
            text: self.target(text, task.where)
            for task in tasks
            for text in (task.target, *task.alternatives)
        }
        self.warn_of_missing_spaces(tasks)
        pool = list({targets[task.target].ids: targets[task.target] for task in tasks}.values())
        return [self._case(task, targets, pool) for task in tasks]

    @cached_property
    def lenses(self) -> dict[str, GivenLens | FittedLens]:
        return {section.name: declare(self, section) for section in self.study.lens}

    @cached_property
    def item_sets(self) -> ItemSets | None:
        return read_item_sets(self, self.study.readout) if self.study.readout else None

    def encode(self, text: str, where: str, reserve: int = 0) -> Ids:
        """A prompt's ids under the study's BOS policy, with room for `reserve` more. It is never cut."""
        ids = self.source.encode(text, self.study.model.bos)
        if len(ids) + reserve > self.source.max_tokens:
            target = f", and its target {reserve}" if reserve else ""
            raise TwinLensError(
                f"{where}: the prompt {shown(text)} has {len(ids)} tokens{target}; the limit for "
                f"{self.source.name} is {self.source.max_tokens}. Shorten it."
            )
        return ids

    def encode_for_features(self, text: str, where: str, reserve: int = 0) -> Ids:
        """As `encode`, and refuses a prompt in which masking sinks would leave nothing to read."""
        ids = self.encode(text, where, reserve)
        if not ids or (self.study.model.mask_sinks and self.source.special_ids.issuperset(ids[1:])):
            raise TwinLensError(
                f"{where}: the prompt {shown(text)} has no token but attention sinks (position 0 and special "
                "tokens), which are masked. Lengthen it, or set bos = true or mask_sinks = false."
            )
        return ids

    def target(self, text: str, where: str) -> Target:
        if not (ids := self.source.encode_target(text)):
            raise TwinLensError(
                f"{where}: the target {shown(text)} has no tokens. Give the text to be predicted."
            )
        return Target(text, ids)

    def _case(self, task: Task, targets: dict[str, Target], pool: list[Target]) -> Case:
        own, others = targets[task.target], [targets[text] for text in task.alternatives]
        ids = self.encode_for_features(task.prompt, task.where, max(len(t.ids) for t in [own, *others]))
        if not others:
            draw = random.Random(stable_seed(self.study.seed, task.id))
            drawn = draw.sample(pool, min(len(pool), BORROWED_TARGETS + 1))
            room = self.source.max_tokens - len(ids)
            others = [t for t in drawn if t.ids != own.ids and len(t.ids) <= room][:BORROWED_TARGETS]
        return Case(task.id, task.concept, task.prompt, ids, own, tuple(others))

    def warn_of_missing_spaces(self, given: Iterable[Task | Item]) -> None:
        """A target follows its prompt as written, so "Paris" after "is" asks for the text "isParis"."""
        encode = self.source.encode_target
        glued = [
            (each.where, target)
            for each in given
            if (target := each.target)
            and not (each.prompt[-1].isspace() or each.prompt.endswith(_TAKES_NO_SPACE))
            and target[0].isalnum()
            and self.source.decode(encode(target))[:1] != " "
            and len(encode(" " + target)) <= len(encode(target))
        ]
        if glued:
            where, target = glued[0]
            log.warning(
                "%s: the target %s has no leading space, so it is scored as glued to the prompt's last word "
                "(%d such in all). If it is a new word, write %s.",
                where,
                shown(target),
                len(glued),
                shown(" " + target),
            )
