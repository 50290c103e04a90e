"""Experiments that read where features fire."""
