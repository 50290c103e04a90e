"""Each kind of work, as a function of a loaded model whose result lies on the host. `on` places the model."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import torch
from accelerate import dispatch_model
from torch.utils._pytree import tree_map_only

import twinlens
from compute.lens.directions import direction_logits, token_direction
from compute.lens.fitting.chained.fit import fit_chained
from compute.lens.fitting.jacobian import choose_method, prompt_jacobian
from compute.lens.fitting.plan import plan_fit
from compute.lens.fitting.result import Method
from compute.lens.lens import Lens
from compute.lens.readout import Query, read
from compute.model.capture import capture
from compute.model.direct_logits import DirectLogits
from compute.model.edges import estimates
from compute.model.edges.check import checked_graph
from compute.model.engine import Batch, Engine
from compute.model.generate import generate, sampler
from compute.model.gradients import gradients as gradients_at
from compute.model.gradients import shifted_gradients
from compute.model.language_model import LanguageModel
from compute.model.metrics import Metric, negative_kl
from compute.model.places import Place
from compute.model.source import ModelSource
from compute.model.streamed import StreamedModel
from compute.model.texts import read_texts
from compute.model.writes import Edit, Write
from compute.running.batch.preview import preview
from compute.sae.file import DictionaryFile
from compute.sae.train import Recipe, train_dictionaries
from compute.study.file import load_study
from tests.devices import simulator

DEVICES = {"cpu": "cpu", "one": "sim:1", "two": "sim:0"}
"""What a study would name. One device is the second, so that nothing can count on the default."""
USED = {"cpu": set(), "one": {"sim:1"}, "two": {"sim:0", "sim:1"}}
IDS = (5, 9, 200, 31, 7, 44, 12)


def _spread(lm):
    """As `device_map="auto"` does, with accelerate's own hooks: the later blocks go to the second device."""
    names = {module: name for name, module in lm.hf.named_modules()}
    tied = lm.head.weight is lm.hf.get_input_embeddings().weight
    later = {*lm.blocks[lm.n_layers // 2 :], lm.final_norm, *([] if tied else [lm.head])}
    parts = [*lm.blocks, lm.head, *(part for part in lm.backbone.children() if part is not lm.blocks)]
    places = {names[part]: f"sim:{int(part in later)}" for part in parts}
    return LanguageModel(lm.source, dispatch_model(lm.hf, places))


@contextmanager
def placing(placement):
    """Within this, models load as the placement says. Afterwards its devices must all have worked."""
    load = LanguageModel.load

    def spanning(source, dtype="float32", device="auto"):
        return _spread(load(source, dtype, "cpu"))

    simulator.used.clear()
    with patch.object(LanguageModel, "load", spanning if placement == "two" else load):
        yield DEVICES[placement]
    assert simulator.used == USED[placement]


def on(placement, folder, work):
    with placing(placement) as device:
        result = work(LanguageModel.load(ModelSource(str(folder)), device=device))
    return tree_map_only(torch.Tensor, lambda tensor: tensor.tolist(), result)


def _drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _edits(lm, fast):
    engine = Engine(lm, fast)
    assert engine.fast == fast
    sites = [(-1, 0), (0, 3), (2, 3), (3, 6)]
    batches = [Batch.at_token(IDS, *site, _drawn(3, lm.d_model), Metric(((5, 6), (8,)))) for site in sites]
    scored = [[list(scores) for scores in targets] for targets in engine.score(batches)]
    metrics = Metric.logit_difference((5,), (8,)), Metric.of_next_token(negative_kl, IDS)
    effects = [engine.effects([replace(batch, metric=metric) for batch in batches]) for metric in metrics]
    return scored, effects, list(read_texts(engine, [(IDS, IDS[:3]), (IDS[:2], IDS)], 1))


def fast_edits(lm):
    return _edits(lm, True)


def plain_edits(lm):
    return _edits(lm, False)


def generation(lm):
    writes = [Write.adding(2, (3, len(IDS)), 5 * _drawn(2, lm.d_model))]
    edits = [Edit(writes, 0), Edit(writes, 1)]
    sampled = generate(lm, [IDS, IDS[:4], IDS], 3, sampler([1, 2, 3], 0.8, 0.9), share=True)
    return generate(lm, [IDS] * 2, 3, edits=edits), sampled


def captures(lm):
    return list(capture(lm, [IDS, IDS[:3]], [-1, 0, 3]))


def gradients(lm):
    shifted = shifted_gradients(
        lm, IDS, Metric.logit_difference((5, 6), (8,)), Place(2), _drawn(2, len(IDS), lm.d_model)
    )
    return list(gradients_at(lm, IDS, Metric(((5, 6),)), [Place(0), Place(2), Place(3)]).values()), shifted


def edge_estimates(lm):
    pair = estimates.ScoredPair(IDS, IDS[:2] + IDS[:1:-1], Metric.logit_difference((5, 6), (8,)))
    return estimates.summed_estimates(Engine(lm), checked_graph(lm), [pair], 2)


def waits_in_estimates(folder):
    return waits_within(estimates._Batch, "estimates", on, "one", folder, edge_estimates)


def direct_logits(lm):
    direct = DirectLogits(lm, IDS, 5, 8, [])
    return [
        direct.share(place) for part in direct.parts for place in (part.added, part.inside)
    ], direct.final_bias


def lens_reads(lm):
    lens, found = Lens(dict(enumerate(_drawn(3, lm.d_model, lm.d_model))), 1), []
    [residuals] = capture(lm, [IDS], range(lm.n_layers))
    for each in (lens, None):
        [result] = read(lm, each, [Query(residuals, -1, [3, 40])], grid=True)
        found += [result.top.probs, result.ranks, result.grid.probs, token_direction(lm, each, 2, 7)]
        found.append(direction_logits(lm, each, 2, _drawn(2, lm.d_model)))
    return [*found, lm.unembed(residuals[3])]


def fast_fit(lm):
    method = choose_method(lm, IDS, 3, 1)
    assert method.name == "fast", method.notice
    return prompt_jacobian(lm, IDS, 3, 1, method)


def chained_fit(lm):
    lm.hf.config._experts_implementation = "eager"  # the grouped one calls a kernel that only CUDA has
    plan = plan_fit(lm.source, [IDS, IDS[:5]], skip_first=1, method="chained")
    result = fit_chained(lm, plan, halves=True)
    return [lens.stored for lens in (result.lens, *result.halves)]


def autograd_fit(lm):
    return [prompt_jacobian(lm, IDS, target, 1, Method("autograd")) for target in (1, 3)]


def streamed_fit(placement, folder):
    with placing(placement) as device:
        return fast_fit(StreamedModel(ModelSource(str(folder)), device=device)).tolist()


def training(placement, folder, out):
    with (
        placing(placement) as device,
        patch("compute.sae.fit.MIN_STEPS", 20),
        patch("compute.sae.fit.DEAD_AFTER", 1),
    ):
        recipe = Recipe(tokens=1280, width=64, k=4)
        return train_dictionaries(ModelSource(str(folder)), [0, 3], out, recipe, device)


def waits_within(owner, name, call, *arguments):
    """For each call of a function during some work, the operations at which the host waited."""
    function, by_call = getattr(owner, name), []

    def noting(*given):
        simulator.waits.clear()
        result = function(*given)
        by_call.append(list(simulator.waits))
        return result

    with patch.object(owner, name, noting):
        call(*arguments)
    return by_call


def study(placement, file, store):
    """Return, for each pass of the engine, the operations at which the host waited."""
    with placing(placement):
        return waits_within(Engine, "_measured", twinlens.run, file, store)


def check(file):
    return "\n".join(preview(load_study(file)))


def evaluate(expression):
    """Of tensors `cpu`, `first` and `second`, each [1, 2]."""
    places = {"cpu": "cpu", "first": "sim:0", "second": "sim:1"}
    tensors = {name: torch.tensor([1.0, 2.0], device=device) for name, device in places.items()}
    return eval(expression, {"torch": torch, **tensors}).tolist()


def with_fault(fault, function, *arguments):
    with fault():
        return function(*arguments)


def inputs_left_on_the_cpu():
    return patch.object(LanguageModel, "send", lambda _, values: torch.as_tensor(values))


def edit_beside_the_inputs():
    """Right on one device, and wrong for a block on another."""

    def tap_there(lm, place, _):
        return lm.tap(place.layer, lambda residual: residual + torch.ones(1, device=lm.device))

    return patch("compute.model.writes.tap", tap_there)


def dictionaries_left_on_the_cpu():
    load = DictionaryFile.load
    return patch.object(DictionaryFile, "load", lambda file, _: load(file, "cpu"))
