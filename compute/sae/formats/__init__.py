"""One module for each file format. Each offers `candidates(repository)`."""
