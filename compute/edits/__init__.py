"""Edits, their controls and nulls, and the rows of effects that scoring them gives."""
