"""A study as independent jobs: each fits one model, and scores it at all its points."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from csifeed.array import Array
from csifeed.errors import CsifeedError, unknown
from csifeed.models.factory import Recipe, Trained
from csifeed.precoding.registry import precoder_for
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.calibration import with_covariance
from csifeed.schemes.factory import hold_back
from csifeed.studies.axes import CONDITION_AXES, MODEL_AXES
from csifeed.studies.findings import PERFECT_CSI, Failure, Place, check_points
from csifeed.studies.running.cache import Cache, key_of
from csifeed.studies.running.code_identity import code_of
from csifeed.studies.running.data import StudyData
from csifeed.studies.running.models import cached_model
from csifeed.studies.running.study_file import Entry, Link, Study, Sweep, Training
from csifeed.studies.scoring.condition import BEST, GRAPH, Condition, Score
from csifeed.studies.scoring.evaluation import describe, place_at, prepared, shown_lengths
from csifeed.studies.scoring.score import score
from csifeed.training.run import usable_device


@dataclass(frozen=True)
class Job:
    label: str
    seed: int
    sweep: Sweep
    link: Link
    scheme: str | None = None  # None scores perfect CSI
    settings: dict[str, Any] | None = None
    training: Training | None = None
    precoders: tuple[str | None, ...] = (None,)
    follows: tuple[str, ...] = ()  # which of "bits" and "pilots" come from the sweep
    rank: int | None = None  # None on channels
    delay: int | None = None  # if it is swept

    def __str__(self) -> str:
        settings = self.settings or {}
        details = [f"{key} {settings[key]}" for key in ("rank", *MODEL_AXES) if settings.get(key)]
        return f"{self.label} ({', '.join([*details, f'seed {self.seed}'])})"


Outcome = list[tuple[Place, Score]] | Failure


def plan(study: Study, links: bool = False) -> list[Job]:
    """All jobs, with every scheme's name and settings checked."""
    sweep, jobs, points = study.sweep, [], 0
    conditions = math.prod(
        len(_or_none(getattr(sweep, axis)))
        for axis in CONDITION_AXES
        if axis not in ("rank", "delay")
    )
    for job in (job for entry in study.schemes for job in _entry_jobs(entry, study, links)):
        lengths = _or_none((job.settings or {})["bits"])
        check_points(points := points + conditions * len(job.precoders) * len(lengths))
        jobs.append(job)
    _check_labels(jobs)
    if study.sweep.users:
        ranks = dict.fromkeys(job.rank for job in jobs)
        lossless = sweep.replace(loss=[])
        jobs += [
            Job(PERFECT_CSI, seed, lossless, study.link, rank=r)
            for r in ranks
            for seed in sweep.seeds
        ]
    return jobs


def baseline_label(study: Study, jobs: list[Job]) -> str | None:
    """The baseline is a label, or the name of a scheme that has only one."""
    labels = dict.fromkeys(job.label for job in jobs if job.scheme)
    if study.baseline is None or study.baseline in labels:
        return study.baseline
    named = {job.label for job in jobs if job.scheme == study.baseline}
    if len(named) != 1:
        raise unknown("baseline", study.baseline, labels)
    return named.pop()


def _check_labels(jobs: list[Job]) -> None:
    """Entries may share a label to form one curve, but not at the same length."""
    claims = Counter(
        (
            job.label,
            job.seed,
            job.rank,
            job.delay,
            precoder,
            settings["pilots"],
            bits or str(settings),
        )
        for job in jobs
        if (settings := job.settings)
        for precoder in job.precoders
        for bits in settings["bits"] or [None]
    )
    for (label, *_), count in claims.items():
        if count > 1:
            raise CsifeedError(f"two schemes share the label {label!r} at one report length")


def _entry_jobs(entry: Entry, study: Study, links: bool) -> Iterator[Job]:
    has_budget = entry.minutes is not None or entry.steps is not None
    training = Training(minutes=entry.minutes, steps=entry.steps) if has_budget else study.training
    for values in product(*entry.vary.values()):
        variant = dict(zip(entry.vary, values, strict=True))
        # A varied length or pilot count takes the place of the entry's own.
        axes = {key: value for key, value in variant.items() if key in MODEL_AXES}
        own_axes = Entry.parse({"bits": entry.bits, "pilots": entry.pilots, **axes}, "vary")
        varied = entry.replace(bits=own_axes.bits, pilots=own_axes.pilots)
        given = {**(entry.model_extra or {}), **variant}
        ranks = [None] if not links else given.get("rank", study.sweep.rank or 1)
        delays = [None] if "horizon" in given else _or_none(study.sweep.delay)
        for rank, delay in product(ranks if isinstance(ranks, list) else [ranks], delays):
            yield from _variant_jobs(varied, variant, study, training, rank, delay)


def _variant_jobs(
    entry: Entry,
    variant: dict[str, Any],
    study: Study,
    training: Training,
    rank: int | None,
    delay: int | None,
) -> Iterator[Job]:
    sweep = study.sweep
    own = {**(entry.model_extra or {}), **variant}
    own = {key: value for key, value in own.items() if key not in (*MODEL_AXES, "rank")}
    link = {} if rank is None else {"rank": rank, "horizon": own.get("horizon", delay)}
    counts = [None if n == "all" else n for n in ([entry.pilots] if entry.pilots else sweep.pilots)]
    for pilots in _or_none(counts):
        recipe = Recipe.of(entry.name, {**own, **link, "pilots": pilots}, bool(link))
        family, parsed = recipe.family, recipe.settings
        swept = {
            "bits": sweep.bits and not entry.bits and not parsed.fix_length,
            "pilots": pilots and not entry.pilots,
        }
        rates = sweep.bits if swept["bits"] else entry.bits
        models = [rates] if family.multi_rate or not rates else [[rate] for rate in rates]
        for bits, seed in product(models, sweep.seeds):
            yield Job(
                label=_label(entry, family.name, own, variant, parsed),
                seed=seed,
                sweep=sweep,
                link=study.link,
                scheme=family.name,
                settings={**own, **link, "pilots": pilots, "bits": bits or None},
                training=training,
                precoders=tuple(entry.precoders) or (None,),
                follows=tuple(axis for axis, follows in swept.items() if follows),
                rank=rank,
                delay=delay,
            )


def _or_none(values: Sequence[Any]) -> Sequence[Any]:
    """An axis that is not swept has the one value None."""
    return values or [None]


def _label(
    entry: Entry, name: str, own: dict[str, Any], variant: dict[str, Any], parsed: Settings
) -> str:
    """The entry's label, in which `{key}` stands for a varied value; else name and settings."""
    if entry.label is None:
        details = [f"{key}={value}" for key, value in own.items()]
        details += ["warm start"] * (getattr(parsed, "recipe", None) == "warm")
        return name + (f" ({', '.join(details)})" if details else "")
    label = entry.label
    for key, value in variant.items():
        label = label.replace(f"{{{key}}}", str(value))
    return label


def run_job(job: Job, data: StudyData, cache: Cache, device: str) -> Outcome:
    model, model_key = _model(job, data, cache, device)
    return list(_scores(job, model, model_key, data, cache, device))


def _model(job: Job, data: StudyData, cache: Cache, device: str) -> tuple[Trained | None, str]:
    if job.scheme is None or job.settings is None or job.training is None:
        return None, PERFECT_CSI
    recipe = Recipe.of(job.scheme, job.settings, data.links)
    model, key = cached_model(
        recipe, lambda: data.open()[:2], data.training_key, job.training, job.seed, cache, device
    )
    if isinstance(model, Scheme) and any(map(_needs_covariance, job.precoders)):
        training, validation, _ = data.open()
        model = with_covariance(model, validation or hold_back(training, job.seed)[1])
        key += "".join(code_of(with_covariance))
    return model, key


def _needs_covariance(precoder: str | None) -> bool:
    return (
        precoder is not None
        and precoder != GRAPH
        and (precoder == BEST or precoder_for(precoder).robust)
    )


def _scores(
    job: Job, whole: Trained | None, model_key: str, data: StudyData, cache: Cache, device: str
) -> Iterator[tuple[Place, Score]]:
    sweep = job.sweep
    for (speed, period, own), array in product(
        data.moving or [(None, None, data)], _or_none(sweep.array)
    ):
        all_antennas = prepared(own.open()[2], [whole] if whole else [], allow_trained=False)
        model, test = _on_array(whole, all_antennas, array)
        rates: Sequence[int | None] = [None]
        if model is not None:
            rates = model.rates if (job.settings or {})["bits"] else shown_lengths(model.rates)
        fixed = {"array": array and str(array), "speed_kmh": speed, "period_ms": period}
        for snr_db, users, loss, bits, precoder in product(
            _or_none(sweep.snr_db),
            _or_none(sweep.users),
            _or_none(sweep.loss),
            rates,
            job.precoders,
        ):
            shared = {"snr_db": snr_db, "users": users, "loss": loss, "rank": job.rank}
            chosen = {"bits": bits, "pilots": model and model.pilots}
            swept = {axis: chosen[axis] for axis in job.follows}
            place = place_at(job.label, {**shared, **fixed, "delay": job.delay, **swept})
            given = {"bits": bits, "precoder": precoder, "seed": job.seed}
            condition = Condition.parse({**shared, **given, **dict(job.link)}, "study")
            key = key_of(
                model_key,
                own.test_key,
                array,
                condition.model_dump(),
                device,
                code_of(score),
                _precoder_code(precoder),
            )
            found = _cached_score(model, test, condition, key, cache, device)
            yield describe(place, model, bits) if model and bits else place, found


def _precoder_code(name: str | None) -> list[str]:
    return code_of(precoder_for(name).function) if name and name not in (BEST, GRAPH) else []


def _on_array(model: Any, test: Any, array: Array | None) -> tuple[Any, Any]:
    if array in (None, test.array):
        return model, test
    assert array is not None
    return model and model.for_array(array), test.subarray(array.rows, array.columns)


def _cached_score(
    model: Trained | None, test: Any, condition: Condition, key: str, cache: Cache, device: str
) -> Score:
    def make(out: Path, _: Path) -> None:
        out.write_text(score(model, test, condition, usable_device(device)).model_dump_json())

    return Score.model_validate_json(cache.fetch("scores", key, ".json", make).read_bytes())
