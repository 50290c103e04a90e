"""Screens: ablating every active SAE feature by itself, and then testing the strongest features on other tasks.

`ablations.py` measures or estimates the effect of each ablation on one task. `stages.py` plans the screens, picks
their winners and makes a claim for each. `summary.py` compares how well features predict a concept with their
effects. `words.py` stores the winners' lens words.
"""
