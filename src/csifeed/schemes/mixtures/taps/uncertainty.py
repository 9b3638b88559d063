"""The error covariance that a report implies."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from csifeed.schemes.mixtures.taps.delays import delay_basis
from csifeed.schemes.mixtures.taps.message import LEVELS, UNIT_GAIN, Message, Syntax, steps_of
from csifeed.tensors import power, trace


class Uncertainty(nn.Module):
    """The quantiser's error inside the sent taps, and a calibrated rest outside them."""

    leftover: Tensor  # [level]: the energy outside the sent taps, over the first tap's
    leftover_shape: Tensor  # its covariance over the aligned antennas, with trace 1
    typical: Tensor  # the covariance of a channel whose report is empty

    def __init__(self, antennas: int, grid: int, subcarriers: int) -> None:
        super().__init__()
        self.grid, self.subcarriers = grid, subcarriers
        self.register_buffer("leftover", torch.zeros(LEVELS))
        for name in ("leftover_shape", "typical"):
            self.register_buffer(name, torch.zeros(antennas, antennas, dtype=torch.complex64))

    def of(self, message: Message, syntax: Syntax, phases: Tensor, noise: float) -> "Errors":
        scales = syntax.scales(message.levels, message.strengths, message.labels)[..., 0]
        units = 2 * steps_of(message.levels, message.gains).square()[:, None, None]
        variances = syntax.quantizer.variances(scales) * units
        outside = self.leftover[message.levels] * torch.exp2(message.gains.float() - UNIT_GAIN)
        if noise:
            prior = torch.exp2(scales / 2) * units
            variances = torch.minimum(prior, variances + prior * noise / (prior + noise))
            # About one tap's worth of the channel hides under the noise.
            outside = outside + noise * len(self.typical) * (self.subcarriers > 1)
        return Errors(
            self,
            syntax.components.bases,
            message.counts,
            message.delays,
            message.labels,
            phases,
            variances * message.present[..., None],
            outside / self.subcarriers,
        )


@dataclass
class Errors:
    """A few numbers per tap; the matrices would dwarf the mean, so they are built on demand."""

    model: Uncertainty
    bases: Tensor
    counts: Tensor
    delays: Tensor
    labels: Tensor
    phases: Tensor
    variances: Tensor  # [sample, tap, coefficient]
    outside: Tensor  # [sample], per subcarrier

    @cached_property
    def _shares(self) -> Tensor:
        """How each tap's error spreads over the subcarriers."""
        return power(delay_basis(self.delays, self.model.grid, self.model.subcarriers))

    def energies(self) -> Tensor:
        """The covariances' traces `[sample, subcarrier]`."""
        errors = (self.variances.sum(2)[..., None] * self._shares).sum(1) + self.outside[:, None]
        return errors.where(self.counts[:, None] > 0, trace(self.model.typical))

    def covariance(self, subcarrier: int) -> Tensor:
        covariance = self.outside[:, None, None] * self.model.leftover_shape
        for tap in range(self.labels.shape[1]):
            rows = (self.counts > tap).nonzero()[:, 0]
            bases = self.bases[self.labels[rows, tap]]
            weights = self.variances[rows, tap] * self._shares[rows, tap, subcarrier, None]
            covariance.index_add_(0, rows, (bases * weights[:, None]) @ bases.mH)
        covariance *= self.phases[:, :, None] * self.phases.conj()[:, None]
        covariance[self.counts == 0] = self.model.typical
        return covariance
