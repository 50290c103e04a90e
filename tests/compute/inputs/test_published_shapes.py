"""Task files in the shapes that public data sets have: token ids, templates with a subject, and nested answers."""

import json
import tomllib

import pytest

from compute.experiments.swaps.items import read_swap_items
from compute.inputs.columns import PAIR_FIELDS, TEST_FIELDS, TableSettings
from compute.inputs.prompts import read_prompts
from compute.inputs.tasks import read_tasks, read_user_tasks
from compute.lens.items.files import read_items
from store.errors import TwinLensError

FACT = {
    "prompt": "The capital of {} is",
    "relation_id": "P36",
    "target_new": {"str": "Rome", "id": "Q220"},
    "target_true": {"str": "Paris", "id": "Q90"},
    "subject": "France",
}
FILLED = [("The capital of France is", "", " Paris", " Rome")]


@pytest.fixture
def saved(tmp_path):
    """A CSV's text, or a value for JSON -> its file."""

    def save(content):
        is_text = isinstance(content, str)
        (path := tmp_path / ("t.csv" if is_text else "t.json")).write_text(
            content if is_text else json.dumps(content)
        )
        return path

    return save


def read(path, fields=TEST_FIELDS, chat=False, **columns):
    tasks = read_user_tasks(path, TableSettings(columns, "under [[test]]", chat=chat), fields)
    return [(task.prompt, task.counterfactual, task.target, task.foil) for task in tasks]


def suggested(path, fields=TEST_FIELDS):
    with pytest.raises(TwinLensError) as caught:
        read(path, fields)
    return tomllib.loads(str(caught.value).rpartition("under [[test]]: ")[2])["columns"]


@pytest.mark.parametrize(
    "text",
    [
        "clean,corrupted,correct_idx,incorrect_idx\na b,a c,5335,1757",
        ",clean,corrupted,corrupted_hard,correct_idx,incorrect_idx\n0,a b,a c,a d,5335.0,1757.0",
        "clean;corrupted;clean_answer_idx;corrupted_answer_idx\na b;a c;5335;1757",
    ],
)
@pytest.mark.parametrize("fields", [TEST_FIELDS, PAIR_FIELDS])
def test_the_suggested_line_reads_token_ids_as_ids(saved, text, fields):
    path = saved(text)
    assert read(path, fields, **suggested(path, fields)) == [("a b", "a c", 5335, 1757)]


def test_whole_numbers_are_not_suggested_as_text(saved):
    assert suggested(saved("question,answer\n2 + 2 =,4")) == {"prompt": "question", "target": "..."}
    assert suggested(saved("question,answer\n2 + 2 =,four")) == {"prompt": "question", "target": "answer"}


def test_an_id_needs_no_mapping_and_gives_way_to_a_text(saved):
    assert read(saved([{"prompt": "a", "target_id": 0, "foil_id": 7}])) == [("a", "", 0, 7)]
    both = saved("prompt,target,target_id,foil,foil_id\na,b,5,c,Q90")
    assert read(both) == [("a", "", "b", "c")]
    assert read(both, target_id="target_id") == [("a", "", 5, "c")]


@pytest.mark.parametrize("nest", [lambda fact: fact, lambda fact: {"case_id": 0, "requested_rewrite": fact}])
@pytest.mark.parametrize(
    "wrap", [lambda record: [record], lambda record: record, lambda record: {"data": [record]}]
)
def test_counterfact_opens_with_the_suggested_line(saved, nest, wrap):
    path = saved(wrap(nest(FACT)))
    assert read(path, **suggested(path)) == FILLED


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("prompt,subject,target,foil\nThe capital of {} is,France,Paris,Rome", {}),
        ("prompt,subject,target,foil\nThe capital of{} is, France, Paris, Rome", {}),
        ("prompt,entity,target,foil\nThe capital of {subject} is,France,Paris,Rome", {"subject": "entity"}),
        (
            [
                {
                    "prompt": FACT["prompt"],
                    "subject": "France",
                    "target": {"true": {"str": "Paris"}, "new": ["Rome"]},
                }
            ],
            {"target": "target.true.str", "foil": "target.new.0"},
        ),
        (
            [{"case_id": 1, "edits": [FACT]}],
            {
                "prompt": "edits.0.prompt",
                "target": "edits.0.target_true.str",
                "foil": "edits.0.target_new.str",
            },
        ),
    ],
)
def test_other_fact_files(saved, content, columns):
    assert read(saved(content), **columns) == FILLED


def test_a_facts_answer_gets_a_space_only_where_a_word_would_begin(saved):
    rows = ["{} is ,A,b", "{} was born in 19,A,61", "{}的首都是,法国,巴黎", "{} is (,A,b", "{} is,A,61"]
    path = saved("\n".join(["prompt,subject,target", *rows]))
    assert [task[2] for task in read(path)] == ["b", "61", "巴黎", "b", " 61"]
    assert read(path, chat=True)[-1][2] == "61"


def test_braces_without_a_subject_and_a_subject_without_braces_stay_as_they_are(saved):
    assert read(saved("prompt,target\nd = {} or,x")) == [("d = {} or", "", "x", None)]
    assert read(saved("prompt,subject,target\nAnswer:,anatomy,B")) == [("Answer:", "", "B", None)]


def test_every_table_of_prompts_fills_its_templates(saved):
    path = saved(
        "prompt,subject,target,concept,alternative_1,intermediate,answer,swap_to,swap_answer\n"
        "{} lies in,Rome,Italy,land,Spain,a,b,c,d"
    )
    [task], [item], [swap] = read_tasks(path), read_items(path), read_swap_items(path, TableSettings())
    assert (task.target, task.alternatives, item.target) == (" Italy", (" Spain",), " Italy")
    assert task.prompt == item.prompt == swap.prompt == "Rome lies in"
    records = [
        {"text": f"{{}} is {label}", "subject": s, "concept": label}
        for s in "abcd"
        for label in (True, False)
    ]
    assert [(p.text, p.concept) for p in read_prompts(saved(records))[:1]] == [("a is True", "true")]


@pytest.mark.parametrize(
    ("content", "columns", "words"),
    [
        ("prompt,correct_idx\na,5335", {"target": "correct_idx"}, 'write target_id = "correct_idx"'),
        ("prompt,a,b\nx,y,5", {"target": "a", "target_id": "b"}, "both target and target_id"),
        ("prompt,target_id\na,Q90", {}, "row 2: target_id is 'Q90'. Give a whole number"),
        ("prompt,target,foil\na,b,c\nd,e,", {}, "row 3 has no foil, and t.csv, row 2 has one"),
        ("prompt,target_id,foil_id\na,1,\nd,1,0", {}, "row 2 has no foil"),
        ([{"prompt": "a", "target": True}], {}, "target is a truth value"),
        ([{"prompt": "a", "target": {"str": "b"}}], {}, "dotted name"),
        ("prompt,subject,target\n{} is,,b", {}, "subject is empty"),
        ("prompt,subject,target\n{} or {},a,b", {}, "2 places for one subject"),
        ("prompt,subject,target\nd = {},python,b\nx = 1,python,c", {}, "rename the column subject"),
    ],
)
def test_what_is_unclear_is_refused(saved, content, columns, words):
    with pytest.raises(TwinLensError, match=words):
        read(saved(content), **columns)
