"""A transformer as a graph, whose edges can be cut one by one.

A writer adds to the residual stream: the embedding, an attention head or an MLP. A reader takes the stream in: a
head's query, key or value, an MLP, or the logits. An edge joins a writer to a later reader.

- `graph.py` names and numbers a model's writers, readers and edges. It needs no weights.
- `cutting.py` turns sets of edges into `Write`s, so that the engine scores them like any other edit.
- `estimates.py` estimates the effect of cutting each edge, for all edges at once, from gradients.
- `check.py` tries cuts whose results are known on each loaded model, and refuses a model that fails.
"""
