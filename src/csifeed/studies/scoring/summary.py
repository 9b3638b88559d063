"""From block scores to results: intervals, paired differences and the notes that qualify them."""

import os
import platform
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np
import torch

from csifeed.channels.layout import LinkLayout
from csifeed.channels.sets import ChannelSet
from csifeed.studies.findings import WARNING, Place, Point, Training
from csifeed.studies.intervals import Statistic
from csifeed.studies.results import Results
from csifeed.studies.scoring.condition import WARM_UP, Score

Scored = tuple[Place, Sequence[Score]]  # one score for each seed

LIBRARIES = ("csifeed", "torch", "numpy", "scipy", "sionna-no-rt", "constriction")


def summarize(
    scored: Sequence[Scored],
    test: ChannelSet,
    device: torch.device,
    baseline: str | None = None,
    metric: str | None = None,
    training_warnings: Iterable[str] = (),
    warm_up: int = WARM_UP,
    **fields: Any,
) -> Results:
    """Differences are taken against the line labelled `baseline`, by default the first."""
    statistics = [_statistics(scores) for _, scores in scored]
    places = [place.replace(precoder=scores[0].precoder) for place, scores in scored]
    baseline = baseline or next((p.label for p in places if not p.is_reference), None)
    pairs = list(zip(places, statistics, strict=True))
    for (place, own), (reference, whole) in product(pairs, [p for p in pairs if p[0].is_reference]):
        paired = not place.is_reference and place.meets(reference.sweep)
        rate = "throughput" if "throughput" in whole else "sum_rate"
        if paired and whole[rate].by_seed.all():  # far below the noise a rate rounds to zero
            own["percent_of_perfect"] = own[rate].percent_of(whole[rate])
    points = []
    for place, own in zip(places, statistics, strict=True):
        index = _partner(place, pairs, baseline)
        other = {} if index is None else statistics[index]
        points.append(
            Point(
                **dict(place.replace(curves=())),
                metrics={name: value.estimate() for name, value in own.items()},
                baseline=index,
                differences={n: (own[n] - other[n]).estimate() for n in own if n in other},
            )
        )
    warnings = [*test.warnings]
    warnings += [f"in the training data, {w}" for w in training_warnings if w not in warnings]
    if metric is not None and points and not any(metric in point.metrics for point in points):
        warnings.append(f"no scheme here has the metric {metric}, so another one leads")
        metric = None
    return Results(
        layout=test.layout,
        test_channels=len(test),
        metric=metric or _leading_metric(points),
        points=points,
        trainings=_trainings(places),
        notes=[f"{WARNING}{text}." for text in dict.fromkeys(warnings)]
        + _notes(points, test, warm_up),
        environment=environment(device),
        **fields,
    )


def environment(device: torch.device) -> dict[str, str]:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        **{name: version(name) for name in LIBRARIES},
        "python": platform.python_version(),
        "system": platform.system(),
        "processor": f"{processor}, {os.cpu_count()} cores",
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }


def _trainings(places: list[Place]) -> list[Training]:
    lengths = defaultdict(set)
    for place in places:
        if place.curves and place.bits:
            lengths[place.label, place.curves].add(place.bits)
    return [
        Training(label=label, bits=sorted(bits), curves=curves)
        for (label, curves), bits in lengths.items()
    ]


def _statistics(scores: Sequence[Score]) -> dict[str, Statistic]:
    return {
        name: Statistic.of(
            np.array([s.block_means[name] for s in scores]),
            np.array(scores[0].block_sizes[name]),
            "_db" in name,
        )
        for name in scores[0].block_means
    }


def _partner(
    place: Place, pairs: list[tuple[Place, dict[str, Statistic]]], baseline: str | None
) -> int | None:
    """The baseline's point under the same condition, and at the same length if it has several.

    A codebook has few lengths, so on links and in a cell it is the best of that length or less.
    """
    places = [own for own, _ in pairs]
    line = next((p.line for p in places if p.label == baseline), None)
    if place.line == line or place.is_reference:
        return None
    sweep = {axis: value for axis, value in place.sweep.items() if axis != "bits" or not place.rank}
    candidates = [i for i, p in enumerate(places) if p.line == line and p.meets(sweep)]
    if place.rank is not None or "throughput" in pairs[0][1]:
        metric = "sgcs" if place.rank else "throughput"
        shorter = [i for i in candidates if (places[i].bits or 0) <= (place.budget or 0)]
        return max(shorter, key=lambda i: pairs[i][1][metric].by_seed.mean(), default=None)
    if len(candidates) > 1:
        candidates = [i for i in candidates if places[i].budget == place.budget]
    return candidates[0] if len(candidates) == 1 else None


def _leading_metric(points: list[Point]) -> str:
    schemes = [point for point in points if not point.is_reference]
    shared = (name for name in ("sum_rate", "nmse_db") if all(name in p.metrics for p in schemes))
    return next(shared, "sgcs")


def _notes(points: list[Point], test: ChannelSet, warm_up: int) -> list[str]:
    scaling = {
        "dataset": "as a whole, which keeps the spread of the users' gains",
        "sample": "one by one, so all users are equally strong",
    }
    notes = [f"Channels are scaled to mean power 1 {scaling[test.normalize]}."]
    if test.layout.origin == "simulated":
        notes.append("The channels are simulated.")
    if test.layout.nulls:
        notes.append(f"{len(test.layout.nulls)} null subcarriers count in no metric.")
    if test.groups is not None:
        notes.append(
            f"Intervals are over the test set's {len(test.groups.unique())} groups of rows."
        )
    if any(e.low is None for point in points for e in point.metrics.values()):
        notes.append(
            "A figure without an interval has too few independent test channels or groups."
        )
    if test.kind == "eigenvector" and any(point.snr_db is not None for point in points):
        notes.append("Eigenvectors are observed without noise; the SNR is the link's only.")
    links, sum_rates = (
        isinstance(test.layout, LinkLayout),
        any("sum_rate" in p.metrics for p in points),
    )
    if links and test.layout.slots > 1:
        notes.append(
            f"A link's first {warm_up} reports are not scored, but its last one always is."
        )
    if links and sum_rates:
        notes.append(
            "Sum-rate is a Shannon rate in the last slot, with MMSE-IRC receivers and known layer "
            "gains, not system throughput."
        )
    elif sum_rates:
        notes.append("Sum-rate is a Shannon rate with one layer per user, not system throughput.")
        if test.kind == "eigenvector":
            notes.append("Eigenvectors carry no gain, so all users' gains are taken as equal.")
    if improving := dict.fromkeys(point.label for point in points if point.still_improving):
        notes.append(
            f"Still improving when training ended, so not judged worse: {', '.join(improving)}."
        )
    if not all(point.bits_verified for point in points):
        notes.append("Bits marked unverified were declared for estimates that were made elsewhere.")
    return notes
