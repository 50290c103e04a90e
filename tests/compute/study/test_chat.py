import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers

import twinlens
from compute.study.file import load_study
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from tests.hypotheses import by_hooks, drawn, write_test_study
from tests.lens_studies import write_lens_study
from tests.studies import unit_names
from tests.tiny import D_MODEL, END

TEMPLATE = (
    "{{ bos_token }}Today is {{ strftime_now('%d %b %Y') }}. the cat\n{% for m in messages %}"
    "{% if m.role not in ['user', 'assistant', 'system'] %}{{ raise_exception('Unknown role') }}{% endif %}"
    "{{ m.role }}:\n{{ m.content | trim }}"
    + END
    + "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)
USER = [{"role": "user", "content": "the cat"}]
PREFILLED = [
    {"role": "system", "content": "user"},
    *USER,
    {"role": "assistant", "content": "The dog ran in the "},
]


def with_template(source, folder, template=TEMPLATE):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture(scope="module")
def model(tiny_folder, tmp_path_factory):
    return with_template(tiny_folder(), tmp_path_factory.mktemp("chat"))


def templates_ids(folder, messages):
    prefill = messages[-1]["role"] == "assistant"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(
        messages,
        add_generation_prompt=not prefill,
        continue_final_message=prefill,
        chat_template=tokenizer.chat_template.replace("{{ strftime_now('%d %b %Y') }}", "26 Jul 2024"),
    )["input_ids"]


@pytest.mark.parametrize(
    ("prompt", "messages", "content"),
    [
        ("the cat", USER, "the cat"),
        (json.dumps(PREFILLED), PREFILLED, "userthe catThe dog ran in the"),
        (repr(PREFILLED), PREFILLED, "userthe catThe dog ran in the"),
    ],
)
@pytest.mark.parametrize("bos", [True, False])
def test_the_ids_are_the_templates_and_the_content_is_what_the_user_wrote(
    model, tmp_path, prompt, messages, content, bos
):
    prepared = PreparedStudy(load_study(write_test_study(tmp_path, model, model={"chat": True, "bos": bos})))
    ids = prepared.ids_of(prompt)
    assert list(ids) == templates_ids(model, messages)
    written = [position for position in range(len(ids)) if position not in ids.template]
    assert prepared.source.decode([ids[position] for position in written]) == content
    assert "Today is 26 Jul 2024. the cat" in prepared.source.decode(ids[: written[0]])


@pytest.mark.parametrize("rule", ["all", "content", "last"])
def test_a_test_in_chat_equals_hooks(model, tmp_path, rule):
    session, oracle = twinlens.load(model=model, chat=True, store=tmp_path), by_hooks(model)
    u = torch.nn.functional.normalize(torch.from_numpy(drawn(D_MODEL)), dim=0)
    tasks = [("the cat", "The", "one"), (PREFILLED, "park", "mat")]
    rows = session.test(tasks, layer=1, direction=u, positions=rule, controls=0).rows.filter(condition="edit")
    assert rows["target"].to_list() == ["The", " park"]  # the template trims the prefill's space
    for row, messages in zip(rows.to_dicts(), (USER, PREFILLED), strict=True):
        ids, positions = templates_ids(model, messages), row["positions"]
        deltas = {("resid", 1): lambda h: -(h @ u)[:, None] * u}
        assert row["effect"] == pytest.approx(
            oracle.effect(ids, row["target"], row["foil"], positions, deltas), abs=1e-4
        )
        if rule == "content":
            assert (
                oracle.tokenizer.decode([ids[p] for p in positions])
                == "".join(m["content"] for m in messages).strip()
            )
        else:
            # A template's special tokens are sinks only by their norm.
            assert positions == {"all": list(range(1, len(ids))), "last": [len(ids) - 1]}[rule]


@pytest.fixture(scope="module")
def store(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    sections = {"sae": {}, "concepts": {"corpus": "texts.txt"}, "causal": {}, "model": {"chat": True}}
    twinlens.run(write_lens_study(folder, model, **sections), folder / "store")
    return folder / "store"


@pytest.mark.slow
def test_every_experiment_pools_and_peaks_over_the_content(model, store):
    results = twinlens.open(store)
    for table in ("prompts", "tasks", "lens_prompts", "cue_reads"):
        for prompt, ids in results.sql(f"SELECT prompt, token_ids FROM {table} LIMIT 3").rows():
            assert ids == templates_ids(model, [{"role": "user", "content": prompt}])
    marked = "JOIN template_tokens USING (source, text_id)"
    inside = "list_contains(template_positions, position)"
    assert results.sql(f"SELECT count(*) > 0, bool_or({inside}) FROM activations {marked}").row(0) == (
        True,
        False,
    )
    assert not results.sql(f"SELECT bool_or({inside}) FROM token_stats {marked} WHERE is_final").item()
    edits = results.sql(
        f"""SELECT policy, bool_and({inside}), bool_or({inside}) FROM effects JOIN template_tokens ON text_id = task
            WHERE source = 'task' AND experiment = 'causal' AND (active OR policy = 'final_token') GROUP BY ALL"""
    )
    assert sorted(edits.rows()) == [("final_token", True, True), ("max_feature_activation", False, False)]
    assert not results.sql("SELECT bool_or(masked) FROM cue_reads").item()
    assert results.sql("SELECT tokens[1] FROM corpus_passages ORDER BY passage LIMIT 1").item() == "The"


@pytest.mark.slow
def test_a_live_edit_repeats_a_stored_one_and_pages_mark_the_template(store, open_page, tmp_path):
    store = shutil.copytree(store, tmp_path / "store")
    sql = """FROM effects WHERE experiment = 'causal' AND condition = 'edit' AND own_target AND active
             AND mode = 'ablate' AND policy = 'max_feature_activation' ORDER BY task"""
    row = twinlens.open(store).sql(sql).row(0, named=True)
    layer, [feature] = row["layer"], row["features"]
    again = twinlens.probe("tiny", layer, feature, row["prompt"], row["target"], store=store)
    assert again["effect"].item() == pytest.approx(row["effect"], abs=1e-4)
    page = open_page(store, "features", layer=layer, feature=feature, view="Where it fires")
    assert any('title="Chat template"' in html for html in page.markup)
    assert any(re.search(r"at position \d+, ⟨", html) for html in open_page(store, "lens_explorer").markup)


def test_another_template_gives_every_unit_that_runs_the_model_another_name(model, tmp_path):
    other = with_template(model, tmp_path / "other", TEMPLATE + "{# the same ids #}")
    test = {"layer": 1, "direction": "u.npy"}
    names = [
        unit_names(write_test_study(tmp_path, each, test, model={"chat": True})) for each in (model, other)
    ]
    assert not set(names[0]["tests"]) & set(names[1]["tests"])


def test_check_marks_the_templates_tokens(model, tmp_path, cli):
    study = write_test_study(tmp_path, model, {"layer": 1, "direction": "u.npy"}, model={"chat": True})
    code, out, _ = cli("check", study)
    assert code == 0 and f'⟨"{END}"=0⟩' in out and '⟩ "The"=' in out


def test_a_prompt_that_is_under_the_template_already_is_pointed_out(model, tmp_path, caplog):
    prepared = PreparedStudy(load_study(write_test_study(tmp_path, model, model={"chat": True})))
    prepared.ids_of(prepared.source.decode(prepared.ids_of("the cat")))
    assert caplog.text.count("gets it twice") == 1


def test_a_tokenizer_without_a_template_is_refused(tiny_folder, tmp_path, cli):
    study = write_test_study(
        tmp_path, tiny_folder(), {"layer": 1, "direction": "u.npy"}, model={"chat": True}
    )
    code, _, error = cli("check", study)
    assert code == 2 and "has no chat template" in error


@pytest.mark.parametrize(
    ("prompt", "chat", "words"),
    [
        (USER, False, "chat = true"),
        ([{"role": "user"}], True, "a role and a content"),
        ([{"role": "Assistant", "content": "a"}], True, "Write 'assistant'"),
        ([{"role": "judge", "content": "a"}], True, "Unknown role"),
        ('[{"role": "user", "content": "a"', True, "cannot be read as one"),
    ],
)
def test_bad_messages_are_refused(model, tmp_path, prompt, chat, words):
    with pytest.raises(TwinLensError, match=words):
        twinlens.load(model=model, chat=chat, store=tmp_path).test(
            [(prompt, "a")], layer=0, direction=drawn(D_MODEL)
        )


@pytest.mark.real_model
def test_a_direction_is_tested_in_chat_on_smollm_instruct(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    session, oracle = twinlens.load(model=name, chat=True, store=tmp_path), by_hooks(name)
    u = session.direction(["Answer in French: hello"], ["Answer in English: hello"], layer=25)
    prefilled = [{"role": "user", "content": "Name a colour."}, {"role": "assistant", "content": "One is"}]
    result = session.test(
        [("Say hello in French.", "Bonjour"), (prefilled, " blue")], layer=25, direction=u, controls=1
    )
    unit = torch.from_numpy(u / np.linalg.norm(u))
    deltas = {("resid", 25): lambda h: -(h @ unit)[:, None] * unit}
    first = [{"role": "user", "content": "Say hello in French."}]
    for row, messages in zip(
        result.rows.filter(condition="edit").to_dicts(), (first, prefilled), strict=True
    ):
        ids = templates_ids(name, messages)
        assert (
            result._reader.query("SELECT token_ids FROM test_tasks WHERE task = ?", [row["task"]])
            .item()
            .to_list()
            == ids
        )
        assert row["effect"] == pytest.approx(
            oracle.effect(ids, row["target"], None, row["positions"], deltas), abs=1e-4
        )


def test_a_templates_special_tokens_are_edited_and_so_is_one_that_ends_the_prompt(tiny_folder, tmp_path):
    folder = with_template(
        tiny_folder(), tmp_path / "model", TEMPLATE.replace("assistant:\n", "assistant:" + END)
    )
    session, u = twinlens.load(model=str(folder), chat=True, store=tmp_path / "store"), drawn(D_MODEL)
    result = session.test(
        [("the cat", " sat")], direction=u, layer=3, mode="inject", coefficient=4.0, controls=0
    )
    [task], unit = result.view("claim_tasks").to_dicts(), torch.from_numpy(u / np.linalg.norm(u))
    ids = task["token_ids"]
    assert ids[-1] == 0 and ids.count(0) == 3 and task["positions"] == list(range(1, len(ids)))
    expected = by_hooks(folder).effect(
        ids, " sat", None, task["positions"], {("resid", 3): lambda _: 4 * unit}
    )
    assert result.summary["mean_effect"].item() == pytest.approx(expected, abs=1e-4) and abs(expected) > 0.01
