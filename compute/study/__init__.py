"""The study file, and a study with its inputs read."""
