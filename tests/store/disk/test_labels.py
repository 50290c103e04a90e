import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import twinlens
from store.disk import labels
from store.disk.bundle import export_bundle, import_bundle
from store.disk.runs import Manifest, Run
from store.disk.writer import remove, writing
from store.errors import TwinLensError

ODD = "=1+1 <img src=x> **b** \u00e9"


def add_run(store, name, dictionary="aaa", **more):
    entries = [{"layer": 4, "id": dictionary, "width": 100, **more}, {"layer": 5, "id": "five", "width": 100}]
    with writing(run := Run(store, name)) as writer:
        writer.set_manifest(Manifest(created="2026-01-01", seed=0, provenance={"dictionaries": entries}))
    return run


@pytest.fixture
def store(tmp_path):
    for name, dictionary in (("one", "aaa"), ("two", "aaa"), ("other", "bbb")):
        add_run(tmp_path / "store", name, dictionary)
    return tmp_path / "store"


def said(store, run="one", columns="feature, kind, text, source"):
    return (
        twinlens.open(store)
        .sql(f"SELECT {columns} FROM feature_labels WHERE run = ? ORDER BY ALL", [run])
        .rows()
    )


def test_a_label_belongs_to_the_dictionary_and_outlives_a_run(store):
    results = twinlens.open(store)
    results.label(4, 7, "first", run="one")
    results.label(4, 7, ODD, run="two")
    for _ in range(2):
        results.note(4, 7, "a note", run="one")
    remove(Run(store, "two"))
    assert (
        said(store) == [(7, "label", ODD, None), (7, "note", "a note", None)] and said(store, "other") == []
    )
    results.label(4, 7, "", run="one")
    results.label(5, 1, "in every run")
    assert said(store, columns="text") == [("a note",), ("in every run",)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((4, 7, "x"), "2 dictionaries for layer 4. Say which is meant"),
        ((3, 7, "x"), "no dictionary for layer 3"),
        ((5, 100, "x"), "Choose from 0 to 99"),
        ((5, 1.5, "x"), "no feature 1.5"),
        ((5, 1, "x" * 1001), "up to 1,000 characters"),
        ((5, 1, None), "A label is a text"),
    ],
)
def test_a_label_without_a_feature_is_refused(store, given, message):
    with pytest.raises(TwinLensError, match=message):
        twinlens.open(store).label(*given)


def test_writers_at_once_lose_nothing_and_an_unseen_label_is_kept(store):
    run = Run(store, "one")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: labels.add_note(run, 4, n % 2, str(n)), range(20)))
    assert len(said(store)) == 20
    labels.set_label(run, 4, 9, "mine", seen="")
    with pytest.raises(TwinLensError, match="changed to 'mine'"):
        labels.set_label(run, 4, 9, "theirs", seen="")
    labels.remove_note(run, 4, 0, "0")
    assert len(said(store)) == 20 and (9, "label", "mine", None) in said(store)


def test_a_bundle_carries_them_and_replaces_no_label_of_its_new_store(store, tmp_path):
    run, here = Run(store, "one"), add_run(tmp_path / "new", "here")
    for feature in (1, 2):
        labels.set_label(run, 4, feature, "theirs")
    labels.add_note(run, 4, 1, "a note")
    labels.set_label(Run(store, "other"), 4, 3, "of another dictionary")
    labels.set_label(here, 4, 1, "mine")
    export_bundle(run, tmp_path / "one.zip")
    for name in ("one", "again"):
        import_bundle(tmp_path / "one.zip", here.root, name)
    assert said(here.root, "here") == [
        (1, "label", "mine", None),
        (1, "label", "theirs", "the bundle one"),
        (1, "note", "a note", None),
        (2, "label", "theirs", None),
    ]
    assert [file.name for file in (here.root / "labels").iterdir()] == ["aaa.parquet"]


def test_a_table_of_labels_stands_beside_ones_own_and_replaces_its_earlier_self(store, cli, tmp_path):
    twinlens.open(store).label(4, 7, "mine", run="one")
    for text in ("old", "dogs, mostly"):
        (file := tmp_path / "names.csv").write_text(
            f'Layer,Feature,Label\n4,7.0,"{text}"\n4,8,\n9,1,elsewhere\n'
        )
        code, out, _ = cli("labels", "one", file, "--store", store)
    assert code == 0 and "Added 1 label. Left out 1" in out
    assert said(store, "two") == [(7, "label", "dogs, mostly", "names.csv"), (7, "label", "mine", None)]
    assert "dogs, mostly" in cli("sql", "FROM feature_labels", "--store", store)[1]
    file.write_text("layer,feature,label\n4,1,fine\n4,100,beyond\n")
    code, _, error = cli("labels", "one", file, "--store", store)
    assert code == 2 and "names.csv, row 3: There is no feature 100" in error and len(said(store)) == 2


@pytest.mark.parametrize("name", ["batch-0.jsonl.gz", "export.json"])
def test_neuronpedias_explanations_need_their_dictionary_named_and_bring_a_link(store, cli, tmp_path, name):
    shared = {
        "modelId": "gpt2-small",
        "layer": "5-res-jb",
        "explanationModelName": "gpt-4o-mini",
        "embedding": [0.5],
    }
    records = [shared | {"index": "7", "description": " pets"}, shared | {"index": 8, "description": None}]
    lines = "\n".join(map(json.dumps, records)).encode()
    (file := tmp_path / name).write_bytes(
        gzip.compress(lines) if "gz" in name else json.dumps(records).encode()
    )
    code, _, error = cli("labels", "one", file, "--store", store)
    assert code == 2 and "'gpt2-small/5-res-jb'" in error and "--layer" in error
    assert cli("labels", "one", file, "--layer", 4, "--store", store)[0] == 0
    add_run(store, "stated", "ccc", neuronpedia="gpt2-small/5-res-jb")
    assert cli("labels", "stated", file, "--store", store)[0] == 0
    expected = (
        4,
        7,
        "pets",
        "Neuronpedia, by gpt-4o-mini",
        "https://www.neuronpedia.org/gpt2-small/5-res-jb/7",
    )
    for run in ("one", "stated"):
        assert said(store, run, "layer, feature, text, source, link") == [expected]


@pytest.mark.slow
def test_the_pages_show_search_and_write_them_unless_read_only(tiny_store, tmp_path, open_page, monkeypatch):
    store = shutil.copytree(tiny_store, tmp_path / "store")
    app = open_page(store, "features", layer=0, feature=7)
    app.text_input[0].set_value(ODD)
    app.click("Save the label").text_area[0].set_value("seen on plural nouns")
    assert ODD in app.click("Add the note").text and "seen on plural nouns" in app.text
    twinlens.run(tiny_store.parent / "study", store, analysis_only=True)
    for search in ("plural", "img src"):
        assert list(open_page(store, "features", search=search).tables[0]["label"]) == [ODD]
    row = labels.new_row(Run(store, "tiny"), 0, 1, "label", "x") | {"source": "Neuronpedia"}
    labels.add_from_source(store, [row | {"link": labels.neuronpedia_page("m/0-res", 1)}])
    assert [link.proto.url for link in app.run().get("link_button")] == [
        "https://www.neuronpedia.org/m/0-res/7"
    ]
    assert "seen on plural" not in app.click("Delete the note").text
    assert "seen on plural" in app.click("Bring back").text
    monkeypatch.setenv("TWINLENS_READ_ONLY", "1")
    assert not app.run().text_input and "no label or note can be written" in app.text
