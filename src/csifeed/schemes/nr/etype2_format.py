"""The enhanced Type II report (TS 38.214 clause 5.2.2.2.5): its indices, bits and precoder."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from csifeed.array import Array, fourier
from csifeed.coding.bitfields import pack, unpack, width_of
from csifeed.errors import CsifeedError
from csifeed.schemes.nr.ports import MOST_SUBBANDS, oversampling
from csifeed.tensors import phasor

# Table 5.2.2.2.5-1: L, p at ranks 1 and 2, p at ranks 3 and 4, and beta. The last three in eighths.
COMBINATIONS = {
    1: (2, 2, 1, 2),
    2: (2, 2, 1, 4),
    3: (4, 2, 1, 2),
    4: (4, 2, 1, 4),
    5: (4, 2, 2, 6),
    6: (4, 4, 2, 4),
    7: (6, 2, 0, 4),
    8: (6, 2, 0, 6),
}
# With R = 2 one of the two partial subbands at the edges has a single precoder.
MOST_PRECODERS = {1: MOST_SUBBANDS, 2: 2 * MOST_SUBBANDS - 1}


def reference_amplitudes(k1: Tensor) -> Tensor:
    """Table 5.2.2.2.5-2."""
    return torch.exp2((k1 - 15) / 4)


def amplitudes(k2: Tensor) -> Tensor:
    """Table 5.2.2.2.5-3."""
    return torch.exp2((k2 - 7) / 2)


def allowed_combinations(array: Array, subbands: int, r: int, rank: int) -> list[int]:
    """The restrictions that precede Table 5.2.2.2.5-1. Every layer also needs a coefficient."""
    last = 2 if array.antennas == 4 else 8 if array.antennas >= 32 and r == 1 and rank < 3 else 6
    return [n for n in range(1, last + 1) if 2 * _sizes(n, subbands, r, rank)[2] >= rank]


def _sizes(combination: int, subbands: int, r: int, rank: int) -> tuple[int, int, int]:
    """L, M and K0."""
    beams, low, high, beta = COMBINATIONS[combination]
    first, own = (-(-p * subbands // (8 * r)) for p in (low, low if rank < 3 else high))
    return beams, own, -(-beta * 2 * beams * first // 8)


@dataclass(frozen=True)
class Layers:
    """Indices, with a row for each layer of each report.

    Coefficients are `[row, f 2L + i]`, the order of i_{1,7,l}.
    """

    delays: Tensor  # n_3 [row, M], ascending from 0
    window: Tensor  # M_initial, the same for all layers; used past 19 subbands only
    strongest: Tensor  # i*, whose f is 0
    reference: Tensor  # k^(1) of the weaker polarisation
    bitmap: Tensor  # k^(3)
    amplitudes: Tensor  # k^(2)
    phases: Tensor  # c


@dataclass(frozen=True)
class Format:
    array: Array
    subbands: int  # N3
    beams: int  # L
    delays: int  # M
    nonzero: int  # K0, the most coefficients of one layer
    rank: int

    @classmethod
    def of(cls, array: Array, subbands: int, combination: int, r: int, rank: int) -> Self:
        if subbands > MOST_PRECODERS[r]:
            raise CsifeedError(
                f"etype2 allows 1 to {MOST_PRECODERS[1]} subbands, or up to {MOST_PRECODERS[2]} "
                f"with two precoders per CQI subband, not {subbands}"
            )
        if combination not in (allowed := allowed_combinations(array, subbands, r, rank)):
            raise CsifeedError(
                f"TS 38.214 forbids combination {combination} for {array.antennas} ports, rank "
                f"{rank} and R = {r}; it allows {', '.join(map(str, allowed))}"
            )
        return cls(array, subbands, *_sizes(combination, subbands, r, rank), rank)

    @property
    def total(self) -> int:
        """The most coefficients of all layers."""
        return min(2, self.rank) * self.nonzero

    @property
    def windowed(self) -> bool:
        return self.subbands > MOST_SUBBANDS

    @property
    def span(self) -> int:
        """How many delays i_{1,6,l} chooses from, the fixed first one included."""
        return 2 * self.delays if self.windowed else self.subbands

    @property
    def widths(self) -> list[int]:
        """TS 38.212 Table 6.3.2.1.2-1A from left to right, with the largest K^NZ."""
        (o1, o2), rank = oversampling(self.array), self.rank
        return [
            *(width_of(o1), width_of(o2)),  # i_{1,1} = [q1 q2]
            width_of(math.comb(self.array.antennas // 2, self.beams)),  # i_{1,2}
            *[width_of(self.nonzero if rank == 1 else 2 * self.beams)] * rank,  # i_{1,8,l}
            *[4] * rank,  # i_{2,3,l}
            width_of(2 * self.delays) if self.windowed else 0,  # i_{1,5}
            *[width_of(math.comb(self.span - 1, self.delays - 1))] * rank,  # i_{1,6,l}
            *[3] * (self.total - rank),  # i_{2,4,l}
            *[4] * (self.total - rank),  # i_{2,5,l}
            *[1] * (2 * self.beams * self.delays * rank),  # i_{1,7,l}
        ]

    def write(self, rotation: Tensor, beams: Tensor, layers: Layers) -> Tensor:
        """`rotation` is [q1 q2]; `beams` holds n = N1 n2 + n1 in ascending order."""
        samples, delays, strongest = len(beams), layers.delays[:, 1:], layers.strongest[:, None]
        if self.windowed:
            delays = delays - (delays >= self.span + layers.window[:, None]) * (
                self.subbands - self.span
            )
        sent = layers.bitmap.scatter(1, strongest, False).view(samples, -1)
        order = sent.byte().argsort(dim=1, descending=True, stable=True)[
            :, : self.total - self.rank
        ]
        fields = [
            rotation,
            _subset_index(beams, self.array.antennas // 2),
            layers.bitmap.cumsum(1).gather(1, strongest) - 1 if self.rank == 1 else strongest,
            layers.reference,
            layers.window[:: self.rank] % self.span,
            _subset_index(delays, self.span),
            *(
                (x.view_as(sent) * sent).gather(1, order)
                for x in (layers.amplitudes, layers.phases)
            ),
            layers.bitmap,
        ]
        columns = [x.reshape(samples, x.numel() // samples) for x in fields]
        return pack(torch.cat(columns, 1), self.widths)

    def read(self, report: Tensor) -> tuple[Tensor, Tensor, Layers]:
        """The inverse of `write`. Values unused by the standard map to ones that it uses."""
        rank, count = self.rank, self.total - self.rank
        sizes = [2, 1, rank, rank, 1, rank, count, count, 2 * self.beams * self.delays * rank]
        rotation, subset, place, reference, start, delay_subsets, k2, c, bitmap = unpack(
            report, self.widths
        ).split(sizes, 1)
        bitmap, window = bitmap.reshape(len(report) * rank, -1), -(-start % self.span)
        window = window[:, 0].repeat_interleave(rank)
        delays = _subset(delay_subsets.flatten(), self.span, self.delays - 1, first=1)
        if self.windowed:
            delays = delays + (delays >= self.span + window[:, None]) * (self.subbands - self.span)
        strongest = place.flatten() % (2 * self.beams)
        if rank == 1:
            strongest = (bitmap[:, : 2 * self.beams].cumsum(1) > place).byte().argmax(1)
        sent = bitmap.scatter(1, strongest[:, None], 0)
        sent = (sent * (sent.cumsum(1) < self.nonzero)).view(len(report), -1)
        sent = sent * (sent.cumsum(1) <= count)
        # Slot 0 holds the strongest coefficient's fixed amplitude and phase.
        slots, pad = sent.cumsum(1) * sent, torch.nn.functional.pad
        layers = Layers(
            pad(delays, (1, 0)),
            window,
            strongest,
            reference.flatten().clamp_min(1),
            bitmap=sent.view_as(bitmap).bool().scatter(1, strongest[:, None], True),
            amplitudes=pad(k2, (1, 0), value=7).gather(1, slots).view_as(bitmap),
            phases=pad(c, (1, 0)).gather(1, slots).view_as(bitmap),
        )
        beams = _subset(subset[:, 0], self.array.antennas // 2, self.beams, first=0)
        return rotation, beams, layers

    def combination_weights(self, layer: Layers) -> Tensor:
        """Table 5.2.2.2.5-5: the beams' unnormalised weights `[row, 2L, N3]`."""
        values = layer.bitmap * amplitudes(layer.amplitudes) * phasor(layer.phases * (math.pi / 8))
        weaker = torch.arange(2, device=values.device) != (layer.strongest // self.beams)[:, None]
        references = torch.where(weaker, reference_amplitudes(layer.reference)[:, None], 1)
        values = values.view(-1, self.delays, 2, self.beams) * references[:, None, :, None]
        return values.flatten(2).mT @ fourier(layer.delays.double() / self.subbands, self.subbands)


def _binomials(size: int, chosen: int, device: torch.device) -> Tensor:
    """C(x, y) of Table 5.2.2.2.5-4."""
    return torch.tensor(
        [[math.comb(x, y) for y in range(chosen + 1)] for x in range(size)], device=device
    )


def _subset_index(members: Tensor, size: int) -> Tensor:
    """sum_i C(size - 1 - n_i, count - i), for ascending n (clauses 5.2.2.2.3, 5.2.2.2.5)."""
    count = members.shape[1]
    remaining = torch.arange(count, 0, -1, device=members.device)
    return _binomials(size, count, members.device)[size - 1 - members, remaining].sum(1)


def _subset(index: Tensor, size: int, count: int, first: int) -> Tensor:
    """The inverse of `_subset_index`, for members from `first` on."""
    table, index = _binomials(size, count, index.device), index % math.comb(size - first, count)
    members = index.new_zeros(len(index), count)
    for place in range(count):
        largest = (table[:, count - place] <= index[:, None]).sum(1) - 1
        index = index - table[largest, count - place]
        members[:, place] = size - 1 - largest
    return members
