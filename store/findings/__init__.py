"""Results as sentences, which are the same in the terminal, on the pages and in the report.

This folder names no experiment. Each experiment's `sentences.py` words its own results, and declares at its top level
what it adds here:

- a `ClaimKind` (`claim_kinds.py`) for each kind of claim that it grades;
- a `Topic` for its findings and a `Check` for its warnings (`summary.py`);
- a `StudyNeeds` for its stages, from which a page tells why it has no rows (`absence.py`);
- an `EffectSource` if it measures effects of single features (`effect_sources.py`);
- `Terms` for the glossary (`glossary.py`).

`declared.py` finds those. `claims.py` words one claim, `methods.py` says how it was measured, `conclusions.py` sums
many up, and `words.py` formats numbers.
"""
