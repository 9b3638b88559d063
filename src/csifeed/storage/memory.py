"""Refusing work that cannot fit in memory before it starts."""

import psutil

from csifeed.errors import CsifeedError


def memory_bytes() -> int:
    """The machine's memory, or what a limit on this process's address space leaves."""
    total = psutil.virtual_memory().total
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            return min(total, max(0, limit - process.memory_info().vms))
    return total


def check_fits(size: int, what: str) -> None:
    # Asking the system takes longer than reading a small batch.
    if size > 2**26 and size > (available := memory_bytes()):
        raise CsifeedError(
            f"{what} would take {size / 1e9:,.1f} GB, and there is {available / 1e9:.1f} GB of "
            "memory"
        )
