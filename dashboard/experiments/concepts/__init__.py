"""Concepts: where a dictionary's features fire, which of them predict labelled concepts, and whether those are used.

It has the pages Concepts and Features. `feature_page.py` draws the page of one feature. Other
experiments add their sections to these pages through `slots.py`.
"""
