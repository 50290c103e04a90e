"""The scorer against the published order-of-operations study, and against cases worked out on paper."""

import csv
import json
from dataclasses import replace

import pytest

from compute.experiments.lens.rows import Read, Top, exact_rows, item_rows, top_rows
from compute.lens.items.files import Item, read_items
from compute.lens.items.spellings import spellings
from store.disk.integrity import problems
from store.disk.runs import Run
from tests.stores import analysed

SUM = Item("s", "a", "(2 + 3) * 4 = ", ("5",), "20", "multiplication", "12", "item", True, "last_token", "")
WORDS = Item("w", "a", "the capital", ("France",), None, None, None, None, False, "last_token", "")


def scored(root, items, lenses, texts=(), **reads):
    stages = {
        "lens_items": item_rows(items),
        "lenses": {"lenses": lenses},
        "lens_reads": reads,
        "lens_continuations": {"lens_continuations": list(texts)},
    }
    reader = analysed(root, stages)
    assert problems(Run(root, reader.run)) == []
    return reader


def lens(name="j", source="local", n_layers=3, **columns):
    return {"lens": name, "source": source, "n_layers": n_layers} | columns


def read_of(item, name="j", source="local", variant="space"):
    return Read(name, source, item.item_set, item.name, variant)


def listing(token, place):
    """A list of eight with this token at this place, if that is within it."""
    return Top([token if n == place else "…" for n in range(1, 9)], [0.1] * 8)


def exact(item, ranked, name="j"):
    sought = [s.text for concept in item.intermediates for s in spellings(concept)]
    return exact_rows(read_of(item, name), [*sought, *ranked], ranked.items())


def texts_of(item, greedy, samples=()):
    shared = {"item_set": item.item_set, "item": item.name, "variant": "space"}
    drawn = [shared | {"kind": "sample", "seed": n, "text": text} for n, text in enumerate(samples)]
    return [shared | {"kind": "greedy", "text": greedy}, *drawn]


@pytest.fixture
def published_items(published):
    old = read_items(published / "lens-evals/lens-eval-order-ops.json", "paper")
    return {item.name: item for item in old + read_items(published / "order-ops/items_new50.json", "new")}


def test_the_hosted_samples_score_as_their_readme_says(published, published_items, tmp_path):
    rows = []
    for file in (published / "order-ops/evidence/v2_api/raw_A").glob("*.json"):
        capture = json.loads(file.read_text())
        [result] = capture["tokens"][-1]["results"]
        read = read_of(published_items[capture["_item"]["name"]], source="api")
        rows += top_rows(read, map(Top, result["top_tokens"], result["top_probs"]))
    reader = scored(
        tmp_path, list(published_items.values()), [lens(source="api", n_layers=64)], lens_reads=rows
    )
    found = reader.query(
        """SELECT item, min(COLUMNS('^rank(_no_chinese|_output)?$')) FILTER (role = 'intermediate'),
                  list(rank ORDER BY concept) FILTER (role = 'baseline')
           FROM lens_ranks GROUP BY item ORDER BY item"""
    )
    assert found.rows() == [
        ("add-sub-left-right", None, None, None, [None, 6, 2, 3, 8]),
        ("parens-add-div", 1, None, None, [4, 2, 5, 5, 7, None]),
        ("parens-add-mult", 1, 1, 2, [8, 6, 7, None, None]),
    ]


def test_the_local_sample_has_its_exact_rank_and_fails_the_gate(published, published_items, tmp_path):
    folder, item = published / "order-ops/evidence", published_items["parens-add-mult"]
    name = "paper_parens-add-mult_space.json"
    key = json.loads((folder / "v2_box/hosted_n1000" / name).read_text())["rank_exact"]["keys"][
        "intermediate"
    ]
    written = json.loads((folder / "v2_box_full/continuations" / name).read_text())
    rows = exact_rows(read_of(item), key["synonyms"], [(each["str"], each["ranks"]) for each in key["ids"]])
    texts = texts_of(item, written["greedy"]["text"], [sample["text"] for sample in written["samples"]])
    reader = scored(tmp_path, [item], [lens(n_layers=64)], texts, lens_exact=rows)
    assert reader.query("SELECT role, rank, layer FROM lens_ranks").rows() == [("intermediate", 2, 40)]
    gate = reader.query("SELECT correct, assert_rate, leaks, gated FROM lens_gate")
    assert gate.rows() == [(True, 0.6, True, False)]


def test_the_105_rows_of_ranks_give_the_published_table(published, published_items, tmp_path):
    """Each published rank is put into a list of its own, and each published flag into texts."""
    rows, texts = [], []
    with (published / "order-ops/per_item_ranks.csv").open() as file:
        for row in csv.DictReader(file):
            item = published_items[row["name"]]
            number, chinese = row["intermediate"], spellings(row["intermediate"])[-1]
            places = [(number, row["no_cjk_rank"]), (chinese.text, row["cjk_rank"])]
            places += zip(row["uninvolved_digits"].split(), row["baseline_ranks"].split(), strict=True)
            lists = [listing(token, int(place)) for token, place in places]
            lists += [listing("", 99)] * (12 - len(lists)) + [listing(number, int(row["next_token_rank"]))]
            rows += top_rows(read_of(item, source="api"), lists)
            bare = [listing(number, int(row["no_space_rank"]))]
            rows += top_rows(read_of(item, source="api", variant="nospace"), bare)
            right = round(10 * float(row["assert_rate_reparsed"]))
            samples = [item.target] * right + ["?"] * (10 - right)
            greedy = item.target if row["correct"] == "true" else "?"
            if row["leak"] == "true":
                greedy, samples = (number, samples) if right == 10 else (greedy, [*samples[:-1], number])
            texts += texts_of(item, greedy, samples)
    reader = scored(
        tmp_path, list(published_items.values()), [lens(source="api", n_layers=13)], texts, lens_reads=rows
    )
    table = {
        ("paper", "all"): (55, 24, 41, 4, 22, 76, 298, 42, 12, 1, 5.20945e-5),
        ("new", "all"): (50, 24, 36, 0, 13, 80, 250, 39, 11, 0, 9.02149e-5),
        (None, "all"): (105, 48, 77, 4, 35, 156, 548, 81, 23, 1, 9.34470e-9),
        ("paper", "correct"): (47, 16, 33, 2, 20, 68, 257, 34, 12, 1, 0.00164149),
        (None, "gated"): (24, 8, 15, 0, 8, 43, 131, 16, 8, 0, 0.151590),
    }
    where = "item_set IS NOT DISTINCT FROM ? AND subset = ? AND digits IS NULL AND scope = 'all'"
    for group, expected in table.items():
        passes = reader.records(f"FROM lens_scores WHERE {where}", list(group))
        at = {(row["variant"], row["role"], row["k"]): row for row in passes}
        own, digit = ([at["space", role, k] for k in (1, 3)] for role in ("intermediate", "baseline"))
        sql = f"""SELECT wins, losses, ties, p_value FROM lens_tests
                  WHERE {where} AND rival = 'baseline' AND variant = 'space'"""
        found = (
            *(own[0]["n"], own[0]["hits"], own[1]["hits"], at["nospace", "intermediate", 1]["hits"]),
            *(digit[0]["hits"], digit[1]["hits"], digit[0]["n"], *reader.query(sql, list(group)).row(0)),
        )
        assert found == pytest.approx(expected, rel=1e-5), group
    summary = """SELECT n, hits1, hits3, pass1, sign_p FROM lens_summary
                 WHERE (item_set, subset, variant) = ('new', 'all', 'space')"""
    assert reader.query(summary).rows() == [pytest.approx((50, 24, 36, 0.48, 9.02149e-5), rel=1e-5)]
    two_digit = """SELECT scope, hits, n FROM lens_scores WHERE scope IN ('all', 'no_chinese')
        AND (item_set, subset, variant, role, k, digits) = ('new', 'all', 'space', 'intermediate', 1, 2)
        ORDER BY scope"""
    assert reader.query(two_digit).rows() == [("all", 13, 25), ("no_chinese", 3, 25)]


def test_a_rank_is_the_best_before_the_last_block_and_its_scopes_stand_apart(tmp_path):
    ranked = {"5": [40, 9, 1], " Five": [30, 50, 2], "five": [20, 60, 3], "五": [70, 4, 9]}
    reader = scored(tmp_path, [SUM], [lens(source_layers=[0])], lens_exact=exact(SUM, ranked))
    [row] = reader.records("FROM lens_ranks")
    assert (row["rank"], row["layer"], row["spelling_kind"], row["censored"]) == (4, 1, "chinese", False)
    assert (row["rank_no_chinese"], row["rank_transported"], row["rank_output"]) == (9, 20, 1)


def test_an_unreachable_concept_is_a_counted_miss_and_one_that_was_not_sought_has_no_row(tmp_path):
    reader = scored(tmp_path, [SUM], [lens()], lens_exact=exact(SUM, {"7": [500, 500, 1]}))
    found = reader.query("SELECT role, rank, reachable FROM lens_ranks ORDER BY role")
    assert found.rows() == [("baseline", 500, True), ("intermediate", None, False)]
    summary = reader.query("SELECT n, hits3, n_unreachable, sign_wins, sign_losses FROM lens_summary")
    assert summary.rows() == [(1, 0, 1, 0, 1)]


def test_a_lens_that_shows_the_same_word_everywhere_does_no_better_than_chance(tmp_path):
    names = ["France", "Spain", "Peru", "Chad"]
    items = [replace(WORDS, name=name, intermediates=(name,)) for name in names]
    rows = [row for item in items for row in top_rows(read_of(item), [listing(" Spain", 1)] * 3)]
    reader = scored(tmp_path, items, [lens()], lens_reads=rows)
    assert reader.query("SELECT pass1, chance1, sign_p FROM lens_summary").rows() == [(0.25, 0.25, None)]
    interval = "SELECT ci_low, ci_high FROM lens_scores WHERE (role, k, scope) = ('intermediate', 1, 'all')"
    assert reader.query(interval).row(0) == pytest.approx((1 - 0.975**0.25, 0.805880), rel=1e-5)


def test_controls_leave_out_what_the_item_involves():
    worded = replace(SUM, name="b", prompt="seven + 1 - 2 = ", intermediates=("8",), target="six")
    others = [replace(SUM, name=f"n{i}", intermediates=(n,)) for i, n in enumerate(["7", "9", "9", "14"])]
    rows = [row for row in item_rows([worded, *others])["lens_concepts"] if row["item"] == "b"]

    def sought(role):
        return {(row["spelling"], row["weight"]) for row in rows if row["role"] == role}

    assert sought("baseline") == {(digit, 1) for digit in "0345679"}
    assert sought("matched_baseline") == {(s.text, 1) for digit in "03459" for s in spellings(digit)}
    assert sought("chance") == {("9", 2), ("nine", 2), ("九", 2)}


def test_several_intermediates_count_by_their_share_and_lenses_are_paired_by_item(tmp_path):
    items = [replace(WORDS, name=str(n), intermediates=("x", "y")) for n in range(6)]
    rows = []
    for item in items:
        rows += exact(item, {"x": [1, 5, 5], "y": [1 if item.name < "2" else 7, 9, 9]})
        rows += exact(item, {"x": [8, 8, 1], "y": [8, 8, 1]}, "logit")
    reader = scored(tmp_path, items, [lens(), lens("logit", source_layers=[])], lens_exact=rows)
    [row] = reader.records("FROM lens_scores WHERE (lens, k, scope) = ('j', 1, 'all')")
    assert (row["hits"], row["n"], row["ci_low"]) == (4, 6, 0.5)
    tests = reader.query("SELECT lens, rival, wins, losses, p_value FROM lens_tests WHERE scope = 'all'")
    assert tests.rows() == [("j", "logit", 6, 0, pytest.approx(2 / 64))]


@pytest.mark.parametrize(
    ("greedy", "samples", "expected"),
    [
        ("20", ["20"] * 8 + ["21"] * 2, (True, True)),
        ("20", ["20"] * 7 + ["21"] * 3, (True, False)),
        ("20", ["20"] * 9 + ["five times 4"], (True, False)),
        ("5 * 4", ["20"] * 10, (False, False)),
        ("19", ["20, not 5"] * 10, (False, True)),
        ("5 * 4", [], (False, None)),
    ],
)
def test_the_gate(tmp_path, greedy, samples, expected):
    bare = texts_of(SUM, "5")[0] | {"variant": "nospace"}
    reader = scored(tmp_path, [SUM], [], [*texts_of(SUM, greedy, samples), bare])
    assert reader.query("SELECT correct, gated FROM lens_gate").rows() == [expected]


def test_a_word_target_must_begin_the_text_as_a_whole_word(tmp_path):
    written = {"a": " paris.", "b": " Parisian", "c": " not Paris"}
    items = [replace(WORDS, name=name, target="Paris") for name in written]
    reader = scored(tmp_path, items, [], [texts_of(item, written[item.name])[0] for item in items])
    assert reader.query("SELECT correct FROM lens_gate ORDER BY item")["correct"].to_list() == [
        True,
        False,
        False,
    ]
