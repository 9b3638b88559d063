"""Running feedback on test links."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from csifeed.belief import Belief
from csifeed.channels.eigenvectors import layers_of
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import noise_variance
from csifeed.handover.report_file import ReportFile
from csifeed.links.belief import LinkBelief
from csifeed.links.feedback import Feedback
from csifeed.links.settings import LinkSettings
from csifeed.metrics import error_ratios, irc_sum_rate, subspace_shares
from csifeed.precoding.layers import layered
from csifeed.precoding.registry import Precoder
from csifeed.studies.findings import LISTED_LAYERS
from csifeed.studies.scoring.condition import Condition, Trial, precoded_subbands
from csifeed.studies.scoring.reconstruction import Reconstruction
from csifeed.tensors import power, seeded, unit


@dataclass(frozen=True)
class _Beliefs:
    """The base station's beliefs as a function of test rows."""

    of: Callable[[Tensor], Belief]
    link: LinkSettings


def scored_slots(slots: int, horizon: int, warm_up: int) -> slice:
    """Those whose reports are scored: after the warm-up, but at least one."""
    if slots <= horizon:
        raise CsifeedError(f"horizon={horizon} needs test links of more slots than {slots}")
    return slice(min(warm_up, slots - horizon - 1), slots - horizon)


def link_trial(
    source: Feedback | Reconstruction | None,
    test: Links,
    condition: Condition,
    device: torch.device,
) -> Trial:
    """The sum-rate is that of the last slot. Its groups would be slow to precode in all."""
    beliefs = None if source is None else _beliefs(source, test, condition)
    link = beliefs.link if beliefs else LinkSettings(rank=condition.rank or 1)
    test.layout.check_rank(link.rank)
    slots = scored_slots(test.layout.slots, link.horizon, condition.warm_up)
    metrics: dict[str, Tensor] = defaultdict(lambda: torch.empty(len(test)))
    for rows in torch.arange(len(test)).split(Feedback.batch_size(test)) if beliefs else ():
        assert beliefs is not None
        belief, h = beliefs.of(rows), test.read(rows)[:, slots.start + link.horizon :]
        mean = belief.mean[:, slots].cpu()
        if link.target == "channel":
            if belief.up_to == "nothing":
                ratios = error_ratios(h.flatten(0, 1), mean.flatten(0, 1))
                metrics["nmse_db"][rows] = ratios.view(len(rows), -1).mean(1)
            mean = layers_of(mean, test.layout.subband, link.rank)[0]
        for name, values in _layer_metrics(
            layers_of(h, test.layout.subband, link.rank)[0], mean
        ).items():
            metrics[name][rows] = values

    def sum_rates(rows: Tensor, precoder: Precoder) -> Tensor:
        belief = beliefs.of(rows.flatten()) if beliefs else None
        return _sum_rates(belief, link, test, rows, precoder, condition, device)

    # A link of lower rank than asked for has no say in the layers that it lacks.
    known = {
        name: x.where(~x.isnan(), x.nanmean()) if name.startswith("sgcs_") else x
        for name, x in metrics.items()
    }
    known = {
        name: x for name, x in known.items() if not (name.startswith("sgcs_") and x.isnan().all())
    }
    robust = isinstance(source, Feedback) or getattr(source, "covariance", None) is not None
    robust = robust and link.target == "layers"
    entries = max(test.layout.entries // 8, link.rank * test.array.antennas**2)
    return Trial(known, robust, sum_rates, entries)


def _beliefs(source: Feedback | Reconstruction, test: Links, condition: Condition) -> _Beliefs:
    if isinstance(source, Reconstruction):
        estimates, link = source.link_estimates(test)
        up_to = "subband-scale" if link.target == "layers" else source.up_to
        errors = source.errors(estimates)

        def believe(rows: Tensor) -> Belief:
            if errors is None:
                return Belief(estimates[rows], up_to=up_to)
            return Belief(estimates[rows], lambda subband: errors[rows, :, :, subband], up_to)

        return _Beliefs(believe, link)
    snr_db = None if condition.perfect_observation else condition.snr_db
    draws = torch.rand(len(test), test.layout.slots, generator=seeded(condition.seed, 6))
    received = draws >= (condition.loss or 0)
    file = ReportFile.of(
        source, source.reports(test, condition.bits, snr_db, condition.seed, received)
    )
    return _Beliefs(
        lambda rows: source.decode(file.reports(rows), snr_db, received[rows]), source.link
    )


def _layer_metrics(truth: Tensor, mean: Tensor) -> dict[str, Tensor]:
    """For each link, from layers `[link, slot, layer, antenna, subband]`."""
    squared = power((truth.conj() * unit(mean, 3)).sum(3)).sum((1, 3))
    counts = truth.any(3).sum((1, 3))
    by_layer = {f"sgcs_{n + 1}": x for n, x in enumerate((squared / counts).T[:LISTED_LAYERS])}
    total = counts.sum(1).clamp_min(1)
    subspace = subspace_shares(truth, mean).sum((1, 2, 3)) / total
    return {"sgcs": squared.sum(1) / total, **by_layer, "subspace_sgcs": subspace}


def _sum_rates(
    belief: Belief | None,
    link: LinkSettings,
    test: Links,
    rows: Tensor,
    precoder: Precoder,
    condition: Condition,
    device: torch.device,
) -> Tensor:
    """The base station knows each layer's gain, as it was in the slot of the report."""
    assert condition.snr_db is not None
    layout, noise, slot = test.layout, noise_variance(condition.snr_db), -1 - link.horizon
    h = test.read(rows.flatten())[:, [slot, -1]].to(device)
    from_channel = belief is not None and link.target == "channel"
    known = belief.mean[:, slot].to(device) if belief is not None and from_channel else h[:, 0]
    layers, gains = layers_of(known, layout.subband, link.rank)
    if belief is not None and not from_channel:
        layers, gains = belief.mean[:, slot].to(device), gains / layout.array.antennas
    mean = (layers * gains.sqrt()[:, :, None]).unflatten(0, rows.shape)
    subbands = torch.tensor(layout.of_layers.active)
    centres, serving = precoded_subbands(
        subbands, condition.subband and -(-condition.subband // layout.subband)
    )
    rates = torch.zeros(len(rows), device=device)
    for index, centre in enumerate(centres):
        covariance = None
        if precoder.robust and belief is not None and belief.has_covariance and not from_channel:
            errors = (
                belief.at_slot(slot).covariance(centre)
                if isinstance(belief, LinkBelief)
                else belief.covariance(centre)[:, slot]
            )
            covariance = (errors.to(device) * gains[..., centre, None, None]).unflatten(
                0, rows.shape
            )
        v = layered(
            mean[..., centre], noise, covariance, precoder=precoder.function, seed=condition.seed
        )
        own = subbands[serving == index].tolist()
        served = [k for k in layout.active if k // layout.subband in own]
        rates += irc_sum_rate(
            h[:, 1, ..., served].unflatten(0, rows.shape).movedim(-1, 0), v, noise
        ).sum(0)
    return rates.cpu() / len(layout.active)
