"""Running jobs, here or on a Dask cluster. A job that fails loses no other."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from csifeed.errors import CsifeedError
from csifeed.studies.findings import Failure

log = logging.getLogger(__name__)

T = TypeVar("T")


def run_jobs(
    run: Callable[[Any], T], jobs: Sequence[Any], scheduler: str | None
) -> list[T | Failure]:
    guarded = partial(_guarded, run)
    if scheduler:
        return _on_cluster(guarded, jobs, scheduler)
    outcomes: list[T | Failure] = []
    for number, job in enumerate(jobs, 1):
        log.info("job %d of %d: %s", number, len(jobs), job)
        outcomes.append(guarded(job))
    return outcomes


def _guarded(run: Callable[[Any], T], job: Any) -> T | Failure:
    try:
        return run(job)
    except Exception as error:
        log.debug("%s failed", job, exc_info=True)
        cause = (
            str(error) if isinstance(error, CsifeedError) else f"{type(error).__name__}: {error}"
        )
        return Failure(job=str(job), message=" ".join(cause.split()))


def _on_cluster(run: Callable[[Any], Any], jobs: Sequence[Any], scheduler: str) -> list[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise CsifeedError("a scheduler needs Dask; install csifeed's extra `cluster`") from error
    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CsifeedError(f"no Dask scheduler answers at {scheduler}") from error
    with client:
        # The scheduler hands the job of a worker that dies to another one.
        futures = [client.submit(run, job, pure=False) for job in jobs]
        outcomes: list[Any] = []
        for job, future in zip(jobs, futures, strict=True):
            try:
                outcomes.append(future.result())
            except KilledWorker:
                outcomes.append(Failure(job=str(job), message="its workers kept dying"))
            log.info("job %d of %d ended: %s", len(outcomes), len(jobs), job)
        return outcomes
