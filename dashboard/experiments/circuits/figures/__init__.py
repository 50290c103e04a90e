"""The figures of a circuit (`circuit.py`, `graph.py` and its `layout.py`), and of one forward pass (`one_pass.py`)."""
