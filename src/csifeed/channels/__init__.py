"""Data sets: simulating, reading, scaling, splitting and storing channels."""
