"""Wall-clock time and peak memory, of a function and of a command."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def timed(work: Callable[[], T], seconds: float = 0.3) -> tuple[float, T]:
    """The best time of as many runs as start within `seconds`, and the last result."""
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def timed_command(command: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of `csifeed COMMAND`."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "csifeed", *command.split()]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        log = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"csifeed {command} failed: {log}")
    return time.perf_counter() - start, peak_megabytes(usage)


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """The most memory that a finished process held; by default, this one so far."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6
