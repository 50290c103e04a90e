"""The tables of lenses.

`reads` has the items and what each lens reads in them. `two_lenses` has what a lens says about the features of a
dictionary, and about their ablations. `words` has the lens words that rebuild a feature, and `continuation` marks
the generated tokens of a live read.
"""
