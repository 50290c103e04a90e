import csv
import json
import shutil

import pytest

from compute.published.importing import import_path
from store.errors import TwinLensError
from store.hashing import file_sha256
from store.query.reader import Reader
from tests.published_files import HOSTED, ITEMS, capture, write_evidence, write_json


def imported(folder, root, *items):
    return Reader(root, import_path(folder, root, items=items).name)


def ranks(reader, source, kind, columns="rank", lens="hosted_n1000"):
    sql = f"""SELECT {columns} FROM lens_ranks WHERE role = 'intermediate' AND variant = 'space'
              AND lens = ? AND source = ? AND rank_kind = ? ORDER BY item"""
    return reader.query(sql, [lens, source, kind]).rows()


def disagreements(reader, topic):
    sql = "SELECT subject, measure, stated, found FROM source_checks WHERE topic = ? AND NOT agrees"
    return set(reader.query(sql, [topic]).rows())


def count(k, n):
    return {"k": k, "n": n}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = write_evidence(tmp_path_factory.mktemp("arithmetic") / "source")
    files = sorted(folder.glob("v2_*/*/*.json"))
    listed = [{"path": path.relative_to(folder).as_posix(), "sha256": file_sha256(path)} for path in files]
    listed[0]["sha256"] = "0" * 64
    write_json(
        folder / "provenance/evidence_files.json", [*listed, {"path": "v2_api/raw_C/x.json", "sha256": "1"}]
    )
    per_item = [
        {
            "tag": "paper_a",
            "rank": 1,
            "baseline_ranks": [99] * 5 + [2],
            "hosted_n1000_rank": 2,
            "decoy_rank": 99,
        },
        {"tag": "paper_b", "rank": 4, "no_cjk_rank": 99, "next_token_rank": 1, "admissible_reparsed": False},
    ]
    write_json(folder / "results/per_item.jsonl", per_item)
    metrics = {"pass1": count(1, 3), "pass3": count(3, 3), "no_space_pass1": count(0, 3)}
    metrics |= {"baseline_pass1": count(2, 15), "baseline_pass3": count(3, 15)}
    metrics |= {"sign_test": {"wins": 2, "losses": 0, "ties": 1, "p": 0.5}}
    box = {"hosted_n1000": {"pass1": 0, "pass3": 2, "jacobian_only_pass1": 0, "top8_pass1": 1}}
    write_json(folder / "results/summary.json", {"metrics": {"all": metrics}, "box": box})
    return imported(folder, folder.parent / "store")


def test_hosted_and_local_reads_go_through_our_scorer_without_the_auxiliary_ones(small):
    columns = "rank, rank_no_chinese, rank_output"
    assert ranks(small, "api", "top8", columns) == [(1, 1, None), (3, None, 1), (None, None, 1)]
    assert ranks(small, "local", "exact", "rank, rank_transported") == [(2, 2), (3, 500), (500, 500)]
    assert ranks(small, "local", "top8", lens="pile5") == [(None,)] * 3
    sql = "SELECT subset, n, hits1, hits3 FROM lens_summary WHERE source = 'api' AND variant = 'space'"
    assert set(small.query(sql).rows()) == {("all", 3, 1, 2), ("correct", 1, 1, 1), ("gated", 1, 1, 1)}
    assert any("v2_api/raw_B (3)" in line for line in small.runs()[0].manifest().left_out)


def test_no_exact_chance_level_is_made_from_the_few_concepts_that_the_source_ranked(small):
    sql = "SELECT DISTINCT role FROM lens_scores WHERE rank_kind = 'exact'"
    assert set(small.query(sql)["role"]) == {"intermediate", "target", "decoy", "baseline"}


def test_flags_are_read_again_and_disagreements_listed(small):
    found = disagreements(small, "flags")
    assert {subject.split(" ")[0] for subject, *_ in found} == {"paper/b"}
    assert found > {
        ("paper/b (space), greedy", "first number", "7", "7.5"),
        ("paper/b (space), sample 9", "correct", "yes", "no"),
        ("paper/b (space)", "passes the gate", "yes", "no"),
    }


def test_hosted_and_local_reads_are_compared(small):
    assert disagreements(small, "hosted_and_local") == {
        ("paper/a (space)", "intermediate at rank 1 (space)", "yes", "no"),
        ("paper/a (space)", "rank of the intermediate (space)", "1", "2"),
    }


def test_the_releases_own_results_are_compared(small):
    assert disagreements(small, "results") == {
        ("paper_b", "rank", "4", "3"),
        ("both sets, all items", "pass3", "3 of 3", "2 of 3"),
        ("both sets, hosted_n1000 (local)", "top8_pass1", "1", "0"),
    }
    assert small.query("SELECT count(*) FROM source_checks WHERE topic = 'results'").item() == 8 + 7 + 4


def test_the_inventory_names_changed_and_missing_files(small):
    found = disagreements(small, "inventory")
    assert {subject for subject, measure, *_ in found if measure == "SHA-256"} == {
        "v2_api/raw_A/paper_a_nospace.json",
        "v2_api/raw_C/x.json",
        "lens hosted_n1000",
        "lens pile5",
    }
    assert ("v2_api/raw_A", "number of files", "210", "6") in found
    assert "someone" not in small.runs()[0].manifest_file.read_text()


def test_an_import_verifies_and_its_summaries_can_be_rebuilt(small, cli, tmp_path):
    store = shutil.copytree(small.root, tmp_path / "store")
    assert cli("run", "order-ops", "--analysis-only", "--store", store)[0] == 0
    assert cli("verify", "--store", store)[0] == 0
    assert (
        Reader(store)
        .query("FROM lens_summary ORDER BY ALL")
        .equals(small.query("FROM lens_summary ORDER BY ALL"))
    )


def test_a_partial_folder_imports_and_says_what_is_missing(tmp_path):
    folder = write_evidence(tmp_path / "source")
    for name in ("v2_box/hosted_n1000", "v2_box/pile5", "v2_box_full"):
        shutil.rmtree(folder / name)
    for path in [folder / "v2_api/raw_A/paper_a_nospace.json", *folder.glob("v2_box/*/paper_c_*")]:
        path.unlink()
    reader = imported(folder, tmp_path / "store")
    assert ranks(reader, "api", "top8") == [(1,), (3,)]
    assert reader.query("SELECT gated FROM lens_gate").rows() == [(None,)] * 2
    said = " ".join(reader.runs()[0].manifest().left_out)
    for words in (
        "v2_box/pile5 0 of 210",
        "such as paper/a (nospace)",
        "2 captures",
        "unknown, not failed",
    ):
        assert words in said


@pytest.fixture
def captures(tmp_path):
    for item in ITEMS:
        record = capture(item, "space", HOSTED[item["name"]], "mine")
        write_json(tmp_path / f"out/mine_{item['name']}_space.json", record)
    for name in (".lock", ".request-times", "notes.json"):
        (tmp_path / "out" / name).write_text("no capture")
    return tmp_path / "out"


def test_fresh_captures_are_scored_at_their_own_position(captures, tmp_path):
    verse = {"name": "d", "prompt": "a\nb", "intermediates": ["rose"], "position_rule": "last_newline"}
    record = capture(verse, "as_given", {}, "mine")
    record["_item"]["position"] = 1
    record["tokens"][1]["results"][0]["top_tokens"][2][4] = " Rose"
    write_json(captures / "mine_d_as_given.json", record)
    sampled = capture(ITEMS[2], "nospace", {}, "mine")
    sampled["meta"]["temperature"] = 0.8
    write_json(captures / "mine_c_nospace.json", sampled)
    reader = imported(captures, tmp_path / "store", write_json(tmp_path / "renamed.json", [*ITEMS, verse]))
    assert ranks(reader, "api", "top8", lens="hosted") == [(1,), (3,), (None,)]
    sql = "SELECT item, rank FROM lens_ranks WHERE role = 'intermediate' AND variant <> 'space'"
    assert reader.query(sql).rows() == [("d", 5)]
    assert "auxiliary" in reader.runs()[0].manifest().left_out[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r["tokens"].pop(), "no read of position 13"),
        (lambda r: r["tokens"][-1].update(id=0), "position 13 is not the one that was submitted"),
        (
            lambda r: r["tokens"][-1]["results"][0]["top_tokens"][1].pop(),
            "needs 8 tokens at each of 4 layers",
        ),
        (lambda r: r["meta"].update(model="made/up-instruct"), "differ in their model or lens"),
        (lambda r: r["_item"].update(bos=True), "differ in their BOS"),
        (lambda r: r["meta"].update(model="other"), "differ in their model or lens"),
        (lambda r: r["meta"]["layers_by_type"]["JACOBIAN_LENS"].reverse(), "every layer from 0"),
        (lambda r: r["_item"].update(prompt="1 + 1 = "), "does not fit item 'a'"),
        (lambda r: r["_item"].update(name="b"), "are about the same prompt"),
        (lambda r: r.pop("_item"), "mine_a_space.json has no _item"),
        (lambda r: r.update(rank_exact={}), "is a local read"),
    ],
)
def test_a_capture_that_would_be_misread_is_refused(captures, tmp_path, change, message):
    record = json.loads((captures / "mine_a_space.json").read_text())
    change(record)
    write_json(captures / "mine_a_space.json", record)
    with pytest.raises(TwinLensError, match=message):
        imported(captures, tmp_path / "store", write_json(tmp_path / "mine.json", ITEMS))
    assert not (tmp_path / "store").exists()


def test_captures_need_their_items_and_auxiliary_folders_are_refused(captures, tmp_path):
    with pytest.raises(TwinLensError, match="--items FILE"):
        imported(captures, tmp_path / "store")
    with pytest.raises(TwinLensError, match="auxiliary records"):
        imported(
            captures.rename(tmp_path / "raw_B"), tmp_path / "store", write_json(tmp_path / "mine.json", ITEMS)
        )


@pytest.mark.parametrize("with_items", [False, True])
def test_the_published_samples_give_the_published_ranks(published, tmp_path, with_items):
    folder = tmp_path / "source"
    shutil.copytree(published / "order-ops/evidence", folder / "evidence")
    with (published / "order-ops/per_item_ranks.csv").open(encoding="utf-8") as file:
        per_item = [
            {name: int(cell) if cell else None for name, cell in row.items() if name.endswith("rank")}
            | {
                "tag": f"{row['group']}_{row['name']}",
                "baseline_ranks": [*map(int, row["baseline_ranks"].split())],
            }
            for row in csv.DictReader(file)
        ]
    write_json(folder / "results/per_item.jsonl", per_item)
    reader = imported(
        folder, tmp_path / "store", *[published / "lens-evals/lens-eval-order-ops.json"] * with_items
    )
    columns = "item, coalesce(rank, 99), coalesce(rank_no_chinese, 99), coalesce(rank_output, 99)"
    assert ranks(reader, "api", "top8", columns) == [
        ("add-sub-left-right", 99, 99, 99),
        ("parens-add-div", 1, 99, 99),
        ("parens-add-mult", 1, 1, 2),
    ]
    baselines = """SELECT list(coalesce(rank, 99) ORDER BY concept) AS ranks FROM lens_ranks
                   WHERE role = 'baseline' AND source = 'api' GROUP BY item ORDER BY item"""
    assert reader.query(baselines)["ranks"].to_list() == [
        [99, 6, 2, 3, 8],
        [4, 2, 5, 5, 7, 99],
        [8, 6, 7, 99, 99],
    ]
    assert ranks(reader, "local", "exact") == [(2,)]
    gate = "SELECT assert_rate, leaks, gated FROM lens_gate WHERE item = 'parens-add-mult'"
    assert reader.query(gate).rows() == [(0.6, True, False)]
    sql = "SELECT DISTINCT topic, agrees FROM source_checks WHERE topic IN ('flags', 'results') ORDER BY ALL"
    assert reader.query(sql).rows() == [("flags", True), ("results", True)]


def test_captures_of_a_lens_that_skips_blocks_keep_their_block_numbers(tmp_path, open_page):
    """The API lists a lens's source blocks and the last. The intermediate is 2nd at block 3, and 1st in the output."""
    for item, model in zip(ITEMS, ("made/up", "Made/Up", "up"), strict=True):
        answer = item["intermediates"][0]
        record = capture(item, "space", {2: ["x", answer], 3: [answer]}, "mine")
        record["meta"] = {"model": model, "layers_by_type": {"JACOBIAN_LENS": [1, 2, 3, 6]}}
        write_json(tmp_path / f"out/mine_{item['name']}_space.json", record)
    reader = imported(tmp_path / "out", tmp_path / "store", write_json(tmp_path / "mine.json", ITEMS))
    assert ranks(reader, "api", "top8", "rank, layer, rank_output", "hosted") == [(2, 3, 1)] * 3
    assert reader.query("SELECT DISTINCT layer FROM lens_grid ORDER BY 1")["layer"].to_list() == [1, 2, 3, 6]
    assert "did not read layers 0, 4, 5" in " ".join(reader.runs()[0].manifest().left_out)
    assert not any(open_page(tmp_path / "store", page).error for page in ("lens_explorer", "lens_results"))
