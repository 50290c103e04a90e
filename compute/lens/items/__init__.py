"""Lens items: prompts whose answer needs an intermediate step that is never written, which a lens may reveal.

`files.py` defines `Item` and reads items from files, and `arithmetic.py` generates them. `decoy.py` derives a
plausible wrong intermediate as a control. `variants.py` tokenises an item and picks the position to read.
`spellings.py` lists the texts that count as a concept, and `vocabulary.py` finds their tokens. `numbers.py` parses
the model's answers.
"""
