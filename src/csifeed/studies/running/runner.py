"""Running a study file, here or on a Dask cluster."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from csifeed.arguments import checked
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.studies.findings import Failure
from csifeed.studies.reporting.output import check_output, remove_results
from csifeed.studies.results import Results
from csifeed.studies.running.cache import Cache
from csifeed.studies.running.data import prepare
from csifeed.studies.running.feasibility import check_feasible
from csifeed.studies.running.jobs import Job, Outcome, baseline_label, plan, run_job
from csifeed.studies.running.study_file import read_study
from csifeed.studies.scoring.summary import Scored, summarize
from csifeed.training.run import usable_device

log = logging.getLogger(__name__)

INCOMPLETE = "incomplete"


@checked
def run_study(
    path: PathLike,
    out: PathLike = "results",
    *,
    force: bool = False,
    cache: PathLike | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    full: bool = False,
    test: PathLike | None = None,
    data_folder: PathLike | None = None,
) -> Results:
    """Run a study file, and write its results and page into the folder `out`.

    Data sets, models and scores are kept in `cache` (by default `out/cache`), so a second run does
    only what is missing. A job that fails is listed in `Results.failures`, and the rest go on.
    Such a run replaces no better results: it goes to `out/incomplete`.
    Results of a different study in `out` are replaced only with `force`. `test` names a file to
    score in place of the study's own test channels. `scheduler` is a Dask scheduler's address, and
    `full` applies the file's `[full]` tables. Its data's paths start at `data_folder`, by default
    its own.

    Example:
        >>> study = 'data.preset = "two-path"\\nschemes = [{ name = "pca", bits = 32 }]'
        >>> _ = Path("study.toml").write_text(study)
        >>> len(cf.run_study("study.toml", "results").points)
        1
    """
    path, out = Path(path), Path(out)
    study = read_study(path, full)
    description = study.model_dump(mode="json", exclude={"full"}, exclude_defaults=True)
    other_test = None if test is None else Path(test).absolute()
    if other_test is not None:
        description["scored_on"] = str(test)
    force = force or _holds_run_of(out, description)
    check_output(out, force)
    data_folder = Path(data_folder or path.parent)
    jobs = plan(study, links := study.on_links(data_folder))
    plan(read_study(path, not full), links)  # a mistake under [full] should not wait for long
    baseline = baseline_label(study, jobs)
    hardware = usable_device("cpu" if scheduler else device)
    store = Cache(Path(cache or out / "cache").resolve())
    data = prepare(study, data_folder, store, other_test)
    training, _, scored_on = data.open()
    check_feasible(study, jobs, training, scored_on)
    run = partial(run_job, data=data, cache=store, device=device)
    outcomes = _on_cluster(run, jobs, scheduler) if scheduler else _here(run, jobs)
    scored, failures = _collect(jobs, outcomes, len(study.sweep.seeds))
    results = summarize(
        scored,
        scored_on,
        hardware,
        baseline,
        study.metric,
        training.warnings,
        study.link.warm_up,
        title=study.title,
        description=study.description,
        failures=failures,
        seeds=study.sweep.seeds,
        study=description,
    )
    folder = folder_for(results, out)
    results.save(folder, force or folder != out, scored_on)
    if folder == out:
        remove_results(out / INCOMPLETE)
    return results


def folder_for(results: Results, out: Path) -> Path:
    """`out`, unless these results lack something and it holds some that are more complete."""
    with suppress(CsifeedError):
        if results.failures and len(Results.load(out).failures) < len(results.failures):
            return out / INCOMPLETE
    return out


def _holds_run_of(out: Path, description: dict) -> bool:
    return (out / "results.json").is_file() and Results.load(out).study == description


def _here(run: Callable[[Job], Outcome], jobs: list[Job]) -> list[Outcome]:
    outcomes = []
    for number, job in enumerate(jobs, 1):
        log.info("job %d of %d: %s", number, len(jobs), job)
        outcomes.append(run(job))
    return outcomes


def _on_cluster(run: Callable[[Job], Outcome], jobs: list[Job], scheduler: str) -> list[Outcome]:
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
        outcomes: list[Outcome] = []
        for job, future in zip(jobs, futures, strict=True):
            try:
                outcomes.append(future.result())
            except KilledWorker:
                outcomes.append(Failure(job=str(job), message="its workers kept dying"))
            log.info("job %d of %d ended: %s", len(outcomes), len(jobs), job)
        return outcomes


def _collect(
    jobs: list[Job], outcomes: list[Outcome], seeds: int
) -> tuple[list[Scored], list[Failure]]:
    """Join each point's seeds. `plan` puts the seeds of one model next to each other."""
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    scored: list[Scored] = []
    for start in range(0, len(jobs), seeds):
        done = [o for o in outcomes[start : start + seeds] if not isinstance(o, Failure)]
        # A point that lacks a seed would not be paired with the others.
        if len(done) == seeds:
            for by_seed in zip(*done, strict=True):
                longest = max((place for place, _ in by_seed), key=lambda p: p.bits or 0)
                scored.append((longest, [score for _, score in by_seed]))
    return scored, failures
