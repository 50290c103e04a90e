"""What belongs together stays on one side of the split, and a repeat is counted once."""

import json
import random
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from compute.claims.choosing import halves
from compute.inputs.columns import TableSettings
from compute.inputs.prompts import held_out, read_prompts
from compute.inputs.tasks import read_tasks
from compute.lens.items.files import read_items
from compute.study.cases import Case, Target
from store.errors import TwinLensError
from tests.stores import analysed
from tests.studies import write_csv


@pytest.fixture
def prompts_of(tmp_path):
    def read(rows, settings=None):
        write_csv(tmp_path / "p.csv", ["text", "concept", "pair_id"], rows)
        return read_prompts(tmp_path / "p.csv", settings)

    return read


def twins(n, frames=("The town of {} lies in {}.",), seed=0):
    """Each town is in one true and one false statement, beside a land that is drawn at random."""
    draw = random.Random(seed)
    return [
        (frame.format(f"town{i}", f"land{land}"), label, i)
        for i in range(n)
        for label, land in zip(("true", "false"), draw.sample(range(10), 2), strict=True)
        for frame in frames
    ]


def numbered(seed):
    """Three concepts that each number their own pairs from 1, with words drawn from one vocabulary."""
    draw, words = random.Random(seed), [f"w{i}" for i in range(60)]
    return [
        (f"The {' '.join(draw.sample(words, 6))}", concept, pair)
        for concept in "abc"
        for pair in range(1, 13)
        for _ in range(2)
    ]


def split_by_concept(rows, seed):
    """FeatureLens's procedure, written out again."""
    generator, chosen = random.Random(seed), set()
    for concept in sorted({concept for _, concept, _ in rows}):
        ids = sorted({str(pair) for _, own, pair in rows if own == concept})
        generator.shuffle(ids)
        chosen |= {(concept, pair) for pair in ids[: max(1, round(len(ids) / 4))]}
    return {str(n) for n, (_, concept, pair) in enumerate(rows) if (concept, str(pair)) in chosen}


def straddling(prompts, seed, key):
    test, sides = held_out(prompts, seed), defaultdict(set)
    for prompt in prompts:
        sides[key(prompt)].add(prompt.id in test)
    return [name for name, own in sides.items() if len(own) > 1]


TWO_FRAMES = ("The town of {} lies in {}.", "{} is a place in {}")
TWIN_FILES = {
    "one wording": twins(40),
    "two wordings": twins(40, TWO_FRAMES),
    "by concept": sorted(twins(40, TWO_FRAMES), key=lambda row: row[1]),
    "translations": [(f"{name}{i}", name, f"s{i}") for name in ("de", "en", "fr") for i in range(40)],
    "three false": [(f"Item x{i} is of kind k{i + j}", f"{j == 0}", i) for i in range(40) for j in range(4)],
    "only a subject in common": [
        (f"subject{i} " + " ".join(f"{label}{i}w{wording}n{n}" for n in range(6)), label, i)
        for i in range(40)
        for label in "tf"
        for wording in range(2)
    ],
    "chinese": [
        (f"{chr(0x4E00 + i)}{chr(0x4F00 + i)}{verb}在{place}", label, i)
        for i in range(40)
        for label, place in (("t", "东"), ("f", "西"))
        for verb in ("就", "位")
    ],
}


@pytest.mark.parametrize("name", TWIN_FILES)
def test_twins_are_never_split(prompts_of, name):
    prompts = prompts_of(TWIN_FILES[name], settings := TableSettings())
    assert "joining twins across concepts" in settings.notes[0]
    for seed in range(5):
        assert not straddling(prompts, seed, lambda prompt: prompt.pair_id)
        assert 4 * len(held_out(prompts, seed)) == len(prompts)


@pytest.mark.parametrize("frames", [TWO_FRAMES[:1], TWO_FRAMES])
def test_words_that_say_nothing_of_the_label_give_a_chance_auroc(prompts_of, tmp_path, frames):
    prompts = prompts_of(twins(400, frames))
    test = held_out(prompts, 42)
    rows = [
        {"prompt_id": p.id, "concept": p.concept, "prompt": p.text, "split": ["train", "test"][p.id in test]}
        for p in prompts
    ]
    aurocs = analysed(tmp_path, {"prompts": {"prompts": rows}}).query(
        "SELECT test_auroc FROM baseline_scores"
    )
    assert aurocs["test_auroc"].to_list() == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_ids_that_only_number_paraphrases_leave_each_concept_its_own_split(prompts_of, seed):
    templated = [
        (f"A {c} text, number {n}, wording {w}", c, n) for c in "xyz" for n in range(8) for w in "ab"
    ]
    prefixed = [(text, concept, f"p{n:02}") for text, concept, n in templated]
    for rows in (numbered(seed), templated, prefixed):
        prompts = prompts_of(rows, settings := TableSettings())
        assert "joining paraphrases within a concept" in settings.notes[0]
        assert held_out(prompts, seed) == split_by_concept(rows, seed)


@pytest.mark.parametrize("seed", range(30))
def test_any_overlap_of_twins_leaves_each_concept_both_sides(prompts_of, seed):
    draw = random.Random(seed)
    rows = [(f"{c}{i}", c, i) for c in "abcd" for i in draw.sample(range(24), draw.randint(6, 20))]
    prompts = prompts_of(rows)
    test = held_out(prompts, seed)
    assert not straddling(prompts, seed, lambda prompt: prompt.pair_id)
    sides = Counter((prompt.concept, prompt.id in test) for prompt in prompts)
    assert all(sides[c, True] >= 1 and sides[c, False] >= 3 for c in "abcd")


@pytest.mark.parametrize(
    "copy",
    [lambda t: unicodedata.normalize("NFD", t), "{} ".format, str.upper, lambda t: t.replace(" ", "\xa0")],
)
def test_near_copies_are_kept_as_written_on_one_side(prompts_of, copy):
    texts = [(f"café {concept} {n}", concept) for concept in "ab" for n in range(8)]
    rows = [(text, c, "") for text, c in texts] + [(copy(text), c, "") for text, c in texts]
    prompts = prompts_of(rows)
    assert [prompt.text for prompt in prompts] == [text for text, *_ in rows]
    for seed in range(5):
        assert not straddling(prompts, seed, lambda prompt: int(prompt.id) % 16)
        assert len(held_out(prompts, seed)) == 8


def test_a_concept_of_near_copies_cannot_be_split(prompts_of):
    rows = [(f"a {n}", "a", "") for n in range(4)] + [("b" + " " * n, "b", "") for n in range(5)]
    with pytest.raises(TwinLensError, match="row 6: concept 'b' cannot be split"):
        held_out(prompts_of(rows), 0)


@pytest.mark.parametrize("pair", [lambda n, copy: "", lambda n, copy: n, lambda n, copy: f"{n}{'+' * copy}"])
def test_repeated_prompts_give_what_the_clean_file_gives(prompts_of, pair, caplog):
    def read(copies):
        rows = [(f"{c} {n}", c, pair(f"{c}{n}", k)) for c in "ab" for n in range(8) for k in range(copies)]
        prompts = prompts_of(rows)
        return [replace(prompt, where="", group=0) for prompt in prompts], held_out(prompts, 1)

    assert read(4) == read(1)
    assert "row 3 repeats p.csv, row 2" in caplog.text and "48 of 64 rows are left out" in caplog.text


def test_a_repeat_ties_the_two_pairs_that_it_stands_in(prompts_of):
    prompts = prompts_of([*numbered(0), (numbered(0)[0][0], "a", 2)])
    assert len(prompts) == 72
    for seed in range(20):
        assert not straddling(prompts, seed, lambda p: max(1, int(p.id) // 2))


@pytest.mark.parametrize("task_id", [lambda n, k: "", lambda n, k: n, lambda n, k: f"{n}{'+' * k}"])
def test_repeated_tasks_give_what_the_clean_file_gives(tmp_path, task_id):
    def read(copies):
        rows = [(task_id(n, k), f"p{n}", " t", "c") for n in range(3) for k in range(copies)]
        write_csv(tmp_path / "t.csv", ["id", "prompt", "target", "concept"], rows)
        return [replace(task, where="") for task in read_tasks(tmp_path / "t.csv")]

    assert read(4) == read(1)


def test_a_task_repeated_for_each_alternative_keeps_them_all(tmp_path):
    rows = [("p", " t", "c", " x"), ("p", " t", "c", " y"), ("p", " t", "d", ""), ("p", " u", "c", "")]
    write_csv(tmp_path / "t.csv", ["prompt", "target", "concept", "alternative"], rows)
    assert [task.alternatives for task in read_tasks(tmp_path / "t.csv")] == [(" x", " y"), (), ()]


def test_items_that_are_read_alike_count_once(tmp_path):
    word = {"prompt": "It is ", "target": "Rome", "intermediates": ["Italy", "pizza"]}
    sum_ = {"prompt": "1 + 2 * 3 = ", "target": "7", "intermediates": ["6", "addition"]}
    items = [
        word,
        word | {"name": "again", "intermediates": ["pizza", "italy"]},
        word | {"prompt": "It is", "target": " Rome"},
        word | {"intermediates": ["Lazio"]},
        sum_,
        sum_ | {"prompt": "1 + 2 * 3 ="},
    ]
    (tmp_path / "i.json").write_text(json.dumps(items))
    assert [item.name for item in read_items(tmp_path / "i.json")] == ["0", "3", "4"]


def test_winners_are_not_tested_on_near_copies_of_the_tasks_that_chose_them():
    cases = [
        Case(f"{n}{end}", "c", f"text {n}{end}", (len(end), n), Target(" t", (9,)))
        for n in range(4)
        for end in ("", " ")
    ]
    for seed in range(10):
        choosing, _ = halves(cases, "c", seed)
        assert list(Counter(case.task.strip() for case in choosing).values()) == [2, 2]
