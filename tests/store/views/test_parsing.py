import duckdb
import pytest

from store.query.reader import Reader
from store.views.parsing import read_by
from store.views.view import views


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("SELECT effects, 'FROM tasks' FROM Prompts -- JOIN lenses", ("prompts",)),
        ("WITH tasks AS (FROM effects) FROM tasks JOIN lenses USING (run)", ("effects", "lenses")),
        ("WITH tasks AS (FROM tasks) FROM tasks", ("tasks",)),
        ("FROM (WITH tasks AS (SELECT 1) FROM tasks), tasks", ("tasks",)),
        ('SELECT (SELECT count(*) FROM "effects") FROM range(3)', ("effects",)),
        ("DESCRIBE effects", ("effects",)),
        ("SELECT 1", ()),
    ],
)
def test_only_what_is_read_counts(sql, names):
    assert read_by(sql) == names


@pytest.mark.parametrize(
    "sql", ["SHOW TABLES", "FROM query_table('effects')", "FROM information_schema.tables"]
)
def test_a_query_that_may_read_anything_is_said_to(sql):
    assert read_by(sql) is None


@pytest.mark.slow
def test_each_view_needs_its_sources_and_no_others(tmp_path):
    """DuckDB's binder is the judge: the view is made from empty tables of those names alone."""
    empty = Reader(tmp_path)
    for view in views().values():
        with duckdb.connect() as database:
            for name in view.sources:
                database.register(name, empty.query(f"FROM {name}").to_arrow())
            database.sql(view.sql)
            for name in view.sources:
                database.unregister(name)
                with pytest.raises(duckdb.CatalogException):
                    database.sql(view.sql)
                database.register(name, empty.query(f"FROM {name}").to_arrow())
