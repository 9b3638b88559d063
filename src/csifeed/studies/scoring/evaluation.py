"""Scoring trained schemes on test channels."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import SkipValidation

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.identity import row_keys
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.feedback import Feedback
from csifeed.models.factory import Trained
from csifeed.studies.findings import PERFECT_CSI, Place, check_points
from csifeed.studies.results import Results
from csifeed.studies.scoring.condition import WARM_UP, Condition
from csifeed.studies.scoring.reconstruction import Reconstruction
from csifeed.studies.scoring.score import score
from csifeed.studies.scoring.summary import summarize

Source = Trained | Reconstruction
Precoder = str | Callable


@checked
def evaluate(
    schemes: Annotated[Source | Iterable[Source] | Mapping[str, Source], SkipValidation],
    test: Channels | Links,
    *,
    users: int | Sequence[int] | None = None,
    snr_db: float | Sequence[float] | None = None,
    bits: int | Sequence[int] | None = None,
    precoder: Precoder | Sequence[Precoder] | None = None,
    seed: int = 0,
    groups: int = 500,
    subband: int | None = None,
    perfect_observation: bool = False,
    allow_trained: bool = False,
    loss: float | Sequence[float] | None = None,
    warm_up: int = WARM_UP,
) -> Results:
    """Score schemes on all of `test`, with the same noise and user groups for each.

    Args:
        schemes: Schemes and reconstructions. A mapping gives their labels.
        test: The channels or links.
        users: Adds the sum-rate of so many users, beside perfect CSI.
        snr_db: Of the pilots and the link. None observes without noise.
        bits: By default each scheme's own lengths. A scheme with one length always uses it.
        precoder: A name, or a function as for `precoding.register`. By default it is
            `statistical_wmmse` for a belief with a covariance, and `wmmse` otherwise. "best" takes
            the best of those and `robust_rzf`.
        seed: Decides the noise and the groups.
        groups: The least number of user groups.
        subband: So many subcarriers share the precoder of their centre.
        perfect_observation: Keep the noise on the link, but not on the pilots.
        allow_trained: Score channels that a model was trained on.
        loss: For links, the share of the reports that are lost.
        warm_up: For links, so many first reports are not scored. The last one always is.

    Example:
        >>> results = cf.evaluate(scheme, test, users=2, snr_db=[0, 10], groups=20)
        >>> [point.label for point in results.select(snr_db=10)]
        ['pca', 'perfect CSI']
    """
    sources = _labelled(schemes)
    axes = [_values(snr_db), _values(users), _values(bits), _values(precoder if users else None)]
    axes.append(_values(loss))
    if loss is not None and not isinstance(test, Links):
        raise CsifeedError("loss is for links, and the data holds channels")
    if not (sources and len(test) and all(axes)):
        raise CsifeedError("there is nothing to score: the schemes, channels or a sweep are empty")
    check_points(len(sources) * math.prod(map(len, axes)))
    models = [source for source in sources.values() if isinstance(source, Trained)]
    test = prepared(test, models, allow_trained)
    device = models[0].device if models else torch.device("cpu")
    options = {"groups": groups, "subband": subband, "perfect_observation": perfect_observation}
    options["warm_up"] = warm_up

    def scored(
        place: Place, source: Source | None, precoder: Precoder | None
    ) -> tuple[Place, Source | None, Condition]:
        given = {"bits": place.budget, "snr_db": place.snr_db, "users": place.users, "seed": seed}
        given |= {"loss": place.loss, "rank": place.rank}
        return (
            place,
            source,
            Condition.parse({**given, **options, "precoder": precoder}, "evaluate"),
        )

    points, ranks = [], {label: _rank(source, test) for label, source in sources.items()}
    for snr, count in product(_values(snr_db), _values(users)):
        shared = {"snr_db": snr, "users": count}
        for (label, source), lost in product(sources.items(), _values(loss)):
            place = place_at(label, shared | {"rank": ranks[label], "loss": lost})
            for rate, chosen in product(
                _lengths(source, bits), _values(precoder if count else None)
            ):
                points.append(scored(describe(place, source, rate), source, chosen))
        for rank in dict.fromkeys(ranks.values()) if count else ():
            points.append(scored(place_at(PERFECT_CSI, shared | {"rank": rank}), None, "wmmse"))
    # Every condition has been checked before the first is scored.
    scores = [(place, [score(source, test, given, device)]) for place, source, given in points]
    warnings = [text for model in models for text in model.training_data.warnings]
    return summarize(
        scores,
        test,
        device,
        training_warnings=warnings,
        warm_up=warm_up,
        title="Evaluation",
        seeds=[seed],
    )


def place_at(label: str, values: Mapping[str, Any]) -> Place:
    """With those `values` of the axes that are not None."""
    sweep = {axis: value for axis, value in values.items() if value is not None}
    return Place.parse({"label": label, **sweep, "sweep": sweep}, "the sweep")


def _rank(source: Source, test: Channels | Links) -> int | None:
    if isinstance(source, Reconstruction) and isinstance(test, Links):
        return source.link_estimates(test)[1].rank
    return source.rank if isinstance(source, Feedback) else None


def prepared(test: Any, models: Sequence[Trained], allow_trained: bool) -> Any:
    """`test` on the models' scale, once it is known to suit them all."""
    for model in models:
        model.on_scale(test)
        test = test.scaled_like(model.layout)
    scales = {
        m.layout.scale for m in models if "simulated" not in (m.layout.origin, test.layout.origin)
    }
    if len(scales) > 1:
        raise CsifeedError("the models' training sets were scaled apart; load them with like=")
    keys = row_keys(test) if models and not allow_trained else torch.zeros(0)
    for model in models:
        if seen := int(torch.isin(keys, model.trained_on.cpu()).sum()):
            raise CsifeedError(
                f"{seen} of {len(test)} test channels were used to train {model.label}; score "
                "other channels, or pass --allow-trained (allow_trained=True)"
            )
    return test


def describe(place: Place, source: Source, bits: int) -> Place:
    if isinstance(source, Reconstruction):
        return place.replace(bits=bits, budget=bits, bits_verified=False)
    curves = source.training_data.curves
    return place.replace(
        curves=curves,
        still_improving=bool(curves) and curves[-1].still_improving,
        scheme=source.name,
        bits=source.used_bits(bits),
        budget=bits,
        pilots=source.pilots,
        cost=source.cost(bits),
        delay=source.link.horizon or place.delay if isinstance(source, Feedback) else None,
    )


def shown_lengths(rates: Sequence[int]) -> Sequence[int]:
    """A model that serves every budget is scored at the powers of two."""
    every_budget = len(rates) > 32 and rates[-1] - rates[0] == len(rates) - 1
    return rates if not every_budget else [r for r in rates if r.bit_count() == 1] or rates[:1]


def _lengths(source: Source, bits: int | Sequence[int] | None) -> Sequence[int]:
    if isinstance(source, Reconstruction):
        return [source.bits]
    if bits is None or len(source.rates) == 1:
        return shown_lengths(source.rates)
    return [source.check_length(rate) for rate in _values(bits)]


def _values(value: Any) -> list[Any]:
    return np.array(value, dtype=object).ravel().tolist()


def _labelled(schemes: Source | Iterable[Source] | Mapping[str, Source]) -> dict[str, Source]:
    given = schemes.values() if isinstance(schemes, Mapping) else schemes
    sources = list(given) if isinstance(given, Iterable) else [given]
    for source in sources:
        if not isinstance(source, Source):
            raise CsifeedError(f"evaluate takes schemes and reconstructions, not {source!r:.60}")
    if isinstance(schemes, Mapping):
        return dict(zip(map(str, schemes), sources, strict=True))
    seen: Counter[str] = Counter()
    labelled = {}
    for source in sources:
        seen[source.label] += 1
        labelled[source.label + (f" #{seen[source.label]}" if seen[source.label] > 1 else "")] = (
            source
        )
    return labelled
