"""Experiments that edit the residual stream."""
