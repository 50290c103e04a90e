"""Fitting a Jacobian lens."""
