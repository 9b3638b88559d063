"""User throughput in a cell, with intervals over its drops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import SkipValidation
from scipy.stats.mstats import hdquantiles

from csifeed.arguments import checked
from csifeed.cell.downlink import USUAL_PRECODERS, Operation, Served, serve
from csifeed.cell.drops import Drops
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.feedback import Feedback
from csifeed.precoding.registry import precoder_for
from csifeed.studies.findings import PERFECT_CSI, Place
from csifeed.studies.results import Results
from csifeed.studies.scoring.condition import Score
from csifeed.studies.scoring.evaluation import prepared, shown_lengths
from csifeed.studies.scoring.summary import summarize

DROPS_AT_ONCE = 8
EDGE_SHARE = 0.05
NOTES = [
    "The channels are simulated. Other cells count as white noise, at their large-scale power.",
    "Traffic is full buffer. A schedule holds for the band and a period, and there is no HARQ.",
    "Bits are those of the precoder's report at the highest rank. The uplink adds rank and CQI.",
    "Intervals are over drops, and all schemes meet the same users and noise.",
]

# A line's place, and for each precoder that was tried, what its batches of drops gave.
Line = tuple[Place, Mapping[str, Sequence[Served]]]


@checked
def throughput(
    schemes: Annotated[Mapping[str, Feedback | Sequence[Feedback]], SkipValidation],
    drops: Drops,
    *,
    bits: int | Sequence[int] | None = None,
    scheduler: str | Callable = "multi-user",
    precoder: str | Callable | Sequence[str | Callable] = USUAL_PRECODERS,
    delay: int = 1,
    loss: float = 0.0,
    warm_up: int = 10,
    seed: int = 0,
) -> Results:
    """Run a full-buffer downlink on `drops` for each scheme, and for perfect CSI.

    Args:
        schemes: By label, a model for each rank that the terminal may choose. The first is the
            baseline. Train them with `horizon=delay`, so that they know their reports' age.
        bits: The lengths of a report, at every rank. By default, each model's own.
        scheduler: "multi-user", "single-user", or a function as in docs/throughput.md.
        precoder: One or several. Each scheme is shown with its best.
        delay: The periods from an observation until its report is used.
        loss: The share of the reports that are lost.
        warm_up: The first periods, which do not count.

    Example:
        >>> drops = cf.drop_users(2, users=3, periods=4, array="1x4x2")
        >>> models = [cf.train(drops.links, "type1", rank=rank) for rank in (1, 2)]
        >>> [point.label for point in cf.throughput({"Type I": models}, drops, warm_up=2).points]
        ['Type I', 'perfect CSI']
    """
    if not isinstance(schemes, Mapping) or not schemes:
        raise CsifeedError("throughput takes a dictionary from labels to a model for each rank")
    lines = {str(label): by_rank(models, drops.links) for label, models in schemes.items()}
    ranks = sorted({model.rank for models in lines.values() for model in models})
    given = {
        "ranks": ranks,
        "delay": delay,
        "loss": loss,
        "warm_up": warm_up,
        "scheduler": scheduler,
    }
    operation = Operation.parse(given, "throughput")
    precoders = [precoder] if isinstance(precoder, str) or callable(precoder) else precoder
    budgets = [bits] if isinstance(bits, int) else bits
    planned = [
        (place_of(label, models, lengths), models, lengths)
        for label, models in lines.items()
        for lengths in lengths_of(models, budgets)
    ]
    planned.append((Place(label=PERFECT_CSI), [], []))

    names, scored = [precoder_for(choice).name for choice in precoders], []
    if not names or len(set(names)) < len(names):
        raise CsifeedError("a cell needs a precoder, or several with different names")
    for place, models, lengths in planned:
        served = (
            serve(part, models, lengths, precoders, operation, seed * 2**32 + number)
            for number, part in enumerate(_parts(drops))
        )
        scored.append((place, dict(zip(names, zip(*served, strict=True), strict=True))))
    return cell_results(scored, drops.links, title="Throughput", seeds=[seed])


def by_rank(models: Feedback | Sequence[Feedback], links: Links) -> list[Feedback]:
    """One scheme's models in ascending rank, if they can serve a cell together."""
    listed = list(models) if isinstance(models, Sequence) else [models]
    if not listed or not all(isinstance(m, Feedback) and m.link.target == "layers" for m in listed):
        raise CsifeedError("a cell needs models that were trained on links, and report layers")
    if (
        len({m.rank for m in listed}) < len(listed)
        or len({(m.link.horizon, m.link.predicts) for m in listed}) > 1
    ):
        raise CsifeedError("a scheme's models need different ranks, and one horizon and predictor")
    if any(model.device.type != "cpu" for model in listed):
        raise CsifeedError("a cell runs on the CPU; load its models there")
    prepared(links, listed, allow_trained=False)
    return sorted(listed, key=lambda model: model.rank)


def lengths_of(models: Sequence[Feedback], budgets: Sequence[int] | None) -> list[list[int]]:
    """For each point of a curve, each model's length. `budgets` are those of the highest rank."""
    top = models[-1]
    if budgets is None or len(top.rates) == 1:
        budgets = shown_lengths(top.rates)

    def length(model: Feedback, bits: int) -> int:
        # A codebook's setting holds for all ranks, and has another length at each.
        if len(model.rates) == len(top.rates):
            return model.rates[top.rates.index(top.check_length(bits))]
        return model.check_length(bits if len(model.rates) > 1 else None)

    return [[length(model, bits) for model in models] for bits in budgets]


def place_of(label: str, models: Sequence[Feedback], lengths: Sequence[int]) -> Place:
    top, bits = models[-1], lengths[-1]
    return Place(label=label, scheme=top.name, bits=top.used_bits(bits), budget=bits)


def _parts(drops: Drops) -> list[Drops]:
    rows = torch.arange(len(drops.links)).view_as(drops.sinr_db).split(DROPS_AT_ONCE)
    sinrs = drops.sinr_db.split(DROPS_AT_ONCE)
    return [Drops(drops.links[own.flatten()], sinr) for own, sinr in zip(rows, sinrs, strict=True)]


def cell_results(
    lines: Sequence[Line], links: Links, baseline: str | None = None, **fields: Any
) -> Results:
    """Each line with the precoder that gives it the highest mean. `links` stand for the layout."""
    scored, users = [], []
    for place, tried in lines:
        name = max(tried, key=lambda name: np.concat([x.throughputs for x in tried[name]]).mean())
        users.append(np.concat([part.throughputs for part in tried[name]]))
        means = {"throughput": users[-1].mean(1).tolist(), "edge_throughput": _edge(users[-1])}
        for metric in ("mean_rank", "paired_users", *["uplink_bits"] * (not place.is_reference)):
            means[metric] = [value for part in tried[name] for value in getattr(part, metric)]
        sizes = {metric: [1] * len(values) for metric, values in means.items()}
        scored.append((place, [Score(precoder=None, block_sizes=sizes, block_means=means)], name))
    results = summarize(
        [line[:2] for line in scored], links, torch.device("cpu"), baseline, "throughput", **fields
    )
    points = [
        point.replace(distribution=np.quantile(rates, np.linspace(0, 1, 41)).tolist())
        for point, rates in zip(results.points, users, strict=True)
    ]
    used = {
        place.label: {own for other, _, own in scored if other.label == place.label}
        for place, *_ in scored
    }
    chosen = "; ".join(f"{label}: {' or '.join(sorted(names))}" for label, names in used.items())
    notes = [*results.warnings, *NOTES, f"The best precoders were {chosen}."]
    return results.replace(points=points, notes=notes, test_channels=users[0].size if users else 0)


def _edge(throughputs: np.ndarray) -> list[float]:
    """Values for each drop whose mean is the 5% throughput, and whose spread is its jackknife's.

    The quantile is Harrell and Davis's, since the jackknife fails on a plain one.
    """

    def quantile(values: np.ndarray) -> float:
        return float(
            hdquantiles(values.ravel(), EDGE_SHARE)[0] if values.size > 1 else values.sum()
        )

    drops = len(throughputs)
    without = np.array([quantile(np.delete(throughputs, drop, 0)) for drop in range(drops)])
    return (quantile(throughputs) + (drops - 1) * (without.mean() - without)).tolist()
