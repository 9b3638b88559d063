"""Quantisers, bit fields and the entropy coder."""
