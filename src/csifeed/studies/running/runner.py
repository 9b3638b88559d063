"""Running a study file, here or on a Dask cluster."""

from functools import partial
from pathlib import Path

from csifeed.arguments import checked
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.studies.findings import Failure
from csifeed.studies.results import Results
from csifeed.studies.running.cache import Cache
from csifeed.studies.running.cell_study import run_cell_study
from csifeed.studies.running.data import prepare
from csifeed.studies.running.dispatch import run_jobs
from csifeed.studies.running.feasibility import check_feasible
from csifeed.studies.running.folder import claim, save
from csifeed.studies.running.jobs import Job, Outcome, baseline_label, plan, run_job
from csifeed.studies.running.study_file import read_study, read_toml
from csifeed.studies.scoring.summary import Scored, summarize
from csifeed.training.run import usable_device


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
    store = Cache(Path(cache or out / "cache").resolve())
    if "cell" in read_toml(path):
        if full or test or device != "cpu":
            raise CsifeedError("a study of a cell runs on the CPU, and has no [full] or test file")
        return run_cell_study(path, out, force, store, scheduler)
    study = read_study(path, full)
    description = study.model_dump(mode="json", exclude={"full"}, exclude_defaults=True)
    other_test = None if test is None else Path(test).absolute()
    if other_test is not None:
        description["scored_on"] = str(test)
    force = claim(out, description, force)
    data_folder = Path(data_folder or path.parent)
    jobs = plan(study, links := study.on_links(data_folder))
    plan(read_study(path, not full), links)  # a mistake under [full] should not wait for long
    baseline = baseline_label(study, jobs)
    hardware = usable_device("cpu" if scheduler else device)
    data = prepare(study, data_folder, store, other_test)
    training, _, scored_on = data.open()
    check_feasible(study, jobs, training, scored_on)
    run = partial(run_job, data=data, cache=store, device=device)
    outcomes = run_jobs(run, jobs, scheduler)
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
    save(results, out, force, scored_on)
    return results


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
                improving = any(place.still_improving for place, _ in by_seed)
                longest = longest.replace(still_improving=improving)
                scored.append((longest, [score for _, score in by_seed]))
    return scored, failures
