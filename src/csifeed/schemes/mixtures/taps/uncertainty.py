"""The error covariance that a report implies."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from csifeed.coding.components import combine
from csifeed.schemes.mixtures.taps.delays import delay_basis
from csifeed.schemes.mixtures.taps.message import (
    LENGTH_CLASSES,
    LEVELS,
    UNIT_GAIN,
    Message,
    Syntax,
    length_class,
    steps_of,
)
from csifeed.schemes.mixtures.taps.radio import Radio
from csifeed.tensors import power, trace


class Uncertainty(nn.Module):
    """What held-back channels showed of the errors."""

    excess: Tensor  # [level]: the real error inside the sent taps, over the quantiser's own
    leftover: Tensor  # [level]: the energy outside the sent taps, over the first tap's
    corrections: Tensor  # [length class]: a factor on both
    leftover_shape: Tensor  # its covariance over the aligned antennas, with trace 1
    typical: Tensor  # the covariance of a channel whose report is empty

    def __init__(self, antennas: int) -> None:
        super().__init__()
        self.register_buffer("excess", torch.ones(LEVELS))
        self.register_buffer("leftover", torch.zeros(LEVELS))
        self.register_buffer("corrections", torch.ones(LENGTH_CLASSES))
        for name in ("leftover_shape", "typical"):
            self.register_buffer(name, torch.zeros(antennas, antennas, dtype=torch.complex64))


@dataclass
class Errors:
    """Those of a batch of messages. The matrices would dwarf the mean, so they come on demand."""

    model: Uncertainty
    syntax: Syntax
    radio: Radio
    profiles: Tensor
    message: Message
    phases: Tensor  # of the beams
    bits: int
    noise: float

    @property
    def _correction(self) -> Tensor:
        return self.model.corrections[length_class(self.bits)]

    @cached_property
    def variances(self) -> Tensor:
        """`[sample, tap, coefficient]`."""
        message = self.message
        scales = self.syntax.scales(message.levels, message.strengths, message.labels)[..., 0]
        units = 2 * steps_of(message.levels, message.gains).square()[:, None, None]
        excess = self.model.excess[message.levels, None, None] * self._correction
        variances = self.syntax.quantizer.variances(scales) * units * excess
        if self.noise:
            prior = torch.exp2(scales / 2) * units
            unknown = prior * self.noise / (prior + self.noise)
            variances = torch.minimum(prior * excess.clamp_min(1), variances + unknown)
        return variances * message.present[..., None]

    @cached_property
    def _outside(self) -> Tensor:
        """The energy `[sample]` on each subcarrier that the sent taps do not span."""
        message = self.message
        outside = self.model.leftover[message.levels] * torch.exp2(
            message.gains.float() - UNIT_GAIN
        )
        # About one tap's worth of the channel hides under the noise.
        hidden = self.noise * len(self.model.typical) * (self.syntax.taps > 1)
        return (outside * self._correction + hidden) / self.radio.active.sum()

    @cached_property
    def _basis(self) -> Tensor:
        """`[sample, tap, profile, subcarrier]`."""
        basis = delay_basis(self.message.delays, self.profiles, self.syntax.grid)
        return basis[..., self.radio.places].unflatten(1, (-1, len(self.profiles)))

    def energies(self) -> Tensor:
        """The covariances' traces `[sample, subcarrier]`, for one profile and a flat response."""
        inside = (self.variances.sum(2)[..., None] * power(self._basis).mean(2)).sum(1)
        sent = self.message.counts[:, None] > 0
        return (inside + self._outside[:, None]).where(sent, trace(self.model.typical))

    def covariance(self, subcarrier: int) -> Tensor:
        message, antennas = self.message, len(self.model.typical)
        bases = self.syntax.components.bases.unflatten(1, (-1, antennas))
        covariance = self._outside[:, None, None] * self.model.leftover_shape
        for tap in range(message.labels.shape[1]):
            rows = (message.counts > tap).nonzero()[:, 0]
            # What each coefficient adds to this subcarrier, `[row, antenna, coefficient]`.
            weights = self._basis[rows, tap, :, subcarrier]
            columns = combine(weights, bases.flatten(2), message.labels[rows, tap])
            columns = columns.view(len(rows), antennas, bases.shape[3])
            covariance.index_add_(0, rows, (columns * self.variances[rows, tap, None]) @ columns.mH)
        factors = self.phases[:, :antennas] * self.radio.response[:, subcarrier]
        covariance *= factors[:, :, None] * factors.conj()[:, None]
        covariance[message.counts == 0] = self.model.typical
        return covariance
