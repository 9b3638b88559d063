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
from csifeed.cell.quality import thresholds_db
from csifeed.cell.scheduling import SCHEDULERS, equal_powers, expected_sinrs
from csifeed.cell.uplink import Knowledge, Uplink, perfect_knowledge
from csifeed.channels.simulation.sionna_source import sionna_stream
from csifeed.errors import CsifeedError, Record, unknown
from csifeed.links.feedback import Feedback
from csifeed.metrics import irc_sinrs
from csifeed.precoding.linear import robust_rzf
from csifeed.precoding.registry import Precoder, precoder_for
from csifeed.precoding.statistical import FIRST_STEPS, second_moments, statistical_wmmse
from csifeed.tensors import TINY, as_tensor, seeded

# The resource elements for data in a second and a hertz: 10 of the 14 symbols on 15 kHz.
DATA_SHARE = 10 / 15
BLOCK_MS = 1.0
FAIRNESS_PERIODS = 10  # over which a user's past throughput is averaged
LEAST_AVERAGE = 0.05  # over the users' mean; it bounds the weight of one who has had nothing
USUAL_PRECODERS = ("rzf", "robust_rzf")
# Of a belief's error, the share that `robust_rzf` avoids. Receivers reject most of what leaks.
AVOIDED_ERROR = 0.25


class Operation(Record):
    """How the base station runs the cell."""

    ranks: tuple[PositiveInt, ...] = (1, 2)  # those that perfect CSI chooses from
    delay: NonNegativeInt = 1  # the periods from an observation until its report is used
    loss: float = Field(0.0, ge=0, lt=1)  # the share of lost reports
    warm_up: NonNegativeInt = 10  # the periods that are not counted
    scheduler: str | Callable = "multi-user"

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
    mean_rank: list[float]  # that the terminals chose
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
    precoders: Sequence[str | Callable],
    operation: Operation,
    seed: int,
) -> list[Served]:
    """What each of `precoders` makes of the same reports.

    `models` ascend in rank, and have reports of `lengths`. With none, the CSI is perfect.
    """
    layout, h, sinrs = drops.links.layout, drops.links.h, 10 ** (drops.sinr_db.flatten() / 10)
    operation.check_periods(layout.slots)
    noise, losses = seeded(seed, 1), seeded(seed, 2)
    allowed = torch.tensor(operation.ranks).unique()
    with sionna_stream(seeded(seed)):
        thresholds_db()  # Sionna loads here, apart from the caller's random streams
    uplink = Uplink(models, lengths, sinrs) if models else None
    stations = [_BaseStation(drops, _precoder(choice), operation, seed) for choice in precoders]
    pending: deque[Knowledge] = deque()
    for period, channels in enumerate(h.unbind(1)):
        if uplink is not None and period + operation.delay < layout.slots:
            arrives = torch.rand(len(h), generator=losses) >= operation.loss
            pending.append(uplink.step(channels, arrives, noise))
        if period >= operation.delay:
            known = (
                pending.popleft() if uplink else perfect_knowledge(channels, sinrs, layout, allowed)
            )
            for station in stations:
                station.transmit(period, known, channels)
    return [station.served() for station in stations]


class _BaseStation:
    """That of each drop, with its users' past throughputs and outer loops."""

    def __init__(self, drops: Drops, precoder: Precoder, operation: Operation, seed: int) -> None:
        self.precoder, self.operation, self.seed = precoder, operation, seed
        layout, self.noise = drops.links.layout, 10 ** (-drops.sinr_db[:, None] / 10)
        assert layout.period_ms is not None and layout.spacing_hz is not None
        self.period_ms, self.blocks = layout.period_ms, max(1, round(layout.period_ms / BLOCK_MS))
        seconds = self.period_ms / 1000 / self.blocks
        self.elements = DATA_SHARE * layout.spacing_hz * layout.subcarriers * seconds
        self.subband_of = torch.arange(layout.subcarriers) // layout.subband
        self.average, self.block_errors = torch.zeros(drops.sinr_db.shape), seeded(seed, 3)
        self.adaptation = LinkAdaptation(*self.average.shape)
        self.counted: list[Tensor] = []

    def transmit(self, period: int, known: Knowledge, channels: Tensor) -> None:
        shape, settling = self.average.shape, period < self.operation.warm_up
        # Before anything has arrived, all users count alike.
        weights = 1 / (self.average + LEAST_AVERAGE * self.average.mean(1, keepdim=True) + 1)
        sending = _transmission(known, weights, self.operation.scheduler, self.precoder, self.seed)
        by_frequency = channels.unflatten(0, shape).movedim(-1, 1)
        real = irc_sinrs(by_frequency, sending.v[:, self.subband_of], self.noise)
        expected, real = (
            x.clamp_min(TINY) * sending.sent[:, None] for x in (sending.expected, real)
        )
        allocated, bits = (self.elements * sending.sent.sum(2)).int(), torch.zeros(shape)
        with sionna_stream(self.block_errors):
            for _ in range(self.blocks):
                bits += self.adaptation.transmit(expected, real, allocated, settling)
        self.average.lerp_(bits, 1 / min(FAIRNESS_PERIODS, period + 1 - self.operation.delay))
        if not settling:
            paired = sending.sent.any(2).sum(1, keepdim=True).expand(shape)
            ranks, reported = known.ranks.view(shape), known.bits.view(shape)
            self.counted.append(
                torch.stack([bits / self.period_ms / 1000, ranks, paired, reported])
            )

    def served(self) -> Served:
        rates, *others = torch.stack(self.counted).mean(0)
        ranks, paired, bits = (x.mean(1).tolist() for x in others)
        return Served(
            throughputs=rates.tolist(), mean_rank=ranks, paired_users=paired, uplink_bits=bits
        )


def _transmission(
    known: Knowledge, weights: Tensor, scheduler: str | Callable, precoder: Precoder, seed: int
) -> _Transmission:
    mean, covariance = (
        x.unflatten(0, weights.shape).transpose(1, 2) for x in (known.mean, known.covariance)
    )
    drops, subbands, users, layers, _ = mean.shape
    schedule = SCHEDULERS[scheduler] if isinstance(scheduler, str) else scheduler
    sent = as_tensor(schedule(mean, covariance, weights))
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
    found = precoder(own.flatten(0, 1), lambda: errors.flatten(0, 1), 1.0, seed)
    found = equal_powers(found.unflatten(0, (drops, subbands)), used[:, None])
    v, expected = torch.zeros_like(mean), torch.zeros(mean.shape[:4])
    v[place] = found.permute(0, 3, 1, 2)
    sinrs = expected_sinrs(second_moments(own, errors), found, (streams // layers)[:, None])
    expected[place] = sinrs.mT
    return _Transmission(v.movedim(4, 2), sent, expected)


def _precoder(choice: str | Callable) -> Precoder:
    precoder = precoder_for(choice)
    if precoder.function is robust_rzf:
        return replace(precoder, function=_less_cautious_rzf)
    if precoder.function is statistical_wmmse:
        # Further steps mostly shift power, which a cell shares equally.
        return replace(precoder, function=partial(statistical_wmmse, iterations=FIRST_STEPS))
    return precoder


def _less_cautious_rzf(mean: Tensor, covariance: Tensor, noise_variance: float) -> Tensor:
    return robust_rzf(mean, AVOIDED_ERROR * covariance, noise_variance)
