"""Measuring a claim: the hypothesis that a model uses some features, directions, heads or neurons on some tasks.

An experiment describes a `Claim` (`claim.py`), and `measuring.py` turns it into rows, in these steps:

1. `positions.py` chooses the tokens of each task to edit, and `subjects.py` computes what the edit adds there.
2. The engine scores the edit. `direct.py` measures the part of the effect that bypasses all later layers.
3. `controls.py` builds random baselines, which add vectors of the edit's norms along the random directions of
`nulls.py`. `stopping.py` stops drawing them once more could not change the grade.
4. `reference.py` measures how much the edit disturbs ordinary text. It also gives the means for mean ablation.

Heads that are kept while all others are edited have their effect and their controls in `keeping.py`.
Edges are no part of any one activation, so they are a subject of their own (`edges.py`), measured by `edge_claims.py`.
All claims of a unit share their forward passes, through `in_step.py`. `store.grading` then grades the rows.
"""
