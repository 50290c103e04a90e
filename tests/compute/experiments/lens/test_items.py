"""Lens items: reading, variants and the generator."""

import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from compute.builtin import DATA
from compute.lens.items.arithmetic import _TEMPLATES, _sums, generate_items
from compute.lens.items.files import Item, read_items
from compute.lens.items.variants import variants
from store.errors import TwinLensError

SUM = {"name": "s", "prompt": "(2 + 5) * 4 = ", "target": "28", "intermediates": ["7", "multiplication"]}


@pytest.fixture
def items_of(tmp_path):
    def read(*records, file="mine.json"):
        (tmp_path / file).write_text(json.dumps({"items": records}))
        return read_items(tmp_path / file)

    return read


def reads(item, bos=()):
    """Variant -> (tokens, position), under a GPT-like tokenizer whose ids are the tokens themselves."""

    def encode(text):
        return (*bos, *re.findall(r" ?[A-Za-z]+|\n\n$|.", text, re.DOTALL))

    return {each.name: (list(each.ids), each.position) for each in variants(item, encode, "".join)}


def test_json_and_table_give_the_same_arithmetic_item(items_of, tmp_path):
    [item] = items_of(SUM)
    where = "mine.json, record 1"
    assert item == Item(
        "mine", "s", SUM["prompt"], ("7",), "28", "multiplication", "20", "derived", True, "last_token", where
    )
    (tmp_path / "t.csv").write_text(
        "Name,Prompt,Target,Intermediate,Operation\ns,(2 + 5) * 4 = ,28,7,Multiplication"
    )
    assert read_items(tmp_path / "t.csv", name="mine") == [replace(item, where="t.csv, row 2")]


@pytest.mark.parametrize(
    ("file", "count", "arithmetic", "rule"),
    [
        ("order-ops", 55, True, "last_token"),
        ("multihop", 93, False, "before_target"),
        ("typo", 96, False, "last_token"),
    ],
)
def test_published_sets(published, file, count, arithmetic, rule):
    items = read_items(published / f"lens-evals/lens-eval-{file}.json")
    assert Counter((item.arithmetic, item.position_rule) for item in items) == {(arithmetic, rule): count}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "s", "prompt": "(3 + 4) * 4 = "}, "name 's' is also that of"),
        ({"intermediates": []}, "has no intermediate"),
        ({"target": "many"}, "needs a target that is a number"),
        ({"operation": "addition"}, "has one intermediate"),
        ({"decoy": "7"}, "is an intermediate"),
        ({"position_rule": "middle"}, "Choose from last_token"),
        ({"position_rule": "last newline"}, "needs a line break"),
        ({"intermediates": ["a"], "target": "", "position_rule": "before_target"}, "needs a target"),
    ],
)
def test_bad_items(items_of, change, message):
    with pytest.raises(TwinLensError, match=f"record 2.*{message}"):
        items_of(SUM, SUM | {"name": "other"} | change)


@pytest.mark.parametrize("prompt", ["1+2*3=", "1+2*3= "])
def test_arithmetic_is_read_with_and_without_its_space(items_of, prompt):
    [item] = items_of(SUM | {"prompt": prompt})
    assert reads(item) == {"space": (list("1+2*3= "), 6), "nospace": (list("1+2*3="), 5)}


@pytest.mark.parametrize(
    ("prompt", "target", "tokens"),
    [
        ("It is ", "Rome", ["It", " is"]),  # the space belongs to the target
        ("It is", " Rome", ["It", " is"]),
        ("It is ", "12", ["It", " is", " "]),
        ("It is\n\n", "Rome", ["It", " is", "\n", "\n"]),  # alone, the prompt ends in one token
        ("It is ", None, ["It", " is", " "]),
    ],
)
def test_the_token_before_the_target_is_read(items_of, prompt, target, tokens):
    [item] = items_of({"prompt": prompt, "target": target, "intermediates": ["x"]})
    assert reads(item) == {"as_given": (tokens, len(tokens) - 1)}
    assert reads(item, bos=["<s>"]) == {"as_given": (["<s>", *tokens], len(tokens))}


def test_poetry_is_read_at_its_last_line_break(items_of):
    [item] = items_of({"prompt": "a\nb\nc d ", "intermediates": ["x"]}, file="lens-eval-poetry.json")
    assert reads(item) == {"as_given": (["a", "\n", "b", "\n", "c", " d", " "], 3)}


@pytest.mark.parametrize("bos", [(), ("<s>",)])
def test_prompt_that_merges_wholly_into_its_target_is_refused(items_of, bos):
    [item] = items_of({"prompt": "Ro", "target": "me", "intermediates": ["x"]})
    with pytest.raises(TwinLensError, match="no token to read"):
        reads(item, bos)


@pytest.mark.real_model
def test_example_items_suit_the_example_model(smollm):
    source = smollm.source
    items = read_items(DATA / "example/typo.json") + read_items(DATA / "example/two_hop.json")
    assert len(items) == 60
    for item in items:
        [variant] = variants(item, source.encode_target, source.decode)
        assert source.decode(variant.ids) == item.prompt.rstrip(), item.where
        assert len(source.encode_target(f" {item.intermediates[0]}")) == 1, item.where


@pytest.mark.parametrize("seed", range(3))
def test_generated_items_obey_their_rules(seed):
    generated = generate_items(lambda number: int(number) <= 20, seed)
    assert generated.shortfall is None
    assert len({item.prompt for item in generated.items}) == 50
    assert Counter(len(item.intermediates[0]) for item in generated.items) == {1: 25, 2: 25}
    assert max(Counter(re.sub(r"\d+", "n", item.prompt) for item in generated.items).values()) <= 6
    for item in generated.items:
        expression, hidden = item.prompt.removesuffix(" = "), item.intermediates[0]
        first_step = re.search(r"\(.*\)", expression) or re.search(r"\d+ \* \d+", expression)
        first_step = (first_step or re.match(r"\d+ . \d+", expression)).group()
        assert (eval(first_step), eval(expression)) == (int(hidden), int(item.target))
        last_step = re.search(r"[-+*/]", expression.replace(first_step, "", 1)).group()
        assert (
            item.operation
            == {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}[last_step]
        )
        values = {int(hidden), int(item.target), int(item.decoy)}
        assert len(values) == 3 and min(values) > 0 and int(hidden) <= 20 and int(item.target) < 200
        assert hidden not in re.findall(r"\d+", expression) + list(expression + item.target)


def test_generator_agrees_with_the_published_items(published):
    ours = {tuple(map(str, each)) for template in _TEMPLATES for each in _sums(template)}
    for item in read_items(published / "order-ops/items_new50.json"):
        assert (item.prompt, item.intermediates[0], item.target, item.decoy, item.operation) in ours


def test_generated_items_are_seeded_and_can_avoid_others():
    generated = generate_items(bool)
    assert generated == generate_items(bool) != generate_items(bool, seed=1)
    prompts = {item.prompt for item in generated.items}
    assert not prompts & {item.prompt for item in generate_items(bool, exclude=prompts).items}


def test_too_few_one_token_spellings_are_reported():
    generated = generate_items(lambda number: False)
    assert len(generated.items) == 25
    assert "25 items, not 50" in generated.shortfall
