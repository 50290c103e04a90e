"""Stopping early, on made-up effects. The expected values come from plain loops over all the controls."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from compute.claims.in_step import measured
from compute.claims.stopping import until_settled
from store.grading.stopping import settled_after
from tests.claims import NULLS, graded, made_up_claim


def noisy_claim(rng, name, planned, n_tasks):
    """An edit from null to strong, with a tie, an inactive task and two tasks of one prompt."""
    edit = rng.choice([0, 0.3, 0.8, 1.2, 3]) + rng.standard_normal(n_tasks)
    groups = [0, *(max(task, 2) for task in range(1, n_tasks))]
    claim = made_up_claim([None, *edit[1:]], controls=planned, name=name, groups=groups)
    spread = {null: rng.choice([0.5, 1, 2]) for null in NULLS}
    for row in claim["claim_effects"]:
        if row["condition"] == "control":
            is_tie = (row["null_kind"], row["control_index"]) == ("isotropic", 1)
            row["effect"] = (
                -edit[int(row["task"])] if is_tie else spread[row["null_kind"]] * rng.standard_normal()
            )
    return claim


def reaching(claim, null, controls):
    """For each control in some rows, whether it is as large as the edit. The tasks of one prompt count as one."""
    group = {row["task"]: row["counts_as"] for row in claim["claim_tasks"]}
    by_control = {}
    for row in (*(row for row in claim["claim_effects"] if row["condition"] == "edit"), *controls):
        if row["norm"] and row.get("null_kind") in (None, null):
            by_control.setdefault(row.get("control_index"), {}).setdefault(group[row["task"]], []).append(
                row["effect"]
            )
    sizes = {
        j: abs(np.mean([np.mean(each) for each in prompts.values()])) for j, prompts in by_control.items()
    }
    return [sizes[j] >= sizes[None] - 1e-12 for j in range(len(sizes) - 1)]


def by_the_rule(claim, planned):
    """(p, L) against the first null."""
    hits, controls = 0, [row for row in claim["claim_effects"] if row["condition"] == "control"]
    for drawn, reaches in enumerate(reaching(claim, NULLS[0], controls), 1):
        hits += reaches
        if hits == int(0.05 * (planned + 1) + 1e-9) > 0 or drawn == planned:
            return (hits + 1) / (drawn + 1), drawn
    raise AssertionError("too few controls")


def stopped_early(claim, planned):
    rows = claim["claim_effects"]
    kept = [row for row in rows if row["condition"] == "edit"]
    for null in NULLS:

        def draw(numbers, null=null):
            yield from ()  # the made-up effects need no model
            return [r for r in rows if r.get("null_kind") == null and r["control_index"] in numbers]

        drawn = measured(None, until_settled(draw, partial(reaching, claim, null), planned))
        kept += drawn.rows
        if drawn.failed:
            break
    return claim | {
        "claim_effects": kept,
        "claim_settings": [claim["claim_settings"][0] | {"stop_early": True}],
    }


@pytest.mark.parametrize("seed", range(12))
def test_stopping_changes_no_grade_of_a_family(seed):
    rng = np.random.default_rng(seed)
    planned = int(rng.choice([9, 19, 59, 79, 120]))
    family = {
        str(n): noisy_claim(rng, str(n), planned, int(rng.choice([3, 9]))) for n in range(rng.integers(1, 5))
    }
    stopped = {name: stopped_early(claim, planned) for name, claim in family.items()}
    whole, early = graded(*family.values()), graded(*stopped.values())
    for name, claim in family.items():
        (p, drawn), kept = by_the_rule(claim, planned), stopped[name]["claim_effects"]
        assert early[name]["grade"] == whole[name]["grade"]
        assert (early[name]["p_isotropic"], early[name]["n_controls"]) == (pytest.approx(p), planned)
        stored = {row["control_index"] for row in kept if row.get("null_kind") == "isotropic"}
        assert stored == set(range(max(drawn, min(20, planned))))
        assert any(row.get("null_kind") == "covariance" for row in kept) == (p <= 0.05 or planned < 19)


def test_the_sequential_p_is_valid_under_the_null():
    """An edit that is one more draw: P(p ≤ α) is at most α, and at 0.05 it is just that."""
    draws = np.abs(np.random.default_rng(0).standard_normal((6000, 100)))
    found = []
    for edit, *controls in draws:
        reached = (np.array(controls) >= edit).tolist()
        drawn = settled_after(reached, 99) or 99
        found.append(Fraction(1 + sum(reached[:drawn]), 1 + drawn))
        assert (found[-1] <= Fraction(1, 20)) == (sum(reached) < 5)
    for level in map(Fraction, ("0.01", "0.05", "0.1", "0.2", "0.5", "0.8")):
        share, error = np.mean([p <= level for p in found]), float(level * (1 - level) / len(found)) ** 0.5
        assert share <= level + 3 * error
        assert level > Fraction(1, 20) or share >= level - 3 * error
