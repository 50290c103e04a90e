"""Circuits: which edges carry a behaviour, and a look inside one forward pass.

`figures/` has what the Pairs page, the report and a session's result (`answer.py`) all draw. The experiment has no page
of its own: `view.py` is its part of the Pairs page, and `workbench.py` its part of the Workbench.
"""
