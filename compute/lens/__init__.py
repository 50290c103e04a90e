"""The Jacobian lens: its matrices, its files, and reading a model's activations through it.

The lens multiplies a layer's residual stream by J, the mean Jacobian of a later target layer with respect to that
layer, and unembeds the result. With the identity in place of J it is the logit lens.

- `lens.py` holds the matrices, and merges lenses. `files.py` loads and saves them, and `fitting/` computes them.
- `readout.py` reads captured residuals as top tokens and ranks. `directions.py` maps between tokens and directions.
- `blocks.py` measures each layer's matrix. `head_key.py` describes the model's logit scaling for results' hashes.
- `items/` holds the prompts that a lens is scored on, and `card.py` scores any lens on those that ship.
- `stored.py` finds the lenses of a stored run again, or refits them.
"""
