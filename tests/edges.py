"""Cutting edges slowly, on a model that transformers loaded. It shares no code with TwinLens.

Each reader's input is summed afresh from the outputs of all earlier writers, and each head is projected by itself.
"""

from contextlib import ExitStack
from functools import cache, partial

import torch

from tests.hypotheses import HEADS, ByHooks

NAMES = {
    "gpt2": ("attn", "ln_1", "ln_2", "c_proj"),
    "gpt_neox": ("attention", "input_layernorm", "post_attention_layernorm", "dense"),
}
USUAL = ("self_attn", "input_layernorm", "post_attention_layernorm", "o_proj")


class SlowCuts(ByHooks):
    def __init__(self, folder):
        super().__init__(folder)
        self.model.requires_grad_(False)
        self.config = self.model.config
        self.group = HEADS // getattr(self.config, "num_key_value_heads", HEADS)
        self.edges = []
        self.run(self.ids("The cat"), lambda writer, reader, own: self.edges.append((writer, reader)) or own)

    def _columns(self, attention, side, head):
        """The module that gives a head's query, key or value, and the first of its 8 columns there."""
        order, n_keys = "qkv".index(side), HEADS // self.group
        index = head if side == "q" else head // self.group
        match self.config.model_type:
            case "gpt2":
                return attention.c_attn, 8 * (order * HEADS + head)
            case "gpt_neox":
                return attention.query_key_value, 8 * (3 * head + order)
            case "phi3":
                return attention.qkv_proj, 8 * ([0, HEADS, HEADS + n_keys][order] + index)
        return getattr(attention, f"{side}_proj"), 8 * index

    def run(self, ids, passed=lambda writer, reader, own: own, embeddings=None):
        """Return log probabilities, and each writer's output. `passed` gives what a reader gets from a writer."""
        outputs, biases, factor = {}, {}, getattr(self.config, "residual_multiplier", 1)

        def read(reader, without=None):
            kept = [name for name in outputs if not (without and name.startswith(without))]
            bias = sum(value for name, value in biases.items() if name != without)
            return sum(passed(name, reader, outputs[name]) for name in kept) + bias

        def embed(_, args):
            outputs["embed"] = args[0][0] if embeddings is None else embeddings

        def project(layer, attention, norm, module, _, result):
            result = result.clone()
            for side in "qkv":
                for head in range(0, HEADS, 1 if side == "q" else self.group):
                    owner, first = self._columns(attention, side, head)
                    if owner is module:
                        whole = module.forward(norm.forward(read(f"{layer}.{head}.{side}")))
                        result[0, :, first : first + 8] = whole[:, first : first + 8]
            return result

        def heads(layer, module, args):
            z = args[0][0]
            biases[f"{layer}."] = bias = factor * module.forward(0 * z)
            for head in range(HEADS):
                alone = z * (torch.arange(z.shape[1]) // 8 == head)
                outputs[f"{layer}.{head}"] = factor * module.forward(alone) - bias

        def mlp_input(layer, *_):
            is_parallel = getattr(self.config, "use_parallel_residual", False)
            return (read(f"mlp{layer}", f"{layer}." if is_parallel else None)[None],)

        def mlp_output(layer, _, __, result):
            outputs[f"mlp{layer}"] = factor * result[0]

        with ExitStack() as hooks:
            hooks.enter_context(self.blocks[0].register_forward_pre_hook(embed))
            for layer, block in enumerate(self.blocks):
                *parts, out = NAMES.get(self.config.model_type, USUAL)
                attention, first_norm, second_norm = (getattr(block, name) for name in parts)
                for module in {self._columns(attention, side, 0)[0] for side in "qkv"}:
                    hooks.enter_context(
                        module.register_forward_hook(partial(project, layer, attention, first_norm))
                    )
                hooks.enter_context(getattr(attention, out).register_forward_pre_hook(partial(heads, layer)))
                hooks.enter_context(second_norm.register_forward_pre_hook(partial(mlp_input, layer)))
                hooks.enter_context(block.mlp.register_forward_hook(partial(mlp_output, layer)))
            body = self.model.base_model
            final = next(
                getattr(body, name) for name in ("ln_f", "norm", "final_layer_norm") if hasattr(body, name)
            )
            hooks.enter_context(final.register_forward_pre_hook(lambda *_: (read("logits")[None],)))
            return self.model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1), outputs

    def _scored(self, pair, score_of_pass):
        """log p(target) − log p(foil). `score_of_pass` takes both prompts' ids with an answer after them."""
        prompt, other, *answers = map(self.ids, pair)
        totals = []
        for answer in answers:
            logprobs = score_of_pass(prompt + answer, other + answer, len(prompt))
            totals.append(sum(logprobs[len(prompt) - 1 + i, token] for i, token in enumerate(answer)))
        return totals[0] - totals[1]

    @cache  # noqa: B019
    def written(self, ids):
        return self.run(list(ids))[1]

    def cut_score(self, pair, cut, positions=None):
        """The score with these edges cut at these tokens of the prompt, by default all."""
        cut = set(cut)

        def one_pass(ids, other, n):
            theirs, at = self.written(tuple(other)), torch.zeros(len(ids), 1, dtype=torch.bool)
            at[:n][positions or slice(None)] = True
            return self.run(ids, lambda w, r, own: theirs[w].where(at, own) if (w, r) in cut else own)[0]

        return float(self._scored(pair, one_pass))

    def estimates(self, pair, steps):
        """Each edge's derivative by an amount of its writer's difference, averaged along the embeddings' line."""
        amounts = torch.zeros(len(self.edges), requires_grad=True)
        by_edge = dict(zip(self.edges, amounts.unbind(), strict=True))

        def one_pass(share, ids, other, n):
            ours, theirs = self.written(tuple(ids)), self.written(tuple(other))
            in_prompt = (torch.arange(len(ids)) < n)[:, None]
            changes = {name: (theirs[name] - ours[name]) * in_prompt for name in ours}
            start = ours["embed"] + share * changes["embed"]
            return self.run(ids, lambda w, r, own: own + by_edge[w, r] * changes[w], start)[0]

        total = sum(self._scored(pair, partial(one_pass, step / steps)) for step in range(steps))
        return dict(zip(self.edges, torch.autograd.grad(total / steps, amounts)[0].tolist(), strict=True))


slow_cuts = cache(SlowCuts)
