"""One thing to time, and its measurement in a process of its own."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.floor import floor_seconds
from benchmarks.timing import peak_megabytes, timed, timed_command

# A process inherits its parent's peak memory, so the parent does no work itself.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "csifeed.studies.running.runner", "torch._dynamo"])

USUAL = 2000
SIZES = {"one": 1, "usual": USUAL, "tenfold": 10 * USUAL}
Prepare = Callable[[int], partial]  # from a size to the call to time, with its inputs bound


@dataclass(frozen=True)
class Job:
    """`command` is a command line with the field `{size}`. Files lie in the working folder.

    `peer` is timed at the usual size. `rival` instead names another job of the same step and data.
    """

    step: str
    subject: str
    data: str
    prepare: Prepare
    command: str | None
    sizes: dict[str, int]
    peer: tuple[str, Prepare] | None = None
    rival: str | None = None
    quality: Callable[[int, Any], float] | None = None  # of the result, at the usual size


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with _PROCESSES.Pool(1) as pool:
        return pool.apply(work, arguments)


def measure(job: Job) -> dict[str, Any]:
    """Seconds at each size, the peak memory at the largest, and the baseline and the floor."""
    row = {"step": job.step, "subject": job.subject, "data": job.data, "size": job.sizes["usual"]}
    row |= apart(_in_python, job)
    for name, size in job.sizes.items() if job.command else ():
        row[f"command_{name}_s"], row["command_peak_mb"] = timed_command(
            job.command.format(size=size)
        )
    return row


def _in_python(job: Job) -> dict[str, Any]:
    row, usual = {}, job.sizes["usual"]
    for name, size in job.sizes.items():
        row[f"python_{name}_s"], result = timed(job.prepare(size))
        if job.quality and name == "usual":
            row["quality"] = job.quality(size, result)
        del result
    row["python_peak_mb"] = peak_megabytes()
    row["floor_s"] = floor_seconds(job.prepare(usual))
    if job.peer:
        row["baseline"], prepare = job.peer
        row["baseline_s"], result = timed(prepare(usual))
        if job.quality:
            row["baseline_quality"] = job.quality(usual, result)
    return row
