"""Prompts, tasks and corpora."""

import json
from collections import Counter

import pytest

from compute.builtin import DATA
from compute.inputs.corpus import Document, read_corpus
from compute.inputs.prompts import held_out, read_prompts
from compute.inputs.tasks import Task, read_tasks
from store.errors import TwinLensError


@pytest.fixture
def file(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def concept(name, *pair_ids):
    return [f"{name} text {number},{name},{pair_id}" for number, pair_id in enumerate(pair_ids)]


def test_seed_42_gives_the_published_split(published):
    prompts = read_prompts(published / "featurelens/data/prompts.jsonl")
    split = json.loads((published / "featurelens/artifacts/split.json").read_text())
    assert held_out(prompts, 42) == set(map(str, split["test_indices"]))
    assert len(read_tasks(published / "featurelens/data/causal_tasks.jsonl")) == 28


def test_pairs_belong_to_a_concept_and_a_prompt_without_one_stands_alone(file):
    lines = [*concept("a", 1, 2, 1, 2, 3, 3), *concept("b", 1, "", "", "#7")]
    prompts = read_prompts(file("p.csv", "Text,Concept,Pair ID", *lines))
    assert [prompt.id for prompt in prompts] == list("0123456789")
    assert [prompt.wording for prompt in prompts] == [0, 0, 1, 1, 0, 1, 0, 0, 0, 0]
    assert len({(prompt.concept, prompt.pair_id) for prompt in prompts}) == 7
    for seed in range(20):
        test = held_out(prompts, seed)
        sides = {(prompt.concept, prompt.pair_id, prompt.id in test) for prompt in prompts}
        assert len(sides) == 7
        assert sorted(name for name, _, is_test in sides if is_test) == ["a", "b"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "only the concept 'a'"),
        (concept("b", 1, 2, 3), "row 6: concept 'b' is too small"),
        (concept("b", 1, 1, 1, 1), "leave 0 prompt"),
        (concept("b", 1, 1, 1, 2, 3), "leave 2 prompt"),
        (["a text 0,b,9"], r"row 6: the text 'a text 0' has the concept 'b', .* of 'a' \(p.csv, row 2\)"),
        (["a text 0,b,9", "a text 1,b,9"], "1 more row.*row 7"),
        (["x,1,", "y,1.0,"], "'1.0' differs only in its .0 from '1'"),
        (["a text 0,b,1"], "also in another pair"),
        (["new,A,1"], "only in letter case"),
        ([" ,a,1"], "row 6: text is empty"),
        (["new,,1"], "row 6: concept is empty"),
    ],
)
def test_bad_prompts(file, lines, message):
    with pytest.raises(TwinLensError, match=message):
        read_prompts(file("p.csv", "text,concept,pair_id", *concept("a", 1, 2, 3, 4), *lines))


def test_tasks_keep_spaces_and_gather_alternatives(file):
    header = "id,prompt,target,concept,alternative_2,Alternative 1"
    assert read_tasks(file("t.csv", header, "007,is , a, c , z, y", ",b, ,c,,")) == [
        Task("007", "is ", " a", "c", (" y", " z"), "t.csv, row 2"),
        Task("1", "b", " ", "c", (), "t.csv, row 3"),
    ]
    record = {"prompt": "a", "target": "b", "concept": "c", "alternatives": [" y", 2]}
    assert read_tasks(file("t.json", json.dumps([record])))[0].alternatives == (" y", "2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": ""}, "record 2: target is empty"),
        ({"id": 0, "prompt": "other"}, "id '0' is also that of t.json, record 1"),
        ({"alternatives": list("vwxyz")}, "5 alternatives"),
        ({"alternatives": ["b"]}, "'b' stands twice"),
        ({"alternatives": "x; y"}, "one text or several"),
    ],
)
def test_bad_tasks(file, change, message):
    record = {"prompt": "a", "target": "b", "concept": "c"}
    with pytest.raises(TwinLensError, match=message):
        read_tasks(file("t.json", json.dumps([record, record | change])))


def test_corpus_from_lines_or_a_table(file):
    assert read_corpus(file("c.txt", "\ufeff a, b", " ", "c\u2028d")) == [
        Document(" a, b", "c.txt, line 1"),
        Document("c\u2028d", "c.txt, line 3"),
    ]
    assert [each.text for each in read_corpus(file("c.csv", "id;text", "1;a, b", "2;"))] == ["a, b"]
    assert [each.text for each in read_corpus(file("c.tsv", "text", "a, b; c"))] == ["a, b; c"]
    with pytest.raises(TwinLensError, match="has no text"):
        read_corpus(file("c.txt", "", " "))


@pytest.mark.parametrize(
    ("folder", "tasks_folder", "n_concepts", "n_with_tasks", "n_pairs", "n_tasks"),
    [
        ("example", "example", 7, 3, 16, 12),
        ("example", "qwen3-1.7b", 7, 7, 16, 12),
        ("starter/concepts", "starter/concepts", 3, 3, 6, 2),
    ],
)
def test_shipped_files_are_balanced(folder, tasks_folder, n_concepts, n_with_tasks, n_pairs, n_tasks):
    prompts, tasks = (
        read_prompts(DATA / folder / "prompts.csv"),
        read_tasks(DATA / tasks_folder / "tasks.csv"),
    )
    concepts = {prompt.concept for prompt in prompts}
    assert len(concepts) == n_concepts
    assert Counter((p.concept, p.wording) for p in prompts) == {
        (c, w): n_pairs for c in concepts for w in (0, 1)
    }
    counts = Counter(task.concept for task in tasks)
    assert counts.keys() <= concepts and list(counts.values()) == [n_tasks] * n_with_tasks


@pytest.mark.real_model
def test_example_targets_are_tokenised_as_in_running_text(smollm):
    encode = smollm.source.encode_target
    for task in read_tasks(DATA / "qwen3-1.7b/tasks.csv"):
        for target in (task.target, *task.alternatives):
            assert encode(task.prompt + target) == encode(task.prompt) + encode(target), task.where
