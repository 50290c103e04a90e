"""How many of each task's 10 largest exact effects are among the screen's 20 best, on the example's tasks.

python -m benchmarks.screen

Brute force measures every ablation. The screen is scored as it runs, and again as if no task were short enough
to be measured whole.
"""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from compute.experiments.screens.ablations import EXACT_UP_TO, screen_rows
from compute.experiments.tests.stages import TESTS
from compute.study.context import UnitContext
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.query.reader import Reader


def best(rows: list[dict[str, Any]], n: int, *columns: str) -> set[tuple[int, int, int]]:
    """By the first of these columns that each row has."""
    ranked = sorted(rows, key=lambda row: -abs(next(row[name] for name in columns if name in row)))
    return {(row["layer"], row["feature"], row["position"]) for row in ranked[:n]}


def main() -> None:
    prepared = PreparedStudy(load_study("example"))
    context = UnitContext(prepared, Reader(Path()))
    for name, cases in {"agreement": TESTS.in_study(prepared)[0].cases, "causal": prepared.cases}.items():
        found, n_estimated = defaultdict(list), 0
        for case in cases:
            exact, estimated = screen_rows(context, [case], 10**9), screen_rows(context, [case], 0)
            n_estimated += len(exact) > EXACT_UP_TO
            rivals = {
                "the screen": best(
                    estimated if len(exact) > EXACT_UP_TO else exact, 20, "effect", "estimate"
                ),
                "the screen, made to estimate": best(estimated, 20, "effect", "estimate"),
                "the integrated estimate alone": best(estimated, 20, "estimate"),
            }
            for rival, chosen in rivals.items():
                found[rival].append(len(best(exact, 10, "effect") & chosen))
        print(f"{len(cases)} {name} tasks, of which the screen estimates {n_estimated}:")
        for rival, counts in found.items():
            print(
                f"  {rival}: {math.fsum(counts) / len(counts):.2f} of 10 on average, {min(counts)} at worst",
                flush=True,
            )


if __name__ == "__main__":
    main()
