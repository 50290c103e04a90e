"""Circuits: which edges between a model's heads and MLPs carry a behaviour, and a look inside one forward pass.

`request.py` has the request for a circuit, and those for one prompt's direct logit attribution and attention.
`tables.py` has their rows, and `sentences.py` what is said of a circuit.
"""
