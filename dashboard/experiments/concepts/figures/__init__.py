"""The concepts' figures. `prediction.py`, `baselines.py` and `claims.py` are about all concepts of a run.

`firing.py`, `doses.py`, `features.py` and `feature_effects.py` fill a feature's page, and `one_prompt.py` serves the
Workbench.
"""
