"""From paths to channels on a planar array and a frequency grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.tensors import phasor


@dataclass(frozen=True)
class Paths:
    """Rays, grouped into taps that share a delay."""

    gains: Tensor  # [terminal antenna, polarisation, sample, tap, ray], at the array's centre
    column_steps: Tensor  # [sample, tap, ray]: the phase in radians from one column to the next
    row_steps: Tensor  # likewise for rows
    delays: Tensor  # [sample, tap], in seconds


def synthesize(groups: Sequence[Paths], array: Array, frequencies: Tensor) -> Tensor:
    """The channels `[sample, terminal antenna, antenna, subcarrier]` of all the groups' paths.

    A ray's response is a product of a column, a row and a frequency term, so the sums over rays
    and taps are matrix products, and no tensor has an entry for each pair of ray and antenna.
    """
    taps = torch.cat([_tap_responses(paths, array) for paths in groups], 1)
    delays = torch.cat([paths.delays for paths in groups], 1)
    turns = delays[..., None] * frequencies.to(delays.dtype)
    h = taps.flatten(2).mT @ phasor(-2 * math.pi * turns)
    return h.unflatten(1, (-1, array.antennas))


def _tap_responses(paths: Paths, array: Array) -> Tensor:
    """`[sample, tap, terminal antenna and polarisation, column, row]`."""
    columns = steering(paths.column_steps, array.columns)
    weighted = (paths.gains[:, :, None] * steering(paths.row_steps, array.rows)).flatten(0, 2)
    responses = columns.flatten(1, 2).transpose(0, 1) @ weighted.flatten(1, 2).permute(1, 2, 0)
    return responses.view(*paths.delays.shape, array.columns, -1, array.rows).transpose(2, 3)


def steering(steps: Tensor, size: int) -> Tensor:
    """exp(j steps (n - (size - 1) / 2)) for n < size, on a new first axis."""
    first, step = phasor(steps * (1 - size) / 2), phasor(steps)
    terms = first.new_empty(size, *first.shape)
    terms[0] = first
    # A complex product costs a tenth of a sine and a cosine.
    for n in range(1, size):
        torch.mul(terms[n - 1], step, out=terms[n])
    return terms
