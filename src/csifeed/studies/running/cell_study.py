"""A study file with a `[cell]` table. Its jobs fit one model, or run one batch of drops."""

import json
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter

from csifeed.cell.downlink import USUAL_PRECODERS, Operation, Served, serve
from csifeed.cell.drops import Drops, deployment, drop_users
from csifeed.channels.links import Links
from csifeed.channels.simulation.motion import Motion
from csifeed.errors import CsifeedError, Record, unknown
from csifeed.links.feedback import Feedback
from csifeed.models.factory import Recipe
from csifeed.precoding.registry import precoder_for
from csifeed.studies.findings import PERFECT_CSI, Failure, Place
from csifeed.studies.results import Results
from csifeed.studies.running.cache import Cache, key_of
from csifeed.studies.running.code_identity import code_of
from csifeed.studies.running.dispatch import run_jobs
from csifeed.studies.running.folder import claim, save
from csifeed.studies.running.models import cached_model
from csifeed.studies.running.study_file import Entry, Training, read_toml
from csifeed.studies.scoring.throughput import DROPS_AT_ONCE, cell_results, lengths_of, place_of

SERVED = TypeAdapter(list[Served])


class CellTable(Operation):
    """Further keys are the settings of `drop_users`."""

    model_config = ConfigDict(extra="allow")
    drops: int = Field(24, ge=1, le=10_000)
    seed: int = 0
    precoders: tuple[str, ...] = Field(USUAL_PRECODERS, min_length=1)


class CellTraining(Training):
    drops: PositiveInt = 300
    periods: PositiveInt = 10


class CellStudy(Record):
    title: str = "Throughput"
    description: str = ""
    baseline: str | None = None
    cell: CellTable
    training: CellTraining = CellTraining()
    schemes: list[Entry] = Field(min_length=1)

    @property
    def dropping(self) -> dict[str, Any]:
        return dict(self.cell.model_extra or {})

    def recipe(self, entry: Entry, rank: int) -> Recipe:
        settings = {**(entry.model_extra or {}), "bits": entry.bits or None, "pilots": entry.pilots}
        return Recipe.of(
            entry.name, settings | {"rank": rank, "horizon": self.cell.delay}, links=True
        )

    def label(self, entry: Entry | None) -> str:
        return PERFECT_CSI if entry is None else entry.label or self.recipe(entry, 1).family.name

    def check(self) -> None:
        deployed, cell = deployment(self.dropping)
        self.cell.check_periods(deployed.periods)
        labels = [self.label(entry) for entry in self.schemes]
        if len(set(labels)) < len(labels):
            raise CsifeedError("the schemes of a cell need different labels")
        if self.baseline not in (None, *labels):
            raise unknown("baseline", self.baseline, labels)
        layout = cell.link_layout(Motion(slots=self.training.periods))
        for entry, rank in product(self.schemes, self.cell.ranks):
            if entry.vary or (entry.model_extra or {}).keys() & {"rank", "horizon", "target"}:
                raise CsifeedError("a scheme in a cell takes no vary, rank, horizon or target")
            link = self.recipe(entry, rank).link
            assert link is not None
            link.check(layout)
            for name in (*entry.precoders, *self.cell.precoders):
                precoder_for(name)


@dataclass(frozen=True)
class CellJob:
    """With `batch` None, it only fits the model of `rank`."""

    study: CellStudy
    entry: Entry | None  # None for perfect CSI
    batch: int | None = None
    rank: int | None = None

    def __str__(self) -> str:
        part = f"rank {self.rank}" if self.batch is None else f"batch {self.batch + 1} of drops"
        return f"{self.study.label(self.entry)} ({part})"


def read_cell_study(path: Path) -> CellStudy:
    study = CellStudy.parse(read_toml(path), str(path))
    study.check()
    return study


def run_cell_study(
    path: Path, out: Path, force: bool, cache: Cache, scheduler: str | None
) -> Results:
    study = read_cell_study(path)
    description = study.model_dump(mode="json", exclude_defaults=True)
    force, run = claim(out, description, force), partial(_run, cache=cache)
    fits = [
        CellJob(study, entry, rank=rank) for entry in study.schemes for rank in study.cell.ranks
    ]
    fitted = list(zip(fits, run_jobs(run, fits, scheduler), strict=True))
    entries = [
        e
        for e in study.schemes
        if not any(j.entry is e and isinstance(o, Failure) for j, o in fitted)
    ]
    batches = range(-(-study.cell.drops // DROPS_AT_ONCE))
    jobs = [CellJob(study, entry, batch) for batch in batches for entry in (*entries, None)]
    outcomes = run_jobs(run, jobs, scheduler)
    lines = []
    for first in range(len(entries) + 1):
        own: list[Any] = outcomes[first :: len(entries) + 1]
        # A line that lacks a batch would not be paired with the others.
        for parts in zip(*own, strict=True) if not any(isinstance(o, Failure) for o in own) else ():
            tried = {name: [served[name] for _, served in parts] for name in parts[0][1]}
            lines.append((parts[0][0], tried))
    failures = [o for o in (*(o for _, o in fitted), *outcomes) if isinstance(o, Failure)]
    links = drop_users(1, study.cell.seed, **study.dropping).links
    about = study.model_dump(include={"title", "description"})
    results = cell_results(
        lines,
        links,
        study.baseline,
        **about,
        failures=failures,
        seeds=[study.cell.seed],
        study=description,
    )
    save(results, out, force, None)
    return results


def _run(job: CellJob, cache: Cache) -> list[tuple[Place, dict[str, Served]]]:
    study, entry, cell = job.study, job.entry, job.study.cell
    ranks = [job.rank] if job.rank else sorted(set(cell.ranks))
    fitted = [_model(study, entry, rank, cache) for rank in ranks] if entry else []
    if job.batch is None:
        return []
    models, found = [model for model, _ in fitted], []
    count = min(DROPS_AT_ONCE, cell.drops - job.batch * DROPS_AT_ONCE)
    # Batch 0 of a seed is the training set.
    seed, settings = cell.seed * 2**32 + job.batch + 1, json.dumps(study.dropping)
    names = entry.precoders if entry and entry.precoders else cell.precoders
    operation = Operation(**cell.model_dump(include=set(Operation.model_fields)))
    code = code_of(serve, drop_users, *(precoder_for(name).function for name in names))
    shared = [key for _, key in fitted], names, operation.model_dump(), settings, count, seed, code
    for lengths in lengths_of(models, entry.bits or None) if entry else [[]]:

        def make(out: Path, _: Path, lengths: list[int] = lengths) -> None:
            served = serve(_drops(count, seed, settings), models, lengths, names, operation, seed)
            out.write_bytes(SERVED.dump_json(served))

        stored = cache.fetch("scores", key_of(shared, lengths), ".json", make).read_bytes()
        tried = dict(zip(names, SERVED.validate_json(stored), strict=True))
        label = study.label(entry)
        found.append((place_of(label, models, lengths) if entry else Place(label=label), tried))
    return found


@lru_cache(maxsize=1)
def _drops(count: int, seed: int, settings: str) -> Drops:
    return drop_users(count, seed, **json.loads(settings))


def _model(study: CellStudy, entry: Entry, rank: int, cache: Cache) -> tuple[Feedback, str]:
    size, seed = study.training, study.cell.seed
    settings = study.dropping | {"periods": size.periods}
    key = key_of(size.drops, seed, settings, code_of(drop_users))

    def make(out: Path, _: Path) -> None:
        drop_users(size.drops, seed * 2**32, **settings).links.save(out)

    def data() -> tuple[Links, None]:
        return Links.open(cache.fetch("data", key, ".h5", make)), None

    own_limits = entry.minutes is not None or entry.steps is not None
    return cached_model(
        study.recipe(entry, rank), data, key, entry if own_limits else size, seed, cache, "cpu"
    )
