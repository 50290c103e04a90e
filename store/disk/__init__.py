"""A run on disk: its layout, ledger and writer, compaction and bundles."""
