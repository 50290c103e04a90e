"""Circuits: finding the edges between a model's heads and MLPs that carry a behaviour, and grading them.

`inputs.py` reads the pairs and splits them in two halves. `stages.py` plans three stages, whose rows `rows.py` makes:

1. `circuit_estimates` estimates every edge on the first half.
2. `circuit_cuts` measures the largest edges alone, and keeps the top k at each size of the faithfulness curve.
3. `circuit_claims` tests the smallest faithful circuit on the second half, against random circuits.

`summary.py` chooses that size, and turns the rows into means with intervals. `one_prompt.py` serves the Workbench's
direct logit attribution and attention. The edges themselves are in `compute.model.edges`.
"""
