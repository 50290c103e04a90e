"""Generating order-of-operations items such as `(3 + 4) * 2 = `, like those of the qwen36-arithmetic-readouts study."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from compute.lens.items.decoy import evaluate
from compute.lens.items.files import Item

DEFAULT_SEED = 20260904
"""The seed with which arithmetic items are generated."""
_OPERANDS = range(1, 13)
_PER_TEMPLATE = 6
_PER_LENGTH = 25
_OPERATION = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}


class _Template(NamedTuple):
    """The form of an expression with three operands, with its two operators and whether the
    right one is applied first.
    """

    form: str
    left: str
    right: str
    right_first: bool = False
    regrouped: bool = False
    """If set, the decoy is the whole expression evaluated left to right.

    Otherwise it is the value of the operation that does not come first.
    """


_TEMPLATES = (
    _Template("({} + {}) * {}", "+", "*"),
    _Template("({} - {}) * {}", "-", "*"),
    _Template("({} + {}) / {}", "+", "/"),
    _Template("{} * ({} + {})", "*", "+", right_first=True),
    _Template("{} * {} + {}", "*", "+"),
    _Template("{} * {} - {}", "*", "-"),
    _Template("{} + {} * {}", "+", "*", right_first=True, regrouped=True),
    _Template("{} - {} * {}", "-", "*", right_first=True, regrouped=True),
    _Template("{} + {} - {}", "+", "-"),
    _Template("{} - {} + {}", "-", "+"),
)

_RULES = (
    f"Operands run from 1 to 12; each of {len(_TEMPLATES)} templates gives at most {_PER_TEMPLATE} items.",
    "Intermediate, target and decoy are three different positive whole numbers.",
    "The intermediate is below 100 and is not an operand; the target is below 200.",
    "The digit of a one-digit intermediate is in neither the prompt nor the target.",
    "A two-digit intermediate has a one-token spelling in the model's tokenizer.",
    f"{_PER_LENGTH} intermediates have one digit, and up to {_PER_LENGTH} have two.",
)


class _Expression(NamedTuple):
    prompt: str
    intermediate: int
    target: int
    decoy: int
    operation: str


@dataclass(frozen=True)
class GeneratedItems:
    """A generated set of arithmetic items, with the seed and the rules, in words, by which they were drawn."""

    items: list[Item]
    seed: int
    rules: tuple[str, ...]
    shortfall: str | None
    """A message for the user on why there are fewer than 50 items, or None if there are 50."""


def generate_items(
    has_one_token: Callable[[str], bool],
    seed: int = DEFAULT_SEED,
    name: str = "arithmetic",
    exclude: Collection[str] = (),
) -> GeneratedItems:
    """Draw up to 50 arithmetic items as the set `name`, leaving out the prompts in `exclude`.

    `has_one_token("12")` must say whether the model's tokenizer has a single token for some spelling of 12.
    """
    generator = random.Random(seed)
    used: Counter[_Template] = Counter()
    excluded = {prompt.strip() for prompt in exclude}
    expressions = {each: [s for s in _sums(each) if s.prompt.strip() not in excluded] for each in _TEMPLATES}

    def draw(intermediates: Collection[int]) -> list[_Expression]:
        pools = {
            each: [s for s in expressions[each] if s.intermediate in intermediates] for each in _TEMPLATES
        }
        drawn: list[_Expression] = []
        while len(drawn) < _PER_LENGTH and (
            free := [t for t in pools if pools[t] and used[t] < _PER_TEMPLATE]
        ):
            template = generator.choice(free)
            used[template] += 1
            drawn.append(pools[template].pop(generator.randrange(len(pools[template]))))
        return drawn

    # Two digits first: they are the scarce kind, and every template has room for the others.
    two_digit = draw({number for number in range(10, 100) if has_one_token(str(number))})
    chosen = two_digit + draw(range(1, 10))
    generator.shuffle(chosen)
    shortfall = None
    if len(chosen) < 2 * _PER_LENGTH:
        shortfall = (
            f"The set {name!r} has {len(chosen)} items, not {2 * _PER_LENGTH}: this tokenizer's one-token "
            f"spellings allow {len(two_digit)} with a two-digit intermediate."
        )
    rules = (*_RULES, f"{len(excluded)} given prompts are left out.") if excluded else _RULES
    return GeneratedItems([_item(name, n, each) for n, each in enumerate(chosen, 1)], seed, rules, shortfall)


def _sums(template: _Template) -> Iterator[_Expression]:
    """Yield every way to fill a template with operands that meets the rules, except the rule that needs a tokenizer."""
    for a, b, c in product(_OPERANDS, repeat=3):
        left, right = evaluate(a, template.left, b), evaluate(b, template.right, c)
        if left is None or right is None:
            continue
        left_to_right = evaluate(left, template.right, c)
        if template.right_first:
            hidden, target = right, evaluate(a, template.left, right)
            decoy = left_to_right if template.regrouped else left
        else:
            hidden, target, decoy = left, left_to_right, right
        if target is None or decoy is None or len({hidden, target, decoy}) < 3:
            continue
        prompt = f"{template.form.format(a, b, c)} = "
        visible = hidden in (a, b, c) or (hidden < 10 and str(hidden) in f"{prompt}{target}")
        if 0 < hidden < 100 and 0 < target < 200 and decoy > 0 and not visible:
            last_step = template.left if template.right_first else template.right
            yield _Expression(prompt, hidden, target, decoy, _OPERATION[last_step])


def _item(item_set: str, number: int, drawn: _Expression) -> Item:
    return Item(
        item_set=item_set,
        name=f"item{number:02}",
        prompt=drawn.prompt,
        intermediates=(str(drawn.intermediate),),
        target=str(drawn.target),
        operation=drawn.operation,
        decoy=str(drawn.decoy),
        decoy_source="item",
        arithmetic=True,
        position_rule="last_token",
        where=f"generated set {item_set!r}, item {number}",
    )
