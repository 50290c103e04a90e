"""Deriving an arithmetic item's decoy: the intermediate that one would get by taking its two
steps in the wrong order.
"""

import re

from compute.lens.items.numbers import number_value

_PARTS = {name: rf"\s*(?P<{name}>[0-9]{{1,18}})\s*" for name in "abc"} | {
    name: rf"(?P<{name}>[-+*/%×÷x])" for name in ("left", "right")
}
_LEFT_BRACKET = re.compile(r"\({a}{left}{b}\)\s*{right}{c}".format_map(_PARTS))
_RIGHT_BRACKET = re.compile(r"{a}{left}\s*\({b}{right}{c}\)".format_map(_PARTS))
_NO_BRACKET = re.compile(r"{a}{left}{b}{right}{c}".format_map(_PARTS))


def derive_decoy(prompt: str, intermediate: str, target: str) -> str | None:
    """Evaluate the operation that does not come first in a prompt's expression: for
    `(3 + 4) * 2` the decoy is 4 * 2 = 8.

    The expression must have the form `(a o b) o c`, `a o (b o c)` or `a o b o c`. The result is None for any other
    prompt, if a step does not give a whole number, if the first step does not give the intermediate, or if the decoy
    is negative or equals the intermediate or the target.
    """
    expression = re.split(r"[.:;\n]", prompt.rstrip().removesuffix("="))[-1].strip()
    forms = (_LEFT_BRACKET, _RIGHT_BRACKET, _NO_BRACKET)
    if (match := next(filter(None, (form.fullmatch(expression) for form in forms)), None)) is None:
        return None
    left = evaluate(int(match["a"]), match["left"], int(match["b"]))
    right = evaluate(int(match["b"]), match["right"], int(match["c"]))
    right_is_tighter = match["left"] in "+-" and match["right"] not in "+-"
    right_first = match.re is _RIGHT_BRACKET or (match.re is _NO_BRACKET and right_is_tighter)
    first, decoy = (right, left) if right_first else (left, right)
    if first is None or decoy is None or first != number_value(intermediate):
        return None
    return None if decoy < 0 or decoy in (first, number_value(target)) else str(decoy)


def evaluate(a: int, operator: str, b: int) -> int | None:
    """Apply one arithmetic operator to two whole numbers. Division by zero, or with a remainder, gives None."""
    if operator in "+-":
        return a + b if operator == "+" else a - b
    if operator in "*×x":
        return a * b
    if b == 0:
        return None
    if operator == "%":
        return a % b
    return None if a % b else a // b
