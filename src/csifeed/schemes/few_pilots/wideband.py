"""Few pilots on many subcarriers: tap-code what the pilots see, and lift it to the array."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.schemes.taps.coder import Structure, TapCoder
from csifeed.schemes.taps.fitting import fit_coder
from csifeed.schemes.taps.scheme import FULL
from csifeed.training.budget import Budget


class ProjectedCoder(nn.Module):
    lift: Tensor  # the LMMSE filter from pilots to antennas
    unseen: Tensor  # the covariance that it leaves

    def __init__(self, layout: Layout, pilots: int, structure: Structure) -> None:
        super().__init__()
        self.structure, antennas = structure, layout.array.antennas
        self.taps = TapCoder(
            Array.parse(pilots), layout.subcarriers, layout.kind == "eigenvector", structure
        )
        self.register_buffer("lift", torch.zeros(antennas, pilots, dtype=torch.complex64))
        self.register_buffer("unseen", torch.zeros(antennas, antennas, dtype=torch.complex64))

    def decode(self, report: Tensor, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]:
        seen, covariance = self.taps.decode(report, noise)
        return self.lift @ seen, lambda f: self.lift @ covariance(f) @ self.lift.mH + self.unseen


def fit_projected_coder(
    training: Channels,
    validation: Channels,
    h: Tensor,
    pilots: Tensor,
    rates: Sequence[int],
    budget: Budget,
) -> ProjectedCoder:
    """`h` holds single subcarriers of the training channels, `[sample, antenna]`."""
    taps = fit_coder(
        training, validation, Array.parse(len(pilots)), pilots.__matmul__, rates, FULL, budget
    )
    coder = ProjectedCoder(training.layout, len(pilots), taps.structure)
    covariance = h.T @ h.conj() / len(h)
    cross = covariance @ pilots.mH
    lift = cross @ torch.linalg.pinv(pilots @ cross, hermitian=True)
    coder.taps, coder.lift, coder.unseen = taps, lift, covariance - lift @ cross.mH
    # Their decoded subbands have unit power per pilot, not the power received.
    if taps.eigenvectors:
        coder.lift = lift * (pilots @ cross).diagonal().real.mean().sqrt()
    return coder
