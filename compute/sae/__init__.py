"""Sparse-autoencoder dictionaries: encoding, file formats and training."""
