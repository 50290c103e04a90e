"""One file for each experiment: it lists edits or reads, and declares its `Stage`."""
