"""Loading a model, reading its residual stream and editing it."""
