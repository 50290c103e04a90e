"""A study's tables: its `columns`, what `check` says of them, and the work that planning them takes."""

import io
import json
import re
import sys
import tomllib

import pytest

import twinlens
from compute.experiments.featurelens.protocol import other_targets
from compute.experiments.lens.inputs import item_sets
from compute.experiments.lens.rows import item_rows
from compute.inputs.prompts import held_out
from compute.lens.items.files import Item
from compute.running.declared import STEPS
from compute.running.plan import name_units, plan
from compute.study.file import Study, load_study
from compute.study.prepared import PreparedStudy
from store.errors import TwinLensError
from tests.studies import TASKS, write_csv


def units(study):
    prepared = PreparedStudy(load_study(study))
    return name_units(plan(STEPS, prepared), prepared)


def rehead(path, header):
    path.write_text(header + "\n" + path.read_text().partition("\n")[2])


@pytest.fixture
def whole_study(tiny_study):
    """Changes -> a study that names a table of each kind."""

    def write(concepts=(), **changes):
        sections = {
            "concepts": {"corpus": "corpus.csv", **dict(concepts)},
            "readout": {"items": ["items.csv"]},
        }
        study = tiny_study(**sections | changes)
        if not (study.parent / "items.csv").exists():
            write_csv(study.parent / "corpus.csv", ["text", "url"], [("The cat sat", "x")])
            write_csv(study.parent / "items.csv", ["prompt", "intermediate"], [("The cta", "cat")])
        return study

    return write


@pytest.mark.parametrize(
    ("file", "header", "section", "line"),
    [
        (
            "prompts",
            "Sentence,label,pair_id",
            "concepts",
            'columns = { text = "Sentence", concept = "label" }',
        ),
        (
            "tasks",
            "clean_prefix,clean_answer,concept,patch_prefix,patch_answer",
            "causal",
            'columns = { prompt = "clean_prefix", target = "clean_answer" }',
        ),
        ("corpus", "content,url", "concepts", 'corpus_columns = { text = "content" }'),
        ("items", "question,bridge", "readout", 'columns = { prompt = "question", intermediate = "bridge" }'),
        ("items", "prompt,bridge", "readout", 'columns = { intermediate = "bridge" }'),
    ],
)
def test_the_suggested_line_makes_a_table_read_as_if_renamed(whole_study, file, header, section, line):
    before = units(study := whole_study())
    rehead(study.parent / f"{file}.csv", header)
    with pytest.raises(TwinLensError) as caught:
        units(study)
    assert str(caught.value).endswith(f"under [{section}]: {line}")
    assert all(repr(heading) in str(caught.value) for heading in header.split(","))
    kept = {"items": ["items.csv"]} if section == "readout" else {}
    assert units(whole_study(**{section: kept | tomllib.loads(line)})) == before


def test_each_file_of_items_may_have_its_own_columns(whole_study):
    folder = whole_study().parent
    (folder / "more.jsonl").write_text(json.dumps({"q": "The dgo", "hidden": ["dog"]}))
    more = {"source": "more.jsonl", "columns": {"prompt": "q", "intermediates": "hidden"}}
    sets = item_sets(PreparedStudy(load_study(whole_study(readout={"items": ["items.csv", more]}))))
    assert [(item.prompt, item.intermediates) for item in sets.items] == [
        ("The cta", ("cat",)),
        ("The dgo", ("dog",)),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sentence": "text"}, "has no field sentence. Left of each = stands one of text, concept, pair_id"),
        ({"text": " "}, "text has no heading"),
        ({"pair_id": "twin"}, "prompts.csv has no column 'twin'; found 'text', 'concept', 'pair_id'"),
    ],
)
def test_a_bad_mapping(tiny_study, columns, message):
    with pytest.raises(TwinLensError, match=re.escape(message)):
        units(tiny_study(concepts={"columns": columns}))


def test_columns_are_stored_with_the_study(whole_study):
    stored = load_study(whole_study(concepts={"columns": {"text": "s"}})).public_settings()
    assert Study.model_validate(stored).concepts.columns == {"text": "s"}


def test_check_tells_the_reading_of_pair_ids_and_the_unused_columns(cli, whole_study):
    study = whole_study()
    rehead(study.parent / "tasks.csv", "prompt,target,concept,corrupted_prompt")
    code, out, _ = cli("check", study)
    assert code == 0 and "prompts.csv: pair_id is read as joining paraphrases within a concept" in out
    assert "tasks.csv: no field uses the column 'corrupted_prompt'." in out
    assert out.count("corpus.csv: no field uses the column 'url'.") == 1


def test_check_prints_any_script_in_an_ascii_locale(cli, whole_study, monkeypatch):
    study = whole_study()
    write_csv(study.parent / "items.csv", ["prompt", "intermediate"], [("The cta", "猫")])
    with monkeypatch.context() as patched:
        patched.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
        assert cli("check", study)[0] == 0
    assert "猫".encode() in out.buffer.getvalue()


def test_repeating_the_tasks_changes_no_unit(tiny_study, caplog):
    before = units(study := tiny_study())
    write_csv(study.parent / "tasks.csv", ["prompt", "target", "concept"], sorted(TASKS * 4, key=TASKS.index))
    assert units(study) == before and "18 of 24 rows are left out" in caplog.text


@pytest.mark.slow
def test_repeating_the_tasks_under_other_ids_changes_no_p_value(tiny_study, tiny_store, tmp_path):
    study = tiny_study()
    write_csv(
        study.parent / "tasks.csv",
        ["id", "prompt", "target", "concept"],
        [(n, *t) for n, t in enumerate(TASKS * 4)],
    )
    tests = "SELECT * EXCLUDE (unit) FROM paired_tests WHERE experiment = 'causal' ORDER BY ALL"
    repeated = twinlens.run(study, tmp_path / "store").sql(tests)
    assert len(repeated) and repeated.equals(twinlens.open(tiny_store).sql(tests))


def test_tasks_that_differ_in_a_space_are_both_kept_and_pointed_out(tiny_study, caplog):
    study = tiny_study()
    write_csv(
        study.parent / "tasks.csv",
        ["prompt", "target", "concept"],
        [*TASKS, ("The dog sat on the ", "mat", "animals")],
    )
    assert len(PreparedStudy(load_study(study)).cases) == 7
    assert "row 8 differs from tasks.csv, row 2 only in spaces" in caplog.text


def calls(function, *arguments):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return count


def distinct_items(n):
    return [
        Item("s", str(i), f"w{i + 1} is", (f"w{i}",), None, None, None, None, False, "last_token", "")
        for i in range(n)
    ]


@pytest.mark.slow
def test_planning_items_grows_in_proportion_to_their_number():
    assert calls(item_rows, distinct_items(1000)) < 3.5 * calls(item_rows, distinct_items(333))


def test_a_large_set_gives_each_item_its_own_chance_concepts():
    chance = {}
    for row in item_rows(distinct_items(300))["lens_concepts"]:
        if row["role"] == "chance":
            chance.setdefault(int(row["item"]), set()).add(row["concept"])
    assert all(len(own) == 24 and not own & {f"w{i}", f"w{i + 1}"} for i, own in chance.items())
    assert len(set().union(*chance.values())) == len(chance) == 300


@pytest.mark.slow
def test_reading_prompts_and_tasks_grows_in_proportion_to_their_number(tiny_study):
    def work(n):
        study = tiny_study()
        prompts = [(f"the cat x{i} {c} {w}", c, i) for i in range(n) for c in "ab" for w in "vw"]
        write_csv(study.parent / "prompts.csv", ["text", "concept", "pair_id"], prompts)
        tasks = [(f"the dog {i}", f" t{i}", "ab"[i % 2]) for i in range(n)]
        write_csv(study.parent / "tasks.csv", ["prompt", "target", "concept"], tasks)
        prepared = PreparedStudy(load_study(study))
        assert prepared.source
        return calls(lambda: (other_targets(prepared), held_out(list(prepared.prompts), 0)))

    assert work(160) < 4.4 * work(40)
