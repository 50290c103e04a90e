"""The concept experiment: which SAE features predict the concepts of labelled prompts, and whether the model uses them.

`texts.py` stores the prompts and the tasks, and `activations.py` stores their feature activations. `summary/` scores
the features, and the best predictor of each concept becomes its selected feature (`selected.py` looks it up).
`claims.py` then tests that feature causally on the concept's tasks. `doses.py` varies the size of the edit of every
robust claim about one feature, from any experiment.

`baseline_reads.py` fits the baselines that use no SAE. `corpus.py` finds where features fire most in a corpus.
`contrast.py` picks a small batch of prompts for comparing concepts, and `wordings.py` compares two prompts live.
"""
