"""Reading a `[[fit]]` section's examples, checking them, and splitting them. No weights are loaded."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from compute.claims.positions import check_positions, why_left_out
from compute.experiments.probes.split import held_out_groups, linked_groups
from compute.inputs.columns import PAIR_FIELDS, Fields, MissingColumnError
from compute.inputs.files import listed, shown
from compute.inputs.records import read_fields
from compute.inputs.repeats import group_duplicates, plain
from compute.inputs.table import read_table
from compute.model.quantised import check_differentiable
from compute.model.source import Ids
from compute.study.cases import Case
from compute.study.prepared import PreparedStudy
from compute.study.user_tasks import read_cases
from store.errors import TwinLensError
from store.experiments.probes.fitted import FitOutline
from store.experiments.probes.request import Fit
from store.hashing import stable_hash

LABELLED_FIELDS = Fields(("text", "label"), ("pair_id",))


@dataclass(frozen=True)
class Example:
    """A labelled text or, for DAS, a pair, whose `label` is then its target."""

    id: str
    prompt: str
    ids: Ids
    label: str
    where: str
    pair_id: str = ""
    """Examples with the same value here stay on one side of the split."""
    case: Case | None = None
    """For DAS, the pair as a task."""
    group: int | None = None
    """The number of the group of linked examples that this one belongs to. None if it is left out."""
    part: str = "left_out"

    @property
    def prompts(self) -> dict[str, Ids]:
        """The example's text, and a pair's counterfactual, with their token ids."""
        other = self.case and self.case.counterfactual
        return {self.prompt: self.ids} | ({other.text: other.ids} if other else {})

    @property
    def links(self) -> list[Hashable]:
        """The keys by which another example is known to be a copy, a mirror image or a twin of this one."""
        twins = [("pair_id", self.pair_id)] if self.pair_id else []
        return [*map(plain, self.prompts), *self.prompts.values(), *twins]


@dataclass(frozen=True, eq=False)
class PreparedFit:
    """A fit with its examples tokenised and split."""

    request: Fit
    layers: list[int]
    examples: list[Example]
    seed: int
    model: str
    shared_inputs: object
    """What else the fit's rows depend on, such as how the model is run."""
    unused_columns: tuple[str, ...]

    def part(self, name: str) -> list[Example]:
        """Return the examples of one side of the split: `training` or `held_out`."""
        return [example for example in self.examples if example.part == name]

    @property
    def labels(self) -> list[str]:
        """The labels that the fit tells apart, in sorted order. DAS has none."""
        return [] if self.request.method == "das" else sorted({example.label for example in self.examples})

    @cached_property
    def outline(self) -> FitOutline:
        request = self.request
        settings = request.model_dump(mode="json", exclude={"examples", "columns", "layer"})
        examples = [
            (
                each.id,
                each.prompt,
                each.ids,
                each.label,
                each.group,
                each.part,
                each.case and each.case.whole_key,
            )
            for each in self.examples
        ]
        inputs = (
            request.label,
            request.version,
            settings,
            self.layers,
            examples,
            self.seed,
            self.shared_inputs,
        )
        return FitOutline(
            id=stable_hash(inputs)[:12],
            name=request.label,
            method=request.method,
            rank=request.rank if request.method == "das" else len(self.labels) - 1,
            layers=tuple(self.layers),
            prompts=tuple(sorted({prompt for each in self.examples for prompt in each.prompts})),
            model=self.model,
        )


def model_hash(prepared: PreparedStudy) -> str:
    """Return the hash by which a fit remembers its model."""
    return stable_hash(prepared.source.identity)[:12]


def prepare_fit(prepared: PreparedStudy, request: Fit) -> PreparedFit:
    """Read and check a fit's examples, and hold out some of them."""
    source, study = prepared.source, prepared.study
    for layer in (layers := request.layers(source.n_layers)):
        source.check_layer(layer)
    if request.method == "das":
        check_differentiable(source)
        if request.rank >= source.d_model:
            raise TwinLensError(
                f"rank is {request.rank}, and the model's width is {source.d_model}. A subspace has fewer "
                "dimensions than that, so lower it."
            )
    examples, unused = _read_examples(prepared, request)
    for example in examples:
        for prompt, ids in example.prompts.items():
            prepared.encode_for_features(prompt, example.where)
            if prompt == example.prompt:
                check_positions(request.positions, ids, prompt, example.where)
    examples = _split(request, examples, study.seed)
    shared_inputs = prepared.model_key, study.model.mask_sinks
    fit = PreparedFit(request, layers, examples, study.seed, model_hash(prepared), shared_inputs, unused)
    if fit.outline.rank >= source.d_model:
        raise TwinLensError(
            f"There are {len(fit.labels)} labels, more than the model has dimensions. Use fewer."
        )
    return fit


def _read_examples(prepared: PreparedStudy, request: Fit) -> tuple[list[Example], tuple[str, ...]]:
    """Read a fit's table as labelled texts or as pairs, by its columns. Return the unused columns' headings too."""
    settings = prepared.table_settings(request.columns, "under [[fit]]")
    with prepared.opened(request.examples) as path:

        def has(field: str) -> bool:
            try:
                return bool(read_table(path, [settings.column(field)]))
            except MissingColumnError:
                return False

        is_labelled = has("label") and (has("text") or not has("counterfactual"))
        if is_labelled and request.method == "das" and not has("counterfactual"):
            raise TwinLensError(
                f"{path.name} has texts with labels, and DAS learns from interchanges. Give pairs, as prompt, "
                'counterfactual, target and foil, or use method = "mean" or "logistic".'
            )
        if request.method != "das" and (is_labelled or not has("counterfactual")):
            rows = read_fields(path, LABELLED_FIELDS, settings)
            texts = [
                Example(
                    str(number),
                    text := row.required_words("text"),
                    prepared.encode(text, row.where),
                    row.required_label("label"),
                    row.where,
                    row.label("pair_id"),
                )
                for number, row in enumerate(rows)
            ]
            group_duplicates(texts, lambda text: text.ids)  # for its warning
            return _one_label_each(texts), tuple(rows[0].unused)
    cases = read_cases(prepared, request, PAIR_FIELDS)
    pairs = [
        Example(case.task, case.prompt, case.ids, case.target.text, task.where, case=case)
        for task, case in cases.items()
    ]
    if request.method == "das" and not next(iter(cases.values())).foil:
        raise TwinLensError(
            f"{pairs[0].where} has no foil, and DAS learns to move the answer to it. Give each pair its "
            "counterfactual's answer as foil."
        )
    return pairs if request.method == "das" else _as_labelled_texts(pairs), next(iter(cases)).unused


def _as_labelled_texts(pairs: Sequence[Example]) -> list[Example]:
    """Make two labelled texts of each pair.

    If the pairs have just two answers, each text's label is its answer, so pairs may stand either way round. Otherwise
    the labels are `prompt` and `counterfactual`.
    """
    cases = [pair.case for pair in pairs if pair.case]
    answers = {answer.text for case in cases for answer in (case.target, case.foil) if answer}
    texts = []
    for pair, case in zip(pairs, cases, strict=True):
        assert case.counterfactual is not None
        by_answer = case.foil and len(answers) == 2 and (case.target.text, case.foil.text)
        label, other_label = by_answer or ("prompt", "counterfactual")
        text = replace(pair, label=label, pair_id=pair.id, case=None)
        other_prompt, other_ids = case.counterfactual.text, case.other_ids
        texts += [
            text,
            replace(text, id=f"{pair.id}′", prompt=other_prompt, ids=other_ids, label=other_label),
        ]
    return _one_label_each(texts)


def _one_label_each(texts: Sequence[Example]) -> list[Example]:
    """Return the texts as they are, once it is clear that there are several labels and that no text has two."""
    first: dict[Ids, Example] = {}
    for text in texts:
        if (other := first.setdefault(text.ids, text)).label != text.label:
            raise TwinLensError(
                f"{text.where}: {shown(text.prompt)} has the label {text.label!r}, and in {other.where} it has "
                f"{other.label!r}. Give each text one label. Pairs with more than two answers must all stand the "
                "same way round."
            )
    if len({text.label for text in texts}) < 2:
        raise TwinLensError(f"Every text has the label {texts[0].label!r}. A fit needs two labels or more.")
    return list(texts)


def _split(request: Fit, examples: Sequence[Example], seed: int) -> list[Example]:
    """Give each example its group and its side of the split. A text that stands twice is kept once."""
    usable = [each for each in examples if not (each.case and why_left_out(each.case, request.positions))]
    if not usable:
        raise TwinLensError(
            "No pair can be interchanged: the two prompts of each are the same or do not line up. Reword them, or "
            'use positions = "last".'
        )
    groups = linked_groups([each.links for each in usable])
    strata = ["" if each.case else each.label for each in usable]
    held_out = held_out_groups(groups, strata, request.held_out, seed)
    if len(set(groups)) < 2:
        raise TwinLensError(
            "Nothing can be held out: all examples are linked, since they share prompts, near-copies of them or a "
            "pair_id. Give examples that have no prompt in common."
        )
    placed: dict[Hashable, Example] = {}
    for each, group in zip(usable, groups, strict=True):
        part = "held_out" if group in held_out else "training"
        placed.setdefault(each.id if each.case else each.ids, replace(each, group=group, part=part))
    for part in ("training", "held_out") if request.method != "das" else ():
        if lacking := sorted(set(strata) - {each.label for each in placed.values() if each.part == part}):
            raise TwinLensError(
                f"Too few texts have the label{'s' if len(lacking) > 1 else ''} {listed(lacking)} to be both fitted "
                "and held out. Give each label two texts or more that are no near-copies and share no pair_id."
            )
    usable_ids = {each.id for each in usable}
    return [*placed.values(), *(each for each in examples if each.id not in usable_ids)]
