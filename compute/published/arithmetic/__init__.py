"""Lens captures: the evidence of qwen36-arithmetic-readouts (Apache-2.0), and those of `lens capture`."""
