"""Experiments on the Jacobian lens."""
