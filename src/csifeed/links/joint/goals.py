"""What a row is to be near to: a layer up to a factor on each subband, or a channel itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from csifeed.metrics import squared_cosines
from csifeed.schemes.base import Covariance
from csifeed.schemes.mixtures.taps.alignment import align_subbands
from csifeed.schemes.mixtures.taps.uncertainty import Errors
from csifeed.tensors import TINY, energy, phasor, unit

BEAM_SUBCARRIERS = 8
LEAST_NEW_SHARE = 1e-6
LEAST_COSINE = 0.3  # a worse estimate says too little about the size of its correction
PHASE_BIAS = 0.1  # keeps a subband's turn continuous where it is unlike all the others
# The last channel predicts the next one up to a factor. Its size below 1 lets rounding die out.
FACTOR_SIZES = (0.997, 0.95, 0.85, 0.65)
FACTOR_PHASES = (0.05, 0.11, 0.19, 0.3, 0.45, 0.7, 1.1, 1.7, 2.6)


class Goal(ABC):
    """Rows are `[link, antenna, subband]`. A *sum* is the last row, if any, plus the coded taps."""

    factors: Tensor  # by which the last rows may predict the next

    @abstractmethod
    def leading(self, rows: Tensor) -> Tensor:
        """Vectors `[link, vector and antenna]` whose beam all `[link, row, ...]` are to share."""

    @abstractmethod
    def target(self, row: Tensor, total: Tensor | None, earlier: Sequence[Tensor]) -> Tensor:
        """The sum to aim at, given that of the last try and the `earlier` finished rows."""

    @abstractmethod
    def finished(self, total: Tensor, earlier: Sequence[Tensor]) -> Tensor: ...

    def unreachable(self, row: Tensor, earlier: Sequence[Tensor]) -> Tensor | float:
        """The energy of `row` that the earlier rows rule out, over that of the rest."""
        return 0.0

    @abstractmethod
    def quality(self, row: Tensor, finished: Tensor) -> Tensor:
        """`[link]`; that of all rows is the sum."""

    @abstractmethod
    def worth(self, row: Tensor, last: Tensor | None) -> Tensor:
        """The quality `[link]` that a unit of described energy adds."""

    @abstractmethod
    def belief(
        self, total: Tensor, finished: Tensor, errors: Errors
    ) -> tuple[Tensor, Covariance]: ...

    @abstractmethod
    def remembered(self, finished: Tensor) -> Tensor: ...


class LayerGoal(Goal):
    factors = torch.ones(1, dtype=torch.complex64)

    def leading(self, rows: Tensor) -> Tensor:
        return align_subbands(rows[:, 0]).mean(2)

    def target(self, row: Tensor, total: Tensor | None, earlier: Sequence[Tensor]) -> Tensor:
        row = self.finished(row, earlier)
        if total is None:
            return align_subbands(row)
        # Only what is orthogonal to the estimate turns it.
        free = _without(total, earlier)
        row, estimate = align_subbands(row, free), unit(free, 1)
        cosines = (estimate.conj() * row).sum(1, keepdim=True).real
        used = row.any(1, keepdim=True).sum(2, keepdim=True).clamp_min(1)
        size = (energy(free, (1, 2), keepdim=True) / used).sqrt()
        mean = (cosines.sum(2, keepdim=True) / used).clamp_min(LEAST_COSINE * row.shape[1] ** 0.5)
        return total + (row - cosines * estimate) * (size / mean)

    def finished(self, total: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        return unit(_without(total, earlier), 1) * total.shape[1] ** 0.5

    def unreachable(self, row: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        whole, rest = energy(row, (1, 2)), energy(_without(row, earlier), (1, 2))
        return (whole - rest).clamp_min(0) / (rest + LEAST_COSINE**2 * (whole - rest) + TINY)

    def quality(self, row: Tensor, finished: Tensor) -> Tensor:
        return squared_cosines(row, finished).mean(1)

    def worth(self, row: Tensor, last: Tensor | None) -> Tensor:
        per_energy = 1 / row[0].numel()
        return (
            row.real.new_full((len(row),), per_energy)
            if last is None
            else per_energy * self.quality(row, last)
        )

    def belief(self, total: Tensor, finished: Tensor, errors: Errors) -> tuple[Tensor, Covariance]:
        # Every subband has the same norm, which its mean and its error must share.
        known = energy(total, 1)
        shares = 1 / (known + errors.energies()).clamp_min(TINY)
        antennas = total.shape[1]
        return (
            finished * (known * shares).sqrt()[:, None],
            lambda f: errors.covariance(f) * (antennas * shares[:, f, None, None]),
        )

    def remembered(self, finished: Tensor) -> Tensor:
        """With the subbands' phases alike, which keeps the next differences sparse in delay."""
        overlaps = (unit(finished.sum(2, keepdim=True), 1).conj() * unit(finished, 1)).sum(1, True)
        return finished * (overlaps + PHASE_BIAS).sgn().conj()


class ChannelGoal(Goal):
    factors = torch.outer(
        torch.tensor(FACTOR_SIZES),
        phasor(torch.tensor([0, *FACTOR_PHASES, *(-phase for phase in FACTOR_PHASES)])),
    ).flatten()

    def leading(self, rows: Tensor) -> Tensor:
        return rows[..., :: -(-rows.shape[3] // BEAM_SUBCARRIERS)].mT.flatten(1)

    def target(self, row: Tensor, total: Tensor | None, earlier: Sequence[Tensor]) -> Tensor:
        return row

    def finished(self, total: Tensor, earlier: Sequence[Tensor]) -> Tensor:
        return total

    def quality(self, row: Tensor, finished: Tensor) -> Tensor:
        return -energy(row - finished, (1, 2))

    def worth(self, row: Tensor, last: Tensor | None) -> Tensor:
        return row.real.new_ones(len(row))

    def belief(self, total: Tensor, finished: Tensor, errors: Errors) -> tuple[Tensor, Covariance]:
        return total, errors.covariance

    def remembered(self, finished: Tensor) -> Tensor:
        return finished


def _without(x: Tensor, earlier: Sequence[Tensor]) -> Tensor:
    """`x` less its parts along the orthogonal layers `earlier`, on each subband."""
    whole = x
    for layer in earlier:
        x = x - layer * ((layer.conj() * x).sum(1, keepdim=True) / layer.shape[1])
    # A repeat of an earlier layer leaves only rounding, which differs between machines.
    return x * (energy(x, 1, True) > LEAST_NEW_SHARE * energy(whole, 1, True))
