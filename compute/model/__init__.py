"""Loading a language model, reading its activations, editing them, and scoring the edits.

- Loading: `source.py` finds a model's files and tokenizer, and `language_model.py` loads its weights. They use
  `hub.py`, `checkpoint.py`, `adapter.py` and `quantised.py`. `in_memory.py` wraps a model that the caller has
  loaded, and `streamed.py` serves one that does not fit on its device.
- Text: `chat.py` applies chat templates, and `targets.py` tokenises an answer after its prompt.
- Editing: `places.py` names the activations that can be read or changed, and `writes.py` applies edits to them.
- Running: `capture.py` reads activations, `engine.py` scores edits by a metric (`metrics.py`), `generate.py` writes
  text, and `gradients.py` differentiates a metric. All four take the same edits, and all save their results through
  `saved_passes.py`, so that interrupted work can resume.
- Speed: `pass_runner.py` runs the engine's edits through `packed.py` if `self_check.py` finds that it agrees with
  ordinary forward passes (`plain.py`) on this model. Both plan the `passes.py` that `measures.py` then reads. Packed
  rows resume from `clean_passes.py`, and attend through `mixers.py` in the tiles of `layout.py`. `texts.py` reads
  generated texts in the same way. `memory.py` fits the work into the free memory.
"""
