"""A first guess at a report's water level, which decides the taps that are worth sending."""

import torch
from torch import Tensor

from csifeed.tensors import TINY

# A typical tap's eigenvalues fall evenly through so many decades.
TYPICAL_DECADES = 4
TAP_OVERHEAD_BITS = 14  # its delay, label and strength
# A real quantiser takes so many times the bits of reverse water-filling.
INEFFICIENCY = 1.15
# A tap whose coefficients would get fewer bits than this is not sent.
FEWEST_TAP_BITS = 6
# A tap is worth sending from about 9 dB above the water.
USEFUL_OCTAVES = 3


def typical_spectrum(size: int) -> Tensor:
    spectrum = torch.logspace(0, -TYPICAL_DECADES, size)
    return spectrum / spectrum.sum()


def water_levels(energies: Tensor, spectrum: Tensor, bits: Tensor | int) -> Tensor:
    """log2 of the water level `[sample]`, for taps `[sample, tap]` with eigenvalues `spectrum`."""
    depths = torch.arange(32, device=energies.device)
    # The bits of a tap whose energy lies each whole number of octaves above the water.
    curve = (depths[:, None] + spectrum.log2()).clamp_min(0).sum(1)
    curve = INEFFICIENCY * (curve + TAP_OVERHEAD_BITS) * (curve > FEWEST_TAP_BITS)
    logs = energies.clamp_min(TINY).log2()
    heights = (logs - logs[:, :1])[:, None] + depths[:, None]
    totals = curve[heights.round().clamp(0, len(depths) - 1).long()].sum(2)
    return logs[:, 0] - (totals <= torch.as_tensor(bits).to(totals).view(-1, 1)).sum(1) + 0.5
