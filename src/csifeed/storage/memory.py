"""Refusing work that cannot fit in memory before it starts."""

import psutil

from csifeed.errors import CsifeedError


def check_fits(size: int, what: str) -> None:
    total = psutil.virtual_memory().total
    if size > total:
        raise CsifeedError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB "
            "of memory"
        )
