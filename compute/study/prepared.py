"""A study with its inputs read, tokenised and checked: all that planning needs, and no model weights."""

import random
from functools import cached_property
from typing import Any

from compute.inputs.files import shown
from compute.inputs.prompts import Prompt, read_prompts
from compute.inputs.tasks import Task, read_tasks
from compute.model.source import Ids
from compute.sae.file import DictionaryFile
from compute.study.cases import Case, Target
from compute.study.dictionaries import find_dictionaries
from compute.study.inputs import StudyInputs
from compute.study.item_sets import ItemSets, read_item_sets
from compute.study.lenses import FittedLens, GivenLens, declare
from store.errors import TwinLensError
from store.hashing import stable_seed

BORROWED_TARGETS = 3
"""A task that names no alternative target is compared with this many targets of other tasks."""


class PreparedStudy(StudyInputs):
    """Each part is read when it is first asked for, and raises if it is unfit."""

    @cached_property
    def dictionaries(self) -> dict[int, DictionaryFile]:
        return find_dictionaries(self)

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
    def other_targets(self) -> dict[Case, tuple[Target, ...]]:
        """For each case, the first target of each other concept, unless its own concept has that target too."""
        firsts = {case.concept: case.target for case in reversed(self.cases)}
        own = {(case.concept, case.target.ids) for case in self.cases}
        return {
            case: tuple(
                target
                for target in sorted(set(firsts.values()))
                if (case.concept, target.ids) not in own
                and len(case.ids) + len(target.ids) <= self.source.max_tokens
            )
            for case in self.cases
        }

    @cached_property
    def lenses(self) -> dict[str, GivenLens | FittedLens]:
        return {section.name: declare(self, section) for section in self.study.lens}

    @cached_property
    def item_sets(self) -> ItemSets | None:
        return read_item_sets(self, self.study.readout) if self.study.readout else None

    def _case(self, task: Task, targets: dict[str, Target], pool: list[Target]) -> Case:
        own, others = targets[task.target], [targets[text] for text in task.alternatives]
        ids = self.encode_for_features(task.prompt, task.where, max(len(t.ids) for t in [own, *others]))
        if not others:
            draw = random.Random(stable_seed(self.study.seed, task.id))
            drawn = draw.sample(pool, min(len(pool), BORROWED_TARGETS + 1))
            room = self.source.max_tokens - len(ids)
            others = [t for t in drawn if t.ids != own.ids and len(t.ids) <= room][:BORROWED_TARGETS]
        return Case(task.id, task.concept, task.prompt, ids, own, tuple(others))
