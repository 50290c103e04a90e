"""TwinLens."""
