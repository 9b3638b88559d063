"""The errors that a scheme without a covariance made on validation channels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from csifeed.tensors import energy

SNRS_DB = (-10.0, 0.0, 10.0, 20.0, 40.0)  # the last stands for no noise


class MeasuredErrors(nn.Module):
    lengths: Tensor  # the report lengths that were tried
    gains: Tensor  # [length, SNR]: the best factor on a mean that leaves something out
    ratios: Tensor  # [length, SNR]: the error's energy over the mean's
    shapes: Tensor  # [length, antenna, antenna]: its covariance, with trace 1

    def __init__(self, lengths: int, antennas: int) -> None:
        super().__init__()
        self.register_buffer("lengths", torch.zeros(lengths, dtype=torch.long))
        self.register_buffer("gains", torch.ones(lengths, len(SNRS_DB)))
        self.register_buffer("ratios", torch.zeros(lengths, len(SNRS_DB)))
        self.register_buffer(
            "shapes", torch.zeros(lengths, antennas, antennas, dtype=torch.complex64)
        )

    def belief(
        self, mean: Tensor, bits: int, snr_db: float | None
    ) -> tuple[Tensor, Callable[[int], Tensor]]:
        row, snr_db = (
            int((self.lengths / bits).log().abs().argmin()),
            SNRS_DB[-1] if snr_db is None else snr_db,
        )
        gain = float(np.interp(snr_db, SNRS_DB, self.gains[row].tolist()))
        # An error falls about evenly in decibels.
        ratio = np.exp(np.interp(snr_db, SNRS_DB, self.ratios[row].clamp_min(1e-20).log().tolist()))
        sizes = float(ratio) * energy(gain * mean, 1).mean(1)
        return gain * mean, lambda _: sizes[:, None, None] * self.shapes[row]
