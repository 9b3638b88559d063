"""The 5G NR codebooks at rank 1, from TS 38.214 and TS 38.212 (v19.4.0)."""
