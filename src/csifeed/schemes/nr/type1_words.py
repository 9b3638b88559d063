"""The words of the Type I single-panel codebook (TS 38.214 clause 5.2.2.2.1)."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.schemes.nr.ports import beam_vectors, oversampling
from csifeed.tensors import phasor

# phi_n = exp(j pi n / 2)
CO_PHASES = torch.tensor([1, 1j, -1, -1j], dtype=torch.complex64)
# Tables 5.2.2.2.1-5 to -8, for each layer: whether it takes the second beam, and negates phi_n.
LAYERS = {
    1: [(0, 0)],
    2: [(0, 0), (1, 1)],
    3: [(0, 0), (1, 0), (0, 1)],
    4: [(0, 0), (1, 0), (0, 1), (1, 1)],
}
# Table 5.2.2.2.1-4: (k1 / O1, k2 / O2) by (N1, N2).
SECOND_BEAMS_ABOVE_RANK_2 = {
    (2, 1): [(1, 0)],
    (4, 1): [(1, 0), (2, 0), (3, 0)],
    (6, 1): [(1, 0), (2, 0), (3, 0), (4, 0)],
    (2, 2): [(1, 0), (0, 1), (1, 1)],
    (3, 2): [(1, 0), (0, 1), (1, 1), (2, 0)],
}


@dataclass(frozen=True)
class Words:
    """Each layer of a word is [v; phi v], for one of the `vectors` v and a co-phase phi."""

    vectors: Tensor  # [vector, port of one polarisation]
    members: Tensor  # [i_{1,1}, i_{1,2}, i_{1,3}, i_2, layer]: 4 x vector + n of phi_n

    @classmethod
    def of(cls, array: Array, mode: int, rank: int) -> Self:
        halves = rank > 2 and array.antennas >= 16
        vectors, pairs = (
            _half_beams(array) if halves else _beams(array, mode * (rank < 3) or 1, rank)
        )
        second, negated = torch.tensor(LAYERS[rank]).T
        phases = (torch.arange(4 if rank == 1 else 2)[:, None] + 2 * negated) % 4
        return cls(vectors, (4 * pairs[..., None, second] + phases).flatten(3, 4))


def _beams(array: Array, mode: int, rank: int) -> tuple[Tensor, Tensor]:
    """v_{l,m}, and the two beams `[i_{1,1}, i_{1,2}, i_{1,3}, beam of the subband, 2]`."""
    beams, (o1, o2) = beam_vectors(array), oversampling(array)
    (across, down), nearby = beams.shape[:2], [(0, 0)]
    if mode == 2:
        nearby = [(0, 0), (1, 0), (0, 1), (1, 1)] if down > 1 else [(k, 0) for k in range(4)]
    shifts = torch.tensor([[(0, 0), (k1 * o1, k2 * o2)] for k1, k2 in _second_beams(array, rank)])
    right, below = (shifts[:, None] + torch.tensor(nearby)[:, None]).unbind(3)
    first = (torch.arange(0, across, mode).view(-1, 1, 1, 1, 1) + right) % across
    second = (torch.arange(0, down, mode).view(-1, 1, 1, 1) + below) % down
    return beams.flatten(0, 1), first * down + second


def _second_beams(array: Array, rank: int) -> list[tuple[int, int]]:
    n1, n2 = array.columns, array.rows
    if rank != 2:
        return [(0, 0)] if rank == 1 else SECOND_BEAMS_ABOVE_RANK_2[n1, n2]
    if n2 == 1:  # Table 5.2.2.2.1-3
        return [(k, 0) for k in range(2 if n1 == 2 else 4)]
    return [(0, 0), (1, 0), (0, 1), (1, 1) if n1 == n2 else (2, 0)]


def _half_beams(array: Array) -> tuple[Tensor, Tensor]:
    """As `_beams`, from 16 ports on at ranks 3 and 4: [v~; theta_p v~], and with -theta_p."""
    half = beam_vectors(Array(array.rows, array.columns // 2))[:, :, None]
    turned = half * phasor(torch.arange(8) * (math.pi / 4))[:, None]
    vectors = torch.cat([half.expand_as(turned), turned], 3) / math.sqrt(2)
    pairs = torch.arange(vectors.shape[:3].numel()).view(*vectors.shape[:2], 2, 4).mT
    return vectors.flatten(0, 2), pairs[:, :, :, None]
