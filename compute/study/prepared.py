"""A study with its inputs read, tokenised and checked. That is all that planning needs, and it has no model weights."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from compute.inputs.files import shown
from compute.inputs.prompts import Prompt, read_prompts
from compute.inputs.repeats import group_duplicates
from compute.inputs.tasks import Task, read_tasks, warn_of_near_copies
from compute.model.quantised import quantisation
from compute.model.source import Ids
from compute.model.targets import left_out, target_ids
from compute.sae.file import DictionaryFile
from compute.study.cases import Case, Target
from compute.study.dictionaries import find_dictionaries
from compute.study.file import Study
from compute.study.inputs import StudyInputs
from compute.study.lenses import FittedLens, GivenLens, bos_of_lenses, fitted_lens, given_lens
from compute.study.passages import Passage, read_passages
from compute.study.sections import CHAINED_SECTION
from store.errors import TwinLensError
from store.hashing import stable_seed

T = TypeVar("T")

BORROWED_TARGETS = 3
"""A task that names no alternative target is compared with this many targets of other tasks."""


class PreparedStudy(StudyInputs):
    """A study's tokenised prompts and tasks, and its dictionary and lens files, without the model's weights.

    Each part is read when it is first asked for, and raises an error then if it is invalid.
    """

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._read_once: dict[Callable[[PreparedStudy], Any], Any] = {}

    def once(self, read: Callable[["PreparedStudy"], T]) -> T:
        """Return `read(self)`, calling the function only the first time. Experiments cache their
        own inputs in this way.
        """
        if read not in self._read_once:
            self._read_once[read] = read(self)
        return self._read_once[read]

    @cached_property
    def dictionaries(self) -> dict[int, DictionaryFile]:
        return find_dictionaries(self)

    @property
    def model_key(self) -> dict[str, Any]:
        """Everything about the model that affects results, for hashing into the name of a unit that runs it."""
        return {
            "files": self.source.identity,
            "dtype": self.study.model.dtype,
            "quantisation": quantisation(self.source),
            "chat_template": self.chat_template,
        }

    @property
    def sae_key(self) -> dict[str, Any]:
        """The dictionaries' ids and the masking of sinks, for hashing into the name of a unit that
        reads SAE features.
        """
        ids = [(layer, file.id) for layer, file in self.dictionaries.items()]
        return {"dictionaries": ids, "mask_sinks": self.study.model.mask_sinks}

    @cached_property
    def prompts(self) -> dict[Prompt, Ids]:
        """The prompts that are labelled with concepts, with their token ids. It is empty unless the
        study has dictionaries.
        """
        if not (self.study.concepts and self.study.sae):
            return {}
        settings = self.table_settings(self.study.concepts.columns, "under [concepts]")
        prompts = read_prompts(self.input_file(self.study.concepts.prompts), settings)
        return {prompt: self.encode_for_features(prompt.text, prompt.where) for prompt in prompts}

    @property
    def labelled(self) -> list[tuple[str, Ids]]:
        """The concept and the token ids of each labelled prompt."""
        return [(prompt.concept, ids) for prompt, ids in self.prompts.items()]

    @cached_property
    def corpus(self) -> list[Passage]:
        if not ((concepts := self.study.concepts) and concepts.corpus):
            return []
        settings = self.table_settings(concepts.corpus_columns, "under [concepts]", "corpus_columns")
        return read_passages(self, self.input_file(concepts.corpus), settings)

    @cached_property
    def cases(self) -> list[Case]:
        """The tokenised tasks of the `[causal]` section. It is empty unless there are labelled
        prompts to select features on.
        """
        if not (self.study.causal and self.prompts):
            return []
        settings = self.table_settings(self.study.causal.columns, "under [causal]")
        tasks = read_tasks(self.input_file(self.study.causal.tasks), settings)
        concepts = sorted({prompt.concept for prompt in self.prompts})
        for task in tasks:
            if task.concept not in concepts:
                raise TwinLensError(
                    f"{task.where}: no labelled prompt has the concept {shown(task.concept)}, so no feature can "
                    f"be selected for it. Use one of {', '.join(concepts)}."
                )
        cases = {task: self._case(task) for task in tasks}
        # Texts that differ can still be one to a tokenizer that normalises them.
        tasks = [
            t for t, *_ in group_duplicates(tasks, lambda t: (t.concept, cases[t].ids, cases[t].target.ids))
        ]
        self.warn_of_joined_words((task.where, task.prompt, task.target) for task in tasks)
        warn_of_near_copies(tasks, lambda task: f"{task.concept} {task.prompt} {task.target}")
        pool = list({cases[task].target.ids: cases[task].target for task in tasks}.values())
        return [self._with_alternatives(cases[task], pool) for task in tasks]

    @cached_property
    def given_lenses(self) -> dict[str, GivenLens]:
        return {section.name: given_lens(self, section) for section in self.study.lens if section.source}

    @cached_property
    def lenses(self) -> dict[str, GivenLens | FittedLens]:
        return {
            section.name: self.given_lenses.get(section.name) or fitted_lens(self, section)
            for section in self.study.lens
        }

    @cached_property
    def bos(self) -> bool | None:
        """Whether text gets a BOS token: as the study says, or else as its lens files were fitted.
        None is the tokenizer's way.
        """
        if self.study.model.chat:
            return None
        if self.study.model.bos is not None or not self.given_lenses:
            return self.study.model.bos
        return bos_of_lenses(self.source, self.given_lenses, self.dictionaries)

    @property
    def lens_names(self) -> list[str]:
        return [section.name for section in self.study.lens]

    def lens_blocks(self, name: str) -> list[int]:
        """Return the layers for which the lens of this name has, or will have, a matrix."""
        declared = self.lenses.get(name) or self.chained_lens
        return (
            declared.lens.source_layers
            if isinstance(declared, GivenLens)
            else list(range(declared.plan.target_layer))
        )

    @cached_property
    def chained_lens(self) -> FittedLens:
        """The lens that is made on first use, if a request names `chained` and the run has no lens of that name."""
        return fitted_lens(self, CHAINED_SECTION)

    def _case(self, task: Task) -> Case:
        ids = self.ids_of(task.prompt, task.where)
        target, *alternatives = (
            self.target_after(ids, text, task.where, task.prompt)
            for text in (task.target, *task.alternatives)
        )
        self.encode_for_features(task.prompt, task.where, max(len(t.ids) for t in [target, *alternatives]))
        return Case(task.id, task.concept, task.prompt, ids, target, tuple(alternatives))

    def _with_alternatives(self, case: Case, pool: list[Target]) -> Case:
        """Give a task that names no alternative targets a few that are drawn at random from the
        other tasks' targets.
        """
        if case.alternatives:
            return case
        generator = random.Random(stable_seed(self.study.seed, case.task))
        borrowed = self.borrowed_targets(case, generator.sample(pool, min(len(pool), BORROWED_TARGETS + 1)))
        return replace(
            case, alternatives=tuple(t for t in borrowed if t.ids != case.target.ids)[:BORROWED_TARGETS]
        )

    def borrowed_targets(self, case: Case, targets: Iterable[Target]) -> Iterator[Target]:
        """Tokenise other tasks' targets after this task's prompt, skipping any that cannot be
        spelled there or do not fit.
        """
        dropped_space = left_out(self.source, case.prompt, case.ids)
        for text in dict.fromkeys(
            t.text if t.text.startswith(dropped_space) else dropped_space + t.text for t in targets
        ):
            ids = target_ids(self.source, case.ids, text)
            if ids and len(case.ids) + len(ids) <= self.source.max_tokens:
                yield Target(text, ids)
