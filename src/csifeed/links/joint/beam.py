"""The one beam to which all rows of a report are turned."""

import math

import torch
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.alignment import beam_grid, beam_phases, beam_powers
from csifeed.schemes.mixtures.taps.fit.radio import antenna_phases

OVERSAMPLING = 8


class SharedBeam(nn.Module):
    calibration: Tensor  # [antenna]: the radio's fixed phases

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.array, self.oversampling = array, OVERSAMPLING * array.regular
        self.table = Table(1, math.prod(beam_grid(array, self.oversampling)))
        self.register_buffer("calibration", torch.ones(array.antennas, dtype=torch.complex64))

    def fit(self, leading: Tensor, held_back: Tensor) -> None:
        """To vectors `[link, vector and antenna]`."""
        antennas = self.array.antennas
        if self.array.regular and self.array.rows * self.array.columns > 2:
            examples = (x[:2000, :antennas] for x in (leading, held_back))
            self.calibration = antenna_phases(next(examples), next(examples), self.array)
        seen, unseen = (torch.cat([*map(self.choose, x.split(500))]) for x in (leading, held_back))
        self.table.fit(torch.zeros_like(seen), seen)
        self.table.hedge(torch.zeros_like(unseen), unseen)

    def choose(self, leading: Tensor, most_bits: float = math.inf) -> Tensor:
        """The strongest beam of those that cost at most `most_bits`."""
        x = leading.unflatten(1, (-1, self.array.antennas)) * self.calibration.conj()
        powers = beam_powers(x.flatten(1), self.array, self.oversampling)
        return powers.where(self.table.lengths <= most_bits, -1).argmax(1)

    def phases(self, beams: Tensor) -> Tensor:
        """`[link, 1, antenna, 1]`; rows are turned by their conjugate."""
        return (beam_phases(beams, self.array, self.oversampling) * self.calibration)[
            :, None, :, None
        ]
