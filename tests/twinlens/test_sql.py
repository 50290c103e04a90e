import csv
import io
import json

import polars as pl
import pytest

from store.query.formats import as_spreadsheet_csv
from tests.stores import edit_rows, make_run

AWKWARD = """SELECT target, features, NULL AS nothing, '' AS empty, 0.5 AS half, sum(layer) AS total, 1 / 0 AS infinite,
0.1::FLOAT AS single, {'a': [1.5, NULL]} AS nested, NULL::INT[] AS no_list FROM effects GROUP BY ALL"""


@pytest.fixture
def store(tmp_path):
    return make_run(tmp_path / "store", {"causal": {"effects": edit_rows(1.0, [0.5], target=" =007")}}).root


def test_json_is_one_array_of_plain_values(cli, store):
    code, out, err = cli("sql", AWKWARD, "--format", "json", "--store", store)
    assert (code, err) == (0, "") and '"total":2,' in out
    assert json.loads(out) == [
        {"target": " =007", "features": [7], "nothing": None, "empty": "", "half": 0.5, "total": 2}
        | {"infinite": None, "single": 0.1, "nested": {"a": [1.5, None]}, "no_list": None}
    ]
    assert cli("sql", "FROM prompts", "--format", "json", "--store", store)[1] == "[]\n"


def test_csv_is_exact_and_a_files_ending_chooses_its_format(cli, store, tmp_path):
    for name in ("rows.CSV", "rows.parquet"):
        assert cli("sql", AWKWARD, "--out", tmp_path / name, "--store", store)[:2] == (0, "")
    row = (tmp_path / "rows.CSV").read_text().splitlines()[1]
    assert row == ' =007,[7],,"",0.5,2,inf,0.1,"{""a"":[1.5,null]}",'
    assert pl.read_parquet(tmp_path / "rows.parquet")["target", "features"].rows() == [(" =007", [7])]


def test_a_table_shows_spaces_and_says_when_it_is_cut(cli, store):
    code, out, err = cli("sql", "SELECT range AS n, ' a' || chr(27) AS t FROM range(1001)", "--store", store)
    assert code == 0 and "first 1,000 rows" in err
    assert out.splitlines()[2::999] == ["  0  ' a\\x1b'", "999  ' a\\x1b'"]


def test_a_refused_query_leaves_the_file_alone(cli, store, tmp_path):
    (file := tmp_path / "kept.csv").write_text("kept")
    code, out, err = cli("sql", "DROP VIEW effects", "--out", file, "--store", store)
    assert (code, out, file.read_text()) == (2, "", "kept") and "Only one statement" in err


def test_a_spreadsheet_gets_text_as_text():
    risky = ["=1+1", "+1", "-x", "@a", " Paris", "\tx", "007", "1/2", "TRUE", "SEPT2", "May 5", "'s", "$5"]
    safe = ["Paris", "May I", "a;=1", "北京", "true love"]
    rows = pl.DataFrame({"=t": risky + safe}).with_columns(n=-1.5)
    heading, *cells = csv.reader(io.StringIO(as_spreadsheet_csv(rows).decode("utf-8-sig")))
    assert heading == ["'=t", "n"] and as_spreadsheet_csv(rows).startswith(b"\xef\xbb\xbf")
    assert cells == [[text, "-1.5"] for text in ["'" + text for text in risky] + safe]
