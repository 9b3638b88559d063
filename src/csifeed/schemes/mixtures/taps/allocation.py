"""Spending a budget: the step, the number of taps and every index, for the least error."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from csifeed.schemes.mixtures.taps.budget_search import (
    Costs,
    Found,
    Taps,
    search_rows,
    trace_curves,
)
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
    syntax: Syntax, candidate: Candidate, bits: int, margin: float | Tensor, levels: int, tries: int
) -> Message:
    """The best message within `bits - margin` on so many `levels`, for each row.

    Each `tries` consecutive rows are one channel. `margin` may have a value for each channel.
    """
    rows = len(candidate.gains)
    budgets = (
        (bits - torch.as_tensor(margin).double()).expand(rows // tries).repeat_interleave(tries)
    )
    taps, costs, found = _problem(syntax, candidate, bits, budgets)
    _in_threads(
        lambda start, stop: search_rows(
            taps, costs, start * tries, stop * tries, levels, tries, found
        ),
        rows // tries,
    )
    device = candidate.gains.device
    chosen, counts, strengths, indices = (torch.from_numpy(x).to(device) for x in found)
    fields = candidate.gains, candidate.beams, counts, strengths, candidate.delays, candidate.labels
    return Message(chosen, *fields, indices.view(candidate.coefficients.shape))


def removed_errors(syntax: Syntax, candidate: Candidate, bits: int, most: int) -> Tensor:
    """The energy `[row, length]` that a message of each length up to `most` would describe.

    It is -inf at lengths at which none was found. `bits` chooses the tables.
    """
    rows = len(candidate.gains)
    taps, costs, found = _problem(syntax, candidate, bits, torch.full((rows,), float(most)))
    curves = np.empty((rows, most + 1))
    _in_threads(lambda start, stop: trace_curves(taps, costs, start, stop, curves, found), rows)
    first = torch.exp2((candidate.gains - UNIT_GAIN).float())[:, None]
    return -torch.from_numpy(curves).to(first) * first


def _problem(
    syntax: Syntax, candidate: Candidate, bits: int, budgets: Tensor
) -> tuple[Taps, Costs, Found]:
    def arrays(*tensors: Tensor) -> list[np.ndarray]:
        wide = (x.double() if x.is_floating_point() else x for x in tensors)
        return [x.contiguous().numpy(force=True) for x in wide]

    first = (candidate.gains - UNIT_GAIN)[:, None]
    drops = (first - candidate.energies.clamp_min(TINY).log2()).round().long()
    drops[:, 0] = 0
    side = syntax.side_lengths(candidate.gains, candidate.beams, candidate.delays, candidate.labels)
    values = candidate.coefficients.flatten(2) * torch.exp2(-first / 2)[..., None]
    taps = Taps(*arrays(values, candidate.labels, drops, side, budgets))
    offsets, level_lengths, strength_lengths = arrays(
        syntax.components.offsets, syntax.level.lengths[length_class(bits)], syntax.strength.lengths
    )
    quantizer = syntax.quantizer
    limits = syntax.taps, int(syntax.pinned), quantizer.multiplier
    costs = Costs(offsets, level_lengths, strength_lengths, quantizer.codebook, *limits)
    shapes = (len(values),), (len(values),), drops.shape, values.shape
    return taps, costs, Found(*(np.zeros(shape, np.int64) for shape in shapes))


def _in_threads(search: Callable[[int, int], None], channels: int) -> None:
    threads = max(1, min(torch.get_num_threads(), channels // CHANNELS_PER_THREAD))
    ends = [channels * number // threads for number in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(search, ends[:-1], ends[1:]))
