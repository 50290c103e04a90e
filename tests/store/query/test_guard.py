import sys

import pytest
from polars.testing import assert_frame_equal

from store.errors import TwinLensError
from store.query.guard import ON_SCREEN, Limits, guarded_query
from store.query.reader import Reader
from tests.stores import edit_rows, make_run


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    root = tmp_path_factory.mktemp("guarded") / "it's a [store]"
    make_run(root, {"causal": {"effects": edit_rows(1.0, [0.5, -0.25])}}, "007")
    make_run(root, {"causal": {"effects": edit_rows(2.0)}}, "other")
    return Reader(root, "007")


def ask(reader, sql, limits=ON_SCREEN):
    return guarded_query(reader, sql, limits).rows


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("COPY effects TO '{tables}/new.csv'", "Only one statement"),
        ("COPY effects TO '{outside}'", "Only one statement"),
        ("ATTACH '{tables}/new.db'", "Only one statement"),
        ("WITH x AS (COPY effects TO '{tables}/new.csv') FROM x", "Only one statement"),
        ("EXPLAIN ANALYZE COPY effects TO '{tables}/new.csv'", "Only one statement"),
        ("SELECT 1; COPY effects TO '{tables}/new.csv'", "Only one statement"),
        ("SELECT 1; SELECT 2", "Only one statement"),
        ("FROM query($$WITH x AS (COPY effects TO '{tables}/new.csv') FROM x$$)", "function query"),
        (
            "FROM json_execute_serialized_sql(json_serialize_sql("
            "$$WITH x AS (COPY effects TO '{tables}/new.csv') FROM x$$))",
            "function json_execute_serialized_sql",
        ),
        ("INSTALL '{tables}/none.duckdb_extension'", "Only one statement"),
        ("LOAD '{tables}/none.duckdb_extension'", "Only one statement"),
        ("SET enable_external_access = true", "Only one statement"),
        ("PRAGMA version", "Only one statement"),
        ("SELECT (SELECT content FROM read_text('{outside}'))", "function read_text"),
        ("DESCRIBE FROM read_csv('{outside}')", "function read_csv"),
        ("FROM '{outside}'", "outside the store"),
        ("FROM '{tables}/../../outside.csv'", "outside the store"),
        ("FROM '{tables}/link.csv'", "outside the store"),
    ],
)
@pytest.mark.slow
def test_writes_and_outside_reads_are_stopped(tmp_path, sql, message):
    reader = make_run(tmp_path / "store", {"causal": {"effects": edit_rows(1.0)}})
    (outside := tmp_path / "outside.csv").write_text("word\nswordfish\n")
    (reader.root / "tables" / "link.csv").symlink_to(outside)
    before = contents(tmp_path)
    with pytest.raises(TwinLensError, match=message):
        ask(reader, sql.format(tables=reader.root / "tables", outside=outside))
    assert contents(tmp_path) == before


def test_a_query_is_killed_at_its_deadline(reader):
    with pytest.raises(TwinLensError, match="limit of 1 seconds"):
        ask(
            reader, "SELECT sum(a.range * b.range) FROM range(10000000) a, range(10000000) b", Limits(1, 1, 1)
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the hard memory limit needs Linux")
@pytest.mark.parametrize("sql", ["SELECT length(repeat('x', 2000000000))", "SELECT len(range(1000000000))"])
def test_one_huge_value_meets_the_memory_limit(reader, sql):
    with pytest.raises(TwinLensError, match="GiB of memory"):
        ask(reader, sql)


def test_a_result_is_limited_in_rows_and_bytes(reader):
    for n, cut in ((3, False), (10**12, True)):
        answer = guarded_query(reader, f"FROM range({n})", Limits(3, 1))
        assert (answer.rows["range"].to_list(), answer.cut) == ([0, 1, 2], cut)
    with pytest.raises(TwinLensError, match="larger than 1 MB"):
        ask(reader, "SELECT repeat('x', 2000000)", Limits(3, 1))


@pytest.mark.parametrize(
    ("sql", "first"),
    [
        (
            "WITH c AS (FROM Effects) SELECT run, sum(effect) OVER (ORDER BY effect) s FROM c ORDER BY s DESC; -- x",
            ("007", 1.25),
        ),
        (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 4) SELECT sum(i) FROM n",
            (10,),
        ),
        ("DESCRIBE edit_stats", ("run", "VARCHAR")),
        ("SUMMARIZE SELECT effect FROM effects", ("effect", "DOUBLE", "-0.25", "1.0")),
        ("PIVOT (SELECT condition FROM effects) ON condition IN ('edit', 'control') USING count(*)", (1, 2)),
        ("UNPIVOT (SELECT 1 AS a) ON a", ("a", 1)),
        (
            "SELECT 1 a, 2 a, INTERVAL 1 DAY, NULL, 'COPY; DROP' FROM unnest([1])",
            (1, 2, "1 day", None, "COPY; DROP"),
        ),
    ],
)
def test_ordinary_queries_work(reader, sql, first):
    assert ask(reader, sql).row(0)[: len(first)] == first


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (" ", "empty"),
        ("SELECT 1" + " " * 100_000, "Shorten"),
        ("SELECT '\udcff'", "UTF-8"),
        ("SELEC 1", "not valid SQL"),
        ("FROM efects", "no view efects"),
        ("SELECT efect FROM effects", "effect"),
        ("SELECT if(range < 900000, 1, error('late')) FROM range(1000000)", "late"),
    ],
    ids=range(7),
)
def test_a_mistake_is_explained(reader, sql, message):
    with pytest.raises(TwinLensError, match=message):
        ask(reader, sql, Limits(10**6, 50))


@pytest.mark.slow
def test_every_view_is_listed_and_gives_the_readers_rows(tiny_store):
    reader = Reader(tiny_store)
    with reader.connect() as connection:
        names = connection.sql("SHOW TABLES").pl()["name"].to_list()
    assert ask(reader, "SHOW TABLES")["name"].to_list() == names
    counts = " UNION ALL ".join(f"SELECT '{name}' AS name, count(*) AS n FROM {name}" for name in names)
    for sql in (counts, "FROM causal_summary"):
        assert_frame_equal(ask(reader, sql, Limits(999, 1, 120)), reader.query(sql), check_row_order=False)


def test_modules_in_the_working_directory_are_not_imported(reader, tmp_path, monkeypatch):
    for name in ("store", "compute", "duckdb", "json"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    assert ask(reader, "SELECT count(*) FROM effects").item() == 3
