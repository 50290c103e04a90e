"""A model built by hand, in which it is known what each feature does.

Each planted word carries one axis of the residual, and the dictionary is the axes. Block 1 attends evenly and
copies what it sees; the other blocks do nothing. The head reads some of the axes into the target's logit.
"""

import pytest
import torch
import transformers

import twinlens
from tests.studies import write_csv, write_study
from tests.tiny import D_MODEL, save_model, tokenizer

WORDS = {"causal": "cat", "opposing": "dog", "correlated": "park", "silent": "mat"}
HIDDEN, TARGET = "and", " four"
"""A word of every labelled prompt, so it predicts no concept; but the head reads it."""
READ = {0: 2.0, 1: -2.0, 4: 2.0}
FILLERS = ["one", "two", "three", "five", "six", "seven", "eight", "nine"]


def plant(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model(folder, num_key_value_heads=4))
    embedding, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    for name, parameter in model.model.named_parameters():
        if "embed" not in name:
            parameter.data.fill_("norm" in name)
    for projection in ("v_proj", "o_proj"):
        getattr(model.model.layers[1].self_attn, projection).weight.data.copy_(torch.eye(D_MODEL))
    embedding *= 6
    embedding[:, :5] = head[:, :5] = 0
    for axis, word in enumerate([*WORDS.values(), HIDDEN]):
        [token] = tokenizer().encode(" " + word)
        embedding[token, axis] = 3
    [target] = tokenizer().encode(TARGET)
    head[target, list(READ)] = torch.tensor(list(READ.values()))
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "sae").mkdir()
    axes, zero = torch.eye(D_MODEL), torch.zeros(D_MODEL)
    torch.save({"W_enc": axes, "W_dec": axes, "b_enc": zero, "b_dec": zero}, folder / "sae/layer0.sae.pt")
    prompts = [(f"The {f} {word} {HIDDEN} the", c) for c, word in WORDS.items() for f in FILLERS]
    write_csv(folder / "prompts.csv", ["text", "concept"], prompts)
    middles = WORDS | {"correlated": f"park {HIDDEN}", "silent": "ten"}
    tasks = [(f"The {middle} plus {f}", TARGET, c) for c, middle in middles.items() for f in FILLERS[:4]]
    write_csv(folder / "tasks.csv", ["prompt", "target", "concept"], tasks)
    study = write_study(folder, plant(folder / "model"), sae={"layers": [0]}, causal={"controls": 199})
    for stage in ("baselines", "confirmation"):
        results = twinlens.run(study, folder / "store", only=stage)
    return results


def test_each_planted_feature_gets_the_right_verdict(results):
    found = results.sql(
        "SELECT concept, feature, verdict, last_null_beaten, untested_because FROM verdicts "
        "WHERE experiment = 'causal' ORDER BY feature"
    )
    assert found.rows() == [
        ("causal", 0, "supports", "covariance", None),
        ("opposing", 1, "opposes", "covariance", None),
        ("correlated", 2, "no better than chance", None, None),
        ("silent", 3, "untested", None, "never active"),
    ]
    assert results.sql("SELECT DISTINCT test_auroc FROM selected_features").item() == 1
    nulls = set(results.sql("SELECT null_kind FROM causal_summary")["null_kind"])
    assert nulls == {"isotropic", "covariance", "active_feature"}


def test_the_screen_finds_and_confirms_the_cause_that_predicts_nothing(results):
    found = results.sql(
        "SELECT concept, feature, verdict FROM confirmations WHERE confirmed ORDER BY feature"
    )
    assert found.rows() == [
        ("causal", 0, "supports"),
        ("opposing", 1, "opposes"),
        ("correlated", 4, "supports"),
    ]
    assert results.sql("SELECT test_auroc FROM dictionary_estimates WHERE feature = 4").item() == 0.5


def test_winners_are_tested_only_on_tasks_that_did_not_choose_them(results):
    winners = results.sql(
        """SELECT chosen_on, list(task) AS tasks FROM effects e JOIN winners w
           ON (e.concept, e.features[1]) = (w.concept, w.feature)
           WHERE experiment = 'confirmation' AND condition = 'edit' AND own_target GROUP BY w.feature, chosen_on"""
    )
    assert len(winners) == 10
    assert all(len(a) == len(b) == 2 and not set(a) & set(b) for a, b in winners.rows())


def test_every_baseline_reads_a_concept_that_is_one_word(results):
    found = results.sql("SELECT DISTINCT means_auroc, probe_auroc, words_auroc FROM detection_baselines")
    assert found.rows() == [(1, 1, 1)]
