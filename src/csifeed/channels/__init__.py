"""Sets of channels: their layout, scaling, splitting and file."""
