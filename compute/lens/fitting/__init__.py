"""Fitting a Jacobian lens, which is the mean over prompts of a target layer's Jacobian with
respect to each earlier layer.

`plan.py` tokenises the prompts and checks the settings, `cost.py` estimates time and memory, and `loading.py` loads
the model whole or a layer at a time. `fit.py` then averages the prompts' Jacobians, and saves a checkpoint after
each.

`jacobian.py` computes one prompt's Jacobian in one of two ways. `autograd.py` works on any model. `fast.py` goes
backwards block by block with the closed forms in `steps.py`, and is used only after it has matched autograd on a
sample. `stopping.py` lets a caller cancel either.

`chained/` fits the chained lens, an approximation that takes seconds, on the models in `families.py`.
`result.py` is what both kinds of fit give.
"""
