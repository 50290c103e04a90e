"""`twinlens.load` on a model that its caller holds."""

import copy

import numpy as np
import peft
import pytest
import torch
import transformers
from polars.testing import assert_frame_equal

import twinlens
from compute.model import mixers
from compute.model.in_memory import InMemoryModel
from store.disk.runs import list_runs
from tests.compute.model.test_adapter import EACH_KIND, KINDS, logprobs
from tests.studies import TASKS
from tests.tiny import D_MODEL, tokenizer, tune

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = tokenizer()


@pytest.fixture
def model_of(tiny_folder):
    return lambda kind="llama", **options: transformers.AutoModelForCausalLM.from_pretrained(
        tiny_folder(kind), **options
    )


def effects(session):
    tasks = [task[:2] for task in TASKS[:3]]
    return session.test(tasks, layer=1, direction=np.linspace(-1, 1, D_MODEL), controls=3).rows.drop(
        "run", "unit", "claim", strict=False
    )


def last_residual(session):
    return session.direction(["The cat sat"], ["one plus two"], 2)


def state(model):
    """All that a caller could find changed."""
    modules = [
        (name, id(m), m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
        for name, m in model.named_modules()
    ]
    weights = [
        (name, id(p), p.requires_grad, p.detach().numpy().tobytes(), p.grad is None or p.grad.sum().item())
        for name, p in model.named_parameters()
    ]
    return modules, weights, model.config.to_dict(), model.config._attn_implementation


def train(model):
    ids = torch.tensor([TOKENS.encode("The cat sat on the mat")])
    model(input_ids=ids, labels=ids).loss.backward()
    torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1).step()


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "qwen3_moe"])
def test_it_answers_as_its_folder_does_also_with_dropout_on(model_of, tiny_folder, tmp_path, architecture):
    held = twinlens.load(model=model_of(architecture).train(), tokenizer=TOKENS, store=tmp_path)
    saved = twinlens.load(model=tiny_folder(architecture), store=tmp_path)
    assert_frame_equal(effects(held), effects(saved), abs_tol=1e-5)
    assert_frame_equal(held.read("The cat"), saved.read("The cat"), abs_tol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("under_peft", [False, True])
def test_it_is_left_as_it_was_found_also_after_an_error(model_of, tmp_path, monkeypatch, under_peft):
    model = (tune(model_of()) if under_peft else model_of()).train()
    model.get_decoder().layers[1].eval().requires_grad_(False)
    train(model)
    before, draws = state(model), torch.get_rng_state()
    session = twinlens.load(model=model, tokenizer=TOKENS, store=tmp_path)
    effects(session), session.read("The cat")
    assert state(model) == before and torch.get_rng_state().equal(draws)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(mixers.Packing, "with_prefix", interrupt)
    with pytest.raises(KeyboardInterrupt):
        session.patch([("The cat sat", "The dog sat", " on")])
    with model.get_decoder().norm.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        session.read("The cat")
    assert state(model) == before
    train(model)
    assert state(model) != before


@pytest.mark.slow
def test_a_model_that_is_trained_between_calls_is_a_new_one(model_of, tmp_path, caplog):
    model = model_of()
    start = copy.deepcopy(model.state_dict())
    session = twinlens.load(model=model, tokenizer=TOKENS, store=tmp_path / "store")
    first, named = effects(session), repr(session)
    train(model)
    second = effects(session)
    assert "The model has changed" in caplog.text and repr(session) != named
    assert (first["effect"] - second["effect"]).abs().max() > 0.01
    model.save_pretrained(tmp_path / "trained"), TOKENS.save_pretrained(tmp_path / "trained")
    saved = twinlens.load(model=tmp_path / "trained", store=tmp_path / "other")
    assert_frame_equal(second, effects(saved), abs_tol=1e-5)
    model.load_state_dict(start)
    assert_frame_equal(effects(session), first, check_exact=True)
    assert repr(session) == named and len(list_runs(tmp_path / "store")) == 2


def test_the_least_change_of_a_weight_that_no_trial_reads_is_seen(model_of):
    held = InMemoryModel(model := model_of(), TOKENS)
    first = held.current()
    assert held.current() is first and first.head.weight.data_ptr() == model.lm_head.weight.data_ptr()
    row = model.get_input_embeddings().weight.data[0]
    row[0] = row[0].nextafter(torch.tensor(9.0))
    assert held.current().source.identity != first.source.identity


@pytest.mark.slow
def test_a_weight_that_was_spoilt_and_then_replaced_by_its_backup(model_of, tmp_path):
    session = twinlens.load(model=(model := model_of()), tokenizer=TOKENS, store=tmp_path)
    before, weight = last_residual(session), model.model.layers[0].mlp.up_proj.weight
    backup = weight.data.clone()
    weight.data.zero_()
    weight.data = backup
    np.testing.assert_array_equal(last_residual(session), before)


@pytest.mark.parametrize("kind", EACH_KIND)
def test_each_kind_of_adapter_on_and_off(model_of, kind):
    architecture, config = KINDS[kind]
    held = InMemoryModel(tuned := tune(model_of(architecture), config), TOKENS)
    on = held.current()
    np.testing.assert_allclose(logprobs(on.hf), logprobs(tuned), atol=1e-4, rtol=0)
    with tuned.disable_adapter():
        np.testing.assert_allclose(logprobs(held.current().hf), logprobs(tuned), atol=1e-4, rtol=0)
        assert held.current().source.identity != on.source.identity


@pytest.mark.slow
def test_an_adapter_that_transformers_attached_and_a_compiled_model(model_of):
    model = model_of()
    model.add_adapter(peft.LoraConfig(init_lora_weights=False))
    for given in (model, torch.compile(model, backend="eager")):
        np.testing.assert_allclose(
            logprobs(InMemoryModel(given, TOKENS).current().hf), logprobs(model), atol=1e-4
        )


@pytest.mark.slow
def test_half_precision_is_recorded(model_of, tmp_path):
    twinlens.load(model=model_of(dtype=torch.bfloat16), tokenizer=TOKENS, store=tmp_path).read("The cat")
    assert list_runs(tmp_path)[0].manifest().provenance["model"]["dtype"] == "bfloat16"


def test_hooks_are_never_left_out_in_silence(model_of, tmp_path, caplog):
    model = model_of()
    model(torch.tensor([[1]]), output_hidden_states=True)  # transformers leaves hooks of its own
    session = twinlens.load(model=model, tokenizer=TOKENS, store=tmp_path)
    assert "hooks" not in caplog.text
    with model.model.layers[1].register_forward_hook(lambda *_: None):
        last_residual(session)
    assert "hooks of yours, such as on model.layers.1" in caplog.text
    model.model.layers[1].register_forward_hook(lambda _, __, output: output + 1)
    with pytest.raises(twinlens.TwinLensError, match="Remove its hooks"):
        last_residual(session)


def test_the_store_says_why_it_cannot_load_the_model(model_of, tmp_path):
    twinlens.load(model=model_of(), tokenizer=TOKENS, store=tmp_path)
    with pytest.raises(twinlens.TwinLensError, match="was given in memory"):
        twinlens.load(list_runs(tmp_path)[0].name, tmp_path)


def test_bad_arguments_are_refused_and_make_no_run(model_of, tiny_folder, tmp_path):
    model, small = model_of(), model_of()
    small.resize_token_embeddings(100)
    prompted = tune(model_of(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for given, tokens, message in (
        (model, None, "needs its own"),
        (model, "gpt2", "needs its own"),
        (tiny_folder(), TOKENS, "tokenizer goes with a model in memory"),
        (torch.nn.Linear(2, 2), TOKENS, "of the class Linear"),
        (model.model, TOKENS, "a LlamaModel, gives no next token"),
        (small, TOKENS, "the model embeds 100"),
        (model_of().double(), TOKENS, "float64"),
        (model_of().to("meta"), TOKENS, "not in memory"),
        (prompted, TOKENS, "PROMPT_TUNING"),
    ):
        with pytest.raises(twinlens.TwinLensError, match=message):
            twinlens.load(model=given, tokenizer=tokens, store=tmp_path)
    assert not list_runs(tmp_path)
