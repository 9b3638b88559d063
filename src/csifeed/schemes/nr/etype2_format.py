"""The enhanced Type II report (TS 38.214 clause 5.2.2.2.5): its indices, bits and precoder."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import torch
from torch import Tensor

from csifeed.array import Array, fourier
from csifeed.coding.bitfields import pack, unpack, width_of
from csifeed.errors import CsifeedError
from csifeed.schemes.nr.ports import MOST_SUBBANDS, oversampling
from csifeed.tensors import phasor

# Table 5.2.2.2.5-1, for ranks 1 and 2: L, p and beta.
COMBINATIONS = {
    number: (beams, Fraction(p, 4), Fraction(beta, 4))
    for number, (beams, p, beta) in enumerate(
        [(2, 1, 1), (2, 1, 2), (4, 1, 1), (4, 1, 2), (4, 1, 3), (4, 2, 2), (6, 1, 2), (6, 1, 3)], 1
    )
}
# With R = 2 one of the two partial subbands at the edges has a single precoder.
MOST_PRECODERS = {1: MOST_SUBBANDS, 2: 2 * MOST_SUBBANDS - 1}


def reference_amplitudes(k1: Tensor) -> Tensor:
    """Table 5.2.2.2.5-2."""
    return torch.exp2((k1 - 15) / 4)


def amplitudes(k2: Tensor) -> Tensor:
    """Table 5.2.2.2.5-3."""
    return torch.exp2((k2 - 7) / 2)


def allowed_combinations(array: Array, r: int) -> list[int]:
    """The restrictions that precede Table 5.2.2.2.5-1."""
    return list(range(1, 3 if array.antennas == 4 else 9 if array.antennas == 32 and r == 1 else 7))


@dataclass(frozen=True)
class Layer:
    """One layer's indices. Coefficients are `[sample, f 2L + i]`, the order of i_{1,7,l}."""

    delays: Tensor  # n_3 [sample, M], ascending from 0
    window: Tensor  # M_initial; used past 19 subbands only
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
    nonzero: int  # K0

    @classmethod
    def of(cls, array: Array, subbands: int, combination: int, r: int) -> Self:
        oversampling(array)
        if subbands > MOST_PRECODERS[r]:
            raise CsifeedError(
                f"etype2 allows 1 to {MOST_PRECODERS[1]} subbands, or up to {MOST_PRECODERS[2]} "
                f"with two precoders per CQI subband, not {subbands}"
            )
        if combination not in (allowed := allowed_combinations(array, r)):
            raise CsifeedError(
                f"TS 38.214 forbids combination {combination} for {array.antennas} ports and "
                f"R = {r}; it allows {', '.join(map(str, allowed))}"
            )
        beams, p, beta = COMBINATIONS[combination]
        delays = math.ceil(p * subbands / r)
        return cls(array, subbands, beams, delays, math.ceil(beta * 2 * beams * delays))

    @property
    def windowed(self) -> bool:
        return self.subbands > MOST_SUBBANDS

    @property
    def span(self) -> int:
        """How many delays i_{1,6,l} chooses from, the fixed first one included."""
        return 2 * self.delays if self.windowed else self.subbands

    @property
    def widths(self) -> list[int]:
        """TS 38.212 Table 6.3.2.1.2-1A at rank 1, from left to right, with K^NZ = K0."""
        o1, o2 = oversampling(self.array)
        return [
            *(width_of(o1), width_of(o2)),  # i_{1,1} = [q1 q2]
            width_of(math.comb(self.array.antennas // 2, self.beams)),  # i_{1,2}
            width_of(self.nonzero),  # i_{1,8,1}
            4,  # i_{2,3,1}
            width_of(2 * self.delays) if self.windowed else 0,  # i_{1,5}
            width_of(math.comb(self.span - 1, self.delays - 1)),  # i_{1,6,1}
            *[3] * (self.nonzero - 1),  # i_{2,4,1}
            *[4] * (self.nonzero - 1),  # i_{2,5,1}
            *[1] * (2 * self.beams * self.delays),  # i_{1,7,1}
        ]

    def write(self, rotation: Tensor, beams: Tensor, layer: Layer) -> Tensor:
        """`rotation` is [q1 q2]; `beams` holds n = N1 n2 + n1 in ascending order."""
        delays = layer.delays[:, 1:]
        if self.windowed:
            delays = delays - (delays >= self.span + layer.window[:, None]) * (
                self.subbands - self.span
            )
        heads = [
            _subset_index(beams, self.array.antennas // 2),
            layer.bitmap.cumsum(1).gather(1, layer.strongest[:, None])[:, 0] - 1,
            layer.reference,
            layer.window % self.span,
            _subset_index(delays, self.span),
        ]
        sent = layer.bitmap.scatter(1, layer.strongest[:, None], False)
        order = sent.byte().argsort(dim=1, descending=True, stable=True)[:, : self.nonzero - 1]
        values = [(part * sent).gather(1, order) for part in (layer.amplitudes, layer.phases)]
        return pack(
            torch.cat([rotation, torch.stack(heads, 1), *values, layer.bitmap], 1), self.widths
        )

    def read(self, report: Tensor) -> tuple[Tensor, Tensor, Layer]:
        """The inverse of `write`. Values unused by the standard map to ones that it uses."""
        count = self.nonzero - 1
        sizes = [2, 5, count, count, 2 * self.beams * self.delays]
        rotation, heads, k2, c, bitmap = unpack(report, self.widths).split(sizes, 1)
        subset, place, reference, start, delay_subset = heads.T
        window = -(-start % self.span)
        delays = _subset(delay_subset, self.span, self.delays - 1, first=1)
        if self.windowed:
            delays = delays + (delays >= self.span + window[:, None]) * (self.subbands - self.span)
        strongest = (bitmap[:, : 2 * self.beams].cumsum(1) > place[:, None]).byte().argmax(1)
        sent = bitmap.scatter(1, strongest[:, None], 0)
        sent = sent * (sent.cumsum(1) <= count)
        # Slot 0 holds the strongest coefficient's fixed amplitude and phase.
        slots, pad = sent.cumsum(1) * sent, torch.nn.functional.pad
        layer = Layer(
            pad(delays, (1, 0)),
            window,
            strongest,
            reference.clamp_min(1),
            bitmap=sent.bool().scatter(1, strongest[:, None], True),
            amplitudes=pad(k2, (1, 0), value=7).gather(1, slots),
            phases=pad(c, (1, 0)).gather(1, slots),
        )
        return rotation, _subset(subset, self.array.antennas // 2, self.beams, first=0), layer

    def combination_weights(self, layer: Layer) -> Tensor:
        """Table 5.2.2.2.5-5: the beams' unnormalised weights `[sample, 2L, N3]`."""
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
