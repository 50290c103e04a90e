"""Metrics that score a prompt's answer, such as the logit difference. An edit's effect is its change to a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import torch
from torch import Tensor

from compute.model.language_model import LanguageModel
from compute.model.source import Ids

OfLogits = Callable[[Tensor, Tensor], Tensor]
"""A function from the next token's logits [rows, vocab] and the clean prompt's logits [vocab] to scores [rows]."""

_CACHED_LOGITS = 2**18
"""On a CPU, this many logits are processed at a time, so that they stay in the processor's cache."""


@dataclass(frozen=True)
class Metric:
    """A score that is computed in two steps: `measure` takes one number for each target from a forward pass, and
    `combine` makes the score of those numbers.

    The number is the target's log probability, unless the metric is a function of the next token's logits.
    """

    targets: tuple[Ids, ...]
    """The token ids of the continuations. Each is teacher-forced: the model is fed it, whatever it
    would have written.
    """
    combine: Callable[[Tensor], Tensor] = itemgetter(0)
    """The function that turns the targets' summed log probabilities [targets, rows] into the scores [rows]."""
    of_logits: OfLogits | None = None
    """The function that gives the scores, if they come from the logits at the prompt's last token. There is then one
    target, which is empty.
    """
    clean_prompt: Ids | None = None
    """The prompt whose unedited logits `of_logits` is given. In activation patching it need not be the one that is
    run.
    """
    compares_next_tokens: bool = False
    """Whether the score only compares single tokens with each other. It is then the same from their logits as from
    their log probabilities, and the rest of the vocabulary need not be unembedded.
    """

    @classmethod
    def mean_log_probability(cls, target: Ids) -> "Metric":
        """Return the metric that is the target's log probability divided by its number of tokens."""
        return cls((target,), lambda sums: sums[0] / len(target))

    @classmethod
    def logit_difference(cls, target: Ids, foil: Ids) -> "Metric":
        """Return the metric log p(target) − log p(foil), which for single tokens is the difference of their logits."""
        return cls(
            (target, foil), lambda sums: sums[0] - sums[1], compares_next_tokens=len(target) == len(foil) == 1
        )

    @classmethod
    def summed(cls, targets: Sequence[Ids], foils: Sequence[Ids], as_log: bool) -> "Metric":
        """Return the metric p(targets) − p(foils), or log p(targets) − log p(foils), or the first term if there are
        no foils. The probability of several continuations is the sum of theirs, so none may begin with another.
        """

        def total(logprobs: Tensor) -> Tensor:
            return logprobs.logsumexp(0) if as_log else logprobs.exp().sum(0)

        n = len(targets)
        return cls(
            (*targets, *foils),
            lambda sums: total(sums[:n]) - (total(sums[n:]) if foils else 0),
            compares_next_tokens=as_log
            and bool(foils)
            and all(len(each) == 1 for each in (*targets, *foils)),
        )

    @classmethod
    def of_next_token(cls, function: OfLogits, clean_prompt: Ids) -> "Metric":
        """Return the metric that is a function of the logits at a prompt's last token, and of those that
        `clean_prompt` has without any edit.
        """
        return cls(((),), of_logits=function, clean_prompt=clean_prompt)

    def measure(
        self, lm: LanguageModel, logits: Tensor, targets: Sequence[int], clean: Tensor | None
    ) -> Tensor:
        """Measure the targets with these indices on one pass's logits [rows, scored, vocab]: fp32 [targets, rows].

        `clean` is the logits [vocab] after `clean_prompt`, if the metric has one. Gradients flow through the result.
        """
        if self.of_logits is None:
            return _summed_logprobs(lm, logits, [self.targets[index] for index in targets])
        assert clean is not None
        return self.of_logits(logits[:, 0], clean).float()[None]

    def continuations(self) -> dict[Ids, list[int]]:
        """Return the fewest token sequences to append to the prompt, each with the indices of the
        targets that it scores.

        A target needs all its tokens but the last as input, so targets that begin alike can share one forward pass.
        """
        targets_by_input: dict[Ids, list[int]] = {}
        for index, target in sorted(enumerate(self.targets), key=lambda pair: -len(pair[1])):
            needed = target[:-1]
            shared = next((longer for longer in targets_by_input if longer[: len(needed)] == needed), needed)
            targets_by_input.setdefault(shared, []).append(index)
        return targets_by_input


def negative_kl(logits: Tensor, clean: Tensor) -> Tensor:
    """Return −KL(clean ‖ edited) of the next token's distribution, in nats: [rows, vocab] and [vocab] -> [rows]."""
    return -torch.cat([kl_divergence(clean, part) for part in in_cached_parts(logits)])


def kl_divergence(clean: Tensor, logits: Tensor) -> Tensor:
    """Return KL(clean ‖ edited) in nats, from the two distributions' logits: [..., vocab] -> [...].

    A difference of log probabilities has, in fp32, rounding as large as the divergence that a small edit causes. But
    with p the clean distribution, and x each logit's change less its mean under p, the divergence is
    log(1 + Σ p·(eˣ − 1 − x)). No term of that sum is negative, so nothing cancels.
    """
    logprobs = clean.log_softmax(-1)
    p, is_possible = logprobs.exp(), logprobs > -torch.inf
    change = (logits - clean).where(is_possible, 0)
    mean = (p * change).sum(-1, keepdim=True)
    x, shifted = change - mean, logits - clean.logsumexp(-1, keepdim=True) - mean
    # The clamps keep what is not chosen finite, and so its gradient.
    terms = torch.where(
        (x < 1) & is_possible, p * (x.clamp_max(1).expm1() - x), shifted.clamp_max(2).exp() - p * (1 + x)
    )
    rough = shifted.logsumexp(-1)
    return rough.where(rough > 1, terms.sum(-1).clamp_min(0).log1p())


def rows_in_cache(logits: Tensor) -> int:
    """Return how many rows of logits [rows, ..., vocab] stay in a CPU's cache. On a GPU, they are all taken at once."""
    return max(1, _CACHED_LOGITS // logits.shape[-1] if logits.is_cpu else len(logits))


def in_cached_parts(logits: Tensor) -> Sequence[Tensor]:
    return logits.split(rows_in_cache(logits))


def _summed_logprobs(lm: LanguageModel, logits: Tensor, targets: Sequence[Ids]) -> Tensor:
    """Return each target's log probability, summed over its tokens, in each row of logits: fp32 [targets, rows]."""
    vocab, longest = logits.shape[-1], max(map(len, targets))
    padded = [
        [step * vocab + token for step, token in enumerate(target)] + [-1] * (longest - len(target))
        for target in targets
    ]
    indices = lm.send(torch.tensor(padded)).to(logits.device)
    picked = torch.cat([part.log_softmax(-1).flatten(1)[:, indices] for part in in_cached_parts(logits)])
    return picked.where(indices >= 0, 0).sum(-1).T
