"""A full-buffer downlink cell: drops, reports with rank and quality, scheduling, block errors."""
