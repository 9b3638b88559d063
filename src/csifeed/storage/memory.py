"""Refusing work that cannot fit in memory before it starts."""

import psutil

from csifeed.errors import CsifeedError

MEMORY_BYTES = psutil.virtual_memory().total


def check_fits(size: int, what: str) -> None:
    if size > MEMORY_BYTES:
        raise CsifeedError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{MEMORY_BYTES / 1e9:.1f} GB of memory"
        )
