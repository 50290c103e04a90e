"""The lens experiment: whether a lens reveals a reasoning step that the model never writes, and
whether the model uses it.

An item (`compute/lens/items`) is a prompt with such a hidden intermediate, as 7 is in `(3 + 4) * 2 =`. `inputs.py`
prepares a study's items. `lenses.py` fits or loads its lenses, and `cards.py` gives each a report card. `reads.py`
reads every item through every lens, using `reading.py`, and `rows.py` builds the rows that are stored.
`continuations.py` records what the model itself answers, and `summary/` scores it all. `edits.py` then tests the
best-read intermediates' directions causally.

Three stages join lenses with SAEs: `feature_reads.py` reads features' directions as tokens, `feature_words.py` rebuilds
them from a few lens words, and `predictions.py` predicts the effects of ablating them. `hosted.py`
gets reads from Neuronpedia's API instead of a local model.
"""
