"""Atomic writes, format versions and checksums."""
