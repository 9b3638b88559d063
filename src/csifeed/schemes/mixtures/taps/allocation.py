"""Spending a budget: the step, the number of taps and every index, for the least error."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from csifeed.schemes.mixtures.taps.budget_search import Costs, Found, Taps, search_rows
from csifeed.schemes.mixtures.taps.message import UNIT_GAIN, Message, Syntax, length_class
from csifeed.tensors import TINY

# Fewer channels than this are not worth a thread of their own.
CHANNELS_PER_THREAD = 16


@dataclass(frozen=True)
class Candidate:
    """A batch of channels with all decided but the quantisation."""

    gains: Tensor
    beams: Tensor
    delays: Tensor
    labels: Tensor
    energies: Tensor  # [sample, tap]
    coefficients: Tensor  # [sample, tap, coefficient, real and imaginary]


def allocate(
    syntax: Syntax, candidate: Candidate, bits: int, margin: float, levels: int, tries: int
) -> Message:
    """The best message within `bits - margin` on so many `levels`, for each row.

    Each `tries` consecutive rows are one channel.
    """

    def arrays(*tensors: Tensor) -> list[np.ndarray]:
        wide = (x.double() if x.is_floating_point() else x for x in tensors)
        return [x.contiguous().numpy(force=True) for x in wide]

    first = (candidate.gains - UNIT_GAIN)[:, None]
    drops = (first - candidate.energies.clamp_min(TINY).log2()).round().long()
    drops[:, 0] = 0
    side = syntax.side_lengths(candidate.gains, candidate.beams, candidate.delays, candidate.labels)
    values = candidate.coefficients.flatten(2) * torch.exp2(-first / 2)[..., None]
    taps = Taps(*arrays(values, candidate.labels, drops, side))
    offsets, level_lengths, strength_lengths = arrays(
        syntax.components.offsets, syntax.level.lengths[length_class(bits)], syntax.strength.lengths
    )
    quantizer = syntax.quantizer
    limits = syntax.taps, int(syntax.pinned), bits - margin, quantizer.multiplier
    costs = Costs(offsets, level_lengths, strength_lengths, quantizer.codebook, *limits)
    shapes = (len(values),), (len(values),), drops.shape, values.shape
    found = Found(*(np.zeros(shape, np.int64) for shape in shapes))

    def search(channels: np.ndarray) -> None:
        search_rows(
            taps, costs, channels[0] * tries, (channels[-1] + 1) * tries, levels, tries, found
        )

    channels = np.arange(len(values) // tries)
    threads = max(1, min(torch.get_num_threads(), len(channels) // CHANNELS_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(search, np.array_split(channels, threads)))
    chosen, counts, strengths, indices = (torch.from_numpy(x).to(values.device) for x in found)
    fields = candidate.gains, candidate.beams, counts, strengths, candidate.delays, candidate.labels
    return Message(chosen, *fields, indices.view(candidate.coefficients.shape))
