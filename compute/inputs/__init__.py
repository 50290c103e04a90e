"""Users' files, read into records."""
