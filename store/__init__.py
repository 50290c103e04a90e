"""Results on disk: declared tables, an atomic writer and a DuckDB reader."""
