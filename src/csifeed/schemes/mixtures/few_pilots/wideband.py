"""Few pilots on many subcarriers: tap-code what the pilots see, and lift it to the array."""

from collections.abc import Sequence

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Covariance
from csifeed.schemes.mixtures.few_pilots.interface import PilotCoder, Sounding
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.eigenvectors import wrapped
from csifeed.schemes.mixtures.taps.fit.choice import fit_coder
from csifeed.schemes.mixtures.taps.scheme import FULL
from csifeed.schemes.mixtures.taps.structure import TapStructure
from csifeed.training.run import TrainingRun


class ProjectedStructure(TapStructure):
    def build(self, layout: Layout, pilots: int) -> "ProjectedCoder":
        return ProjectedCoder(layout, pilots, self)


class ProjectedCoder(PilotCoder):
    terminal_tensors, station_tensors = ("taps.searched",), ("taps.uncertainty", "lift", "unseen")
    lift: Tensor  # the LMMSE filter from pilots to antennas
    unseen: Tensor  # the covariance that it leaves

    def __init__(self, layout: Layout, pilots: int, structure: ProjectedStructure) -> None:
        super().__init__()
        self.structure, antennas = structure, layout.array.antennas
        eigenvectors = layout.kind == "eigenvector"
        self.up_to = "subband-scale" if eigenvectors else "nothing"
        self.taps = TapCoder(Array.parse(pilots), layout.subcarriers, structure, eigenvectors)
        self.register_buffer("lift", torch.zeros(antennas, pilots, dtype=torch.complex64))
        self.register_buffer("unseen", torch.zeros(antennas, antennas, dtype=torch.complex64))

    def encode(self, y: Tensor, sounding: Sounding) -> Tensor:
        return wrapped(self.taps).encode(y, sounding.bits, sounding.noise)

    def decode(self, report: Tensor, sounding: Sounding) -> tuple[Tensor, Covariance]:
        seen, covariance = wrapped(self.taps).decode(report, sounding.noise)
        return self.lift @ seen, lambda f: self.lift @ covariance(f) @ self.lift.mH + self.unseen

    def fields(self, report: Tensor, length_index: int) -> dict[str, Tensor]:
        return vars(self.taps.syntax.read(report))


def fit_projected_coder(
    training: Channels,
    validation: Channels,
    h: Tensor,
    pilots: Tensor,
    lengths: Sequence[int],
    run: TrainingRun,
) -> ProjectedCoder:
    """`h` holds single subcarriers of the training channels, `[sample, antenna]`."""
    taps = fit_coder(
        training, validation, Array.parse(len(pilots)), pilots.__matmul__, lengths, FULL, run
    )
    coder = ProjectedStructure(**dict(taps.structure)).build(training.layout, len(pilots))
    covariance = h.T @ h.conj() / len(h)
    cross = covariance @ pilots.mH
    lift = cross @ torch.linalg.pinv(pilots @ cross, hermitian=True)
    coder.taps, coder.lift, coder.unseen = taps, lift, covariance - lift @ cross.mH
    # Their decoded subbands have unit power per pilot, not the power received.
    if training.kind == "eigenvector":
        coder.lift = lift * (pilots @ cross).diagonal().real.mean().sqrt()
    return coder
