"""Fitting a chained lens, an approximation of the Jacobian lens that costs about two forward passes.

The Jacobian lens is the mean over tokens of a product of Jacobians, one for each sublayer: a block's attention, or its
MLP. The chained lens is the product of their means, with attention's patterns held fixed.

A sublayer is a norm, input projections, a core and an output projection. With the patterns held, each coordinate that
leaves the core depends on one coordinate of each input, so one number for each, its slope, describes the core.

- `sublayers.py` finds those parts in each family of models.
- `slopes.py` runs one sublayer on a batch and measures its slopes.
- `means.py` adds them up over prompts, and turns the sums into a sublayer's mean Jacobian.
- `check.py` compares that with autograd on the loaded model, and `fit.py` multiplies the means into a lens.
"""
