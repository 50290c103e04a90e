"""Spellings, the number parser and the decoy parser."""

import ast
import csv
import json
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from compute.lens.items.decoy import derive_decoy
from compute.lens.items.files import read_items
from compute.lens.items.numbers import flags, number_value, numbers_in
from compute.lens.items.spellings import normalised, spellings


@pytest.mark.parametrize(
    ("concept", "expected"),
    [
        ("0", {"0": "digits", "zero": "english", "零": "chinese"}),
        ("10", {"10": "digits", "ten": "english", "十": "chinese"}),
        ("12", {"12": "digits", "twelve": "english", "十二": "chinese"}),
        ("40", {"40": "digits", "forty": "english", "四十": "chinese"}),
        ("21", {"21": "digits", "twenty-one": "english", "twentyone": "english", "二十一": "chinese"}),
        ("100", {"100": "digits"}),
        ("007", {"007": "digits"}),
        ("twelve", {"twelve": "literal"}),
        (" Brazil", {"brazil": "literal"}),
    ],
)
def test_spellings(concept, expected):
    assert dict(spellings(concept)) == expected


def test_spellings_accept_the_tokens_of_a_published_capture(published):
    path = published / "order-ops/evidence/v2_box/hosted_n1000/paper_parens-add-mult_space.json"
    keys = json.loads(path.read_text(encoding="utf-8"))["rank_exact"]["keys"]
    for role in ("intermediate", "target", "operation", "decoy"):
        ours = {spelling.text for spelling in spellings(keys[role]["key"])}
        assert ours == set(keys[role]["synonyms"])
        assert {normalised(token["str"]) for token in keys[role]["ids"]} <= ours


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3.0 3. 3.67", "3 3 3.67"),
        ("-2 −4 - 6", "-2 -4 6"),
        ("5-3", "5 3"),
        (".55 1.2.3", "1.2"),
        ("1,000", "1 0"),
        ("Twenty-One twenty one two three", "21 21 2 3"),
        ("sixty seventeen, ten four", "60 17 10 4"),
        ("someone often, hundred 十二", ""),
    ],
)
def test_numbers_in(text, expected):
    assert numbers_in(text) == list(map(Decimal, expected.split()))


def test_published_continuations_get_their_flags(published):
    lines = (published / "order-ops/continuations.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 20
    for row in map(json.loads, lines):
        found = flags(row["text"], row["target"], row["intermediate"])
        assert found == (row["first_number"], row["correct"], row["leaks"]), row["text"]


def test_a_number_past_the_range_of_floats_is_null():
    assert flags("9" * 5000, "9", "3") == (None, False, False)


def test_written_numbers_are_read_back_and_flagged_by_their_order():
    generator = random.Random(0)

    def written(number):
        words = [each.text for each in spellings(str(number)) if each.kind == "english"][:1]
        return generator.choice([str(number), f"{number}.0", *words, *map(str.upper, words)])

    for _ in range(500):
        pool = generator.sample(range(-20, 130), 3)
        values = generator.choices(pool, k=generator.randrange(5))
        text = "".join(
            written(value) + generator.choice([", ", " = ", "\n", " is ", ". "]) for value in values
        )
        assert numbers_in(text) == values
        target, hidden, _ = pool
        first_of_the_two = next((value for value in values if value in (target, hidden)), None)
        found = flags(text, written(target), str(hidden))
        assert (found.correct, found.leaks) == (values[:1] == [target], first_of_the_two == hidden)
        assert number_value(written(target)) == target


@pytest.mark.parametrize(
    ("prompt", "intermediate", "target", "decoy"),
    [
        ("(2 + 5) * 4 = ", "7", "28", "20"),
        ("Sum: 3 x (4+5)=", "9", "27", "12"),
        ("1 + 1 = 2. 2 + 8 ÷ 2 = ", "4", "6", "10"),
        ("(2 + 5) * 4 = ", "20", "28", None),  # the first step is not the intermediate
        ("(3 + 7) / 2 = ", "10", "5", None),  # inexact
        ("(3 + 7) % 0 = ", "10", "5", None),
        ("9 + 1 - 4 = ", "10", "6", None),  # negative
        ("1 * 3 + 2 = ", "3", "five", None),  # the target
        ("2 + 2 * 2 = ", "4", "6", None),  # the intermediate
        ("1 + 2 + 3 + 4 = ", "3", "10", None),
    ],
)
def test_decoy(prompt, intermediate, target, decoy):
    assert derive_decoy(prompt, intermediate, target) == decoy


def test_decoy_follows_pythons_own_precedence():
    def value(a, operator, b):
        try:
            result = eval(f"a {operator} b", {"a": Fraction(a), "b": Fraction(b)})
        except ZeroDivisionError:
            return None
        return int(result) if result.denominator == 1 else None

    generator = random.Random(0)
    derived = 0
    for _ in range(2000):
        (a, b, c), (p, q) = generator.choices(range(13), k=3), generator.choices("+-*/%", k=2)
        text = generator.choice(["({} {} {}) {} {}", "{} {} ({} {} {})", "{}{}{}{}{}"]).format(a, p, b, q, c)
        steps = [value(a, p, b), value(b, q, c)]
        first, other = steps if isinstance(ast.parse(text, mode="eval").body.left, ast.BinOp) else steps[::-1]
        valid = None not in steps and other >= 0 and other != first
        assert derive_decoy(f"{text} = ", str(first), "999") == (str(other) if valid else None), text
        derived += valid
    assert derived > 500


def test_published_decoys(published):
    paper = read_items(published / "lens-evals/lens-eval-order-ops.json")
    new = read_items(published / "order-ops/items_new50.json")
    with (published / "order-ops/per_item_ranks.csv").open(encoding="utf-8") as file:
        stored = {row["name"]: row["decoy"] or None for row in csv.DictReader(file)}
    assert {item.name: item.decoy for item in paper + new} == stored
    assert [item.decoy_source for item in paper + new if item.decoy] == ["derived"] * 17 + ["item"] * 50
    assert (
        sum(derive_decoy(item.prompt, item.intermediates[0], item.target) != item.decoy for item in new) == 9
    )
