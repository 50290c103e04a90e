"""Results as sentences, the same in the terminal, on the pages and in the report."""
