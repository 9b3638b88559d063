"""Running a cell: in each period a schedule, its precoders, and the blocks that arrive."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator
from torch import Tensor

from csifeed.cell.abstraction import LinkAdaptation
from csifeed.cell.drops import Drops
from csifeed.cell.scheduling import SCHEDULERS, equal_powers, expected_sinrs
from csifeed.cell.uplink import Knowledge, Uplink, perfect_knowledge
from csifeed.channels.simulation.sionna_source import sionna_stream
from csifeed.errors import CsifeedError, Record, unknown
from csifeed.links.feedback import Feedback
from csifeed.metrics import irc_sinrs
from csifeed.precoding.registry import Precoder, precoder_for
from csifeed.precoding.statistical import FIRST_STEPS, second_moments, statistical_wmmse
from csifeed.tensors import TINY, as_tensor, seeded

# The resource elements for data in a second and a hertz: 10 of the 14 symbols on 15 kHz.
DATA_SHARE = 10 / 15
BLOCK_MS = 1.0
FAIRNESS_PERIODS = 10  # over which a user's past throughput is averaged


class Operation(Record):
    """How the base station runs the cell."""

    ranks: tuple[PositiveInt, ...] = (1, 2)  # those that perfect CSI chooses from
    delay: NonNegativeInt = 1  # the periods from an observation until its report is used
    loss: float = Field(0.0, ge=0, lt=1)  # the share of lost reports
    warm_up: NonNegativeInt = 10  # the periods that are not counted
    scheduler: str | Callable = "multi-user"
    precoder: str | Callable = "statistical_wmmse"

    @field_validator("scheduler")
    @classmethod
    def _known(cls, scheduler: str | Callable) -> str | Callable:
        if isinstance(scheduler, str) and scheduler not in SCHEDULERS:
            raise unknown("scheduler", scheduler, SCHEDULERS)
        return scheduler

    def check_periods(self, periods: int) -> None:
        if periods <= max(self.warm_up, self.delay):
            raise CsifeedError(f"{periods} periods leave none after the warm-up and the delay")


class Served(Record):
    """Means over the counted periods, for each drop."""

    throughputs: list[list[float]]  # [drop, user], in Mbit/s
    ranks: list[float]  # that the terminals chose
    paired_users: list[float]
    uplink_bits: list[float]  # of a report, with rank and quality


@dataclass(frozen=True)
class _Transmission:
    v: Tensor  # [drop, subband, antenna, user, layer]
    sent: Tensor  # [drop, user, layer]
    expected: Tensor  # the SINRs [drop, subband, user, layer]


@torch.no_grad()
def serve(
    drops: Drops,
    models: Sequence[Feedback],
    lengths: Sequence[int],
    operation: Operation,
    seed: int,
) -> Served:
    """`models` ascend in rank, and have reports of `lengths`. With none, the CSI is perfect."""
    layout, shape = drops.links.layout, drops.sinr_db.shape
    operation.check_periods(layout.slots)
    h, sinrs = drops.links.h, 10 ** (drops.sinr_db.flatten() / 10)
    assert layout.period_ms is not None and layout.spacing_hz is not None
    blocks = max(1, round(layout.period_ms / BLOCK_MS))
    elements = (
        DATA_SHARE * layout.spacing_hz * layout.subcarriers * layout.period_ms / 1000 / blocks
    )
    noise, losses = seeded(seed, 1), seeded(seed, 2)
    subband_of = torch.arange(layout.subcarriers) // layout.subband
    pending: deque[Knowledge] = deque()
    average, counted = torch.zeros(shape), []
    with sionna_stream(seeded(seed, 3)):
        uplink, adaptation = (
            Uplink(models, lengths, sinrs) if models else None,
            LinkAdaptation(*shape),
        )
        for period, channels in enumerate(h.unbind(1)):
            if uplink is not None and period + operation.delay < layout.slots:
                arrives = torch.rand(len(h), generator=losses) >= operation.loss
                pending.append(uplink.step(channels, arrives, noise))
            if period < operation.delay:
                continue
            allowed = torch.tensor(sorted(operation.ranks))
            known = (
                pending.popleft() if uplink else perfect_knowledge(channels, sinrs, layout, allowed)
            )
            # Before anything has arrived, all users count alike.
            weights = 1 / (average + 0.05 * average.mean(1, keepdim=True) + 1)
            sending = _transmission(known, weights, operation, seed)
            by_frequency = channels.unflatten(0, shape).movedim(-1, 1)
            real = irc_sinrs(by_frequency, sending.v[:, subband_of], 1 / sinrs.view(shape)[:, None])
            expected, real = (
                x.clamp_min(TINY) * sending.sent[:, None] for x in (sending.expected, real)
            )
            allocated, settling = (elements * sending.sent.sum(2)).int(), period < operation.warm_up
            bits = sum(
                adaptation.transmit(expected, real, allocated, settling) for _ in range(blocks)
            )
            average += (bits - average) / min(FAIRNESS_PERIODS, period + 1 - operation.delay)
            if not settling:
                paired = sending.sent.any(2).sum(1, keepdim=True).expand(shape)
                rate = torch.as_tensor(bits) / layout.period_ms / 1000
                counted.append(
                    torch.stack([rate, known.ranks.view(shape), paired, known.bits.view(shape)])
                )
    rates, *others = torch.stack(counted).mean(0)
    ranks, paired_users, uplink_bits = (x.mean(1).tolist() for x in others)
    return Served(
        throughputs=rates.tolist(), ranks=ranks, paired_users=paired_users, uplink_bits=uplink_bits
    )


def _transmission(
    known: Knowledge, weights: Tensor, operation: Operation, seed: int
) -> _Transmission:
    mean, covariance = (
        x.unflatten(0, weights.shape).transpose(1, 2) for x in (known.mean, known.covariance)
    )
    drops, subbands, users, layers, _ = mean.shape
    choice = operation.scheduler
    sent = as_tensor(
        (SCHEDULERS[choice] if isinstance(choice, str) else choice)(mean, covariance, weights)
    )
    if sent.shape != (drops, users, layers) or sent.dtype != torch.bool:
        raise CsifeedError(
            f"a scheduler must give booleans [drop, user, layer] {(drops, users, layers)}"
        )
    sent = sent & mean.any(4).any(1)
    # The precoder sees the scheduled layers alone, padded with zeros to the most of any drop.
    streams = sent.flatten(1).byte().argsort(dim=1, descending=True, stable=True)
    streams = streams[:, : max(1, int(sent.sum((1, 2)).max()))]
    used, drop = sent.flatten(1).gather(1, streams), torch.arange(drops)[:, None]
    place = drop, slice(None), streams // layers, streams % layers
    own, errors = (
        (x[place] * used.view(*used.shape, *[1] * (x.ndim - 3))).transpose(1, 2)
        for x in (mean, covariance)
    )
    found = _precoder(operation.precoder)(
        own.flatten(0, 1), lambda: errors.flatten(0, 1), 1.0, seed
    )
    found = equal_powers(found.unflatten(0, (drops, subbands)), used[:, None])
    v, expected = torch.zeros_like(mean), torch.zeros(mean.shape[:4])
    v[place] = found.permute(0, 3, 1, 2)
    sinrs = expected_sinrs(second_moments(own, errors), found, (streams // layers)[:, None])
    expected[place] = sinrs.mT
    return _Transmission(v.movedim(4, 2), sent, expected)


def _precoder(choice: str | Callable) -> Precoder:
    """Further steps of `statistical_wmmse` mostly shift power, which a cell shares equally."""
    precoder = precoder_for(choice)
    if precoder.function is statistical_wmmse:
        return replace(precoder, function=partial(statistical_wmmse, iterations=FIRST_STEPS))
    return precoder
