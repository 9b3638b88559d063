"""Averages that show what a data set is, and whether its axes were read right."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.tensors import TINY, power, rows_per_batch


@dataclass(frozen=True)
class Profiles:
    beams: Tensor  # [row beam, column beam]: mean power, broadside in the middle
    beam_correlation: Tensor  # [beam, beam]: magnitudes
    delays: Tensor  # [tap]: mean power, delay zero in the middle
    delay_correlation: Tensor  # [antenna, tap]: magnitudes, against the first tap
    gains_db: Tensor  # [sample]: the raw channels' power about their median
    eigenvalues: Tensor  # of the antennas' covariance, descending, with sum 1

    @classmethod
    def of(cls, data: Channels | Links) -> Self:
        """From at most 2,000 evenly spaced channels."""
        if isinstance(data, Links):
            channels = data[
                :: -(-len(data) // rows_per_batch(data.layout.entries, 2**23))
            ].snapshots()
        else:
            channels = data
        most = min(2000, rows_per_batch(channels.layout.entries, 2**23))
        sample = channels[:: -(-len(channels) // most)]
        h, array = sample.h, channels.array
        beams = (h.mT @ array.beams().mH).flatten(0, 1)
        covariance = beams.T @ beams.conj() / len(beams)
        strengths = covariance.diagonal().real.clamp_min(TINY)
        eigenvalues = torch.linalg.eigvalsh(covariance).flip(0).clamp_min(0)
        taps = torch.fft.ifft(h, norm="ortho")
        lagged = (taps[..., :1].conj() * taps).mean(0).abs()
        tap_powers = power(taps).mean(0).clamp_min(TINY)
        gains_db = 10 * (power(h).mean((1, 2)) / sample.factors.square()).log10()
        return cls(
            beams=torch.fft.fftshift(strengths.view(array.shape).mean(0).T),
            beam_correlation=covariance.abs() / strengths.outer(strengths).sqrt(),
            delays=torch.fft.fftshift(tap_powers.mean(0)),
            delay_correlation=lagged / (tap_powers[:, :1] * tap_powers).sqrt(),
            gains_db=gains_db - gains_db.median(),
            eigenvalues=eigenvalues / eigenvalues.sum(),
        )
