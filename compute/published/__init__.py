"""Fetching and importing the results that others have published. No torch."""
