"""Counted alignment: a channel's strongest delay, beam, polarisation and phase are sent apart.

The network then sees every channel with those turned to zero, and need not learn each shift anew.
"""

import math
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from csifeed.algebra.real_pairs import conjugate, conjugate_product, correlations, remove_phase
from csifeed.array import fourier
from csifeed.channels.layout import Layout
from csifeed.errors import Record
from csifeed.tensors import TINY, power

OVERSAMPLING = 4
# The lists of delays and beams are as short as keeps this share of a typical peak's power.
KEPT_POWER = 0.9
MOST_BITS, PHASE_BITS = 8, 3
# A list may take this share of the shortest report.
LIST_SHARE = 1 / 6


class AlignmentBits(Record):
    delay: int = Field(ge=0, le=MOST_BITS)
    beam: int = Field(ge=0, le=MOST_BITS)
    polarization: int = Field(ge=0, le=1)
    phase: int = Field(ge=0, le=MOST_BITS)


class Alignment(nn.Module):
    """Works on real tensors `[sample, antenna, subcarrier, 2]`. Phases refer to the centres."""

    delays: Tensor  # [delay, subcarrier, 2]
    beams: Tensor  # [beam, antenna of one polarisation, 2]
    phases: Tensor  # [phase, 1, 2]

    def __init__(self, layout: Layout, bits: AlignmentBits, pilot_spacing: int) -> None:
        super().__init__()
        self.bits, self.spacing = bits, pilot_spacing
        self.eigenvectors = layout.kind == "eigenvector"
        self.polarizations = layout.array.polarizations
        panel = layout.array.antennas // self.polarizations
        self.register_buffer("delays", torch.zeros(2**bits.delay, layout.subcarriers, 2))
        self.register_buffer("beams", torch.zeros(2**bits.beam, panel, 2))
        phases = torch.view_as_real(fourier(torch.tensor(0.5**bits.phase), 2**bits.phase))
        self.register_buffer("phases", phases[:, None].clone(), persistent=False)

    @classmethod
    def fit(cls, h: Tensor, layout: Layout, pilot_spacing: int, shortest: int) -> Self:
        """For complex channels `h`, and reports of at least `shortest` bits."""
        array, most = layout.array, min(MOST_BITS, int(LIST_SHARE * shortest))
        eigenvectors, delays = layout.kind == "eigenvector", torch.zeros(1)
        if not eigenvectors and layout.subcarriers > 1:
            observed = h[..., ::pilot_spacing]
            size = OVERSAMPLING * observed.shape[2]
            powers = [power(torch.fft.fft(part, size)).sum(1) for part in observed.split(32)]
            delays = torch.fft.fftfreq(size)[_shortlist(torch.cat(powers), most)]
            taps = observed @ fourier(-delays, observed.shape[2]).T
            h = taps.take_along_dim(power(taps).sum(1, keepdim=True).argmax(2, keepdim=True), 2)
        sizes = [OVERSAMPLING * n if n > 1 and array.regular else 1 for n in array.shape[1:]]
        across = down = torch.zeros(1)
        if max(sizes) > 1:
            panels = h.mT.unflatten(2, array.shape).split(32)
            powers = [power(torch.fft.fft2(part, sizes)).sum((1, 2)).flatten(1) for part in panels]
            chosen = _shortlist(torch.cat(powers), most)
            across = torch.fft.fftfreq(sizes[0])[chosen // sizes[1]]
            down = torch.fft.fftfreq(sizes[1])[chosen % sizes[1]]
        bits = AlignmentBits(
            delay=len(delays).bit_length() - 1,
            beam=len(across).bit_length() - 1,
            polarization=min(most, array.polarizations - 1),
            phase=0 if eigenvectors else min(PHASE_BITS, most // 2),
        )
        alignment = cls(layout, bits, pilot_spacing)
        beams = _centred(across, array.columns)[..., None] * _centred(down, array.rows)[:, None]
        alignment.beams = torch.view_as_real(beams.flatten(1))
        alignment.delays = torch.view_as_real(_centred(delays / pilot_spacing, layout.subcarriers))
        return alignment

    @property
    def names(self) -> list[str]:
        """Of the parts that have bits, in the order of a report."""
        return [name for name, width in self.bits if width]

    @property
    def widths(self) -> list[int]:
        return [getattr(self.bits, name) for name in self.names]

    def split(self, y: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The index `[sample]` of each part that has bits, and the aligned observation."""
        found, peaks = {}, y
        if not self.eigenvectors:
            delays = self.delays[:, :: self.spacing]
            found["delay"] = correlations(y, delays).square().sum((1, 3)).argmax(1)
            y = conjugate_product(delays[found["delay"]][:, None], y)
            peaks = y.sum(2, keepdim=True)
        panels = peaks.unflatten(1, (self.polarizations, -1)).transpose(2, 3)
        gains = correlations(panels, self.beams)  # [sample, polarisation, subband, beam, 2]
        found["beam"] = gains.square().sum(4).sum((1, 2)).argmax(1)
        y = conjugate_product(self._beam(found["beam"]), y)
        gains = y.unflatten(1, (self.polarizations, -1)).sum(2)
        gains = gains if self.eigenvectors else gains.sum(2, keepdim=True)
        if self.bits.polarization:
            found["polarization"] = gains.square().sum((2, 3)).argmax(1)
            y, gains = (_swapped(x, found["polarization"]) for x in (y, gains))
        peak = gains[:, 0].sum(1, keepdim=True)
        if self.eigenvectors:  # whose phase is free
            y = remove_phase(y, peak[:, None])
        else:
            found["phase"] = correlations(peak, self.phases)[..., 0].argmax(1)
            y = conjugate_product(self.phases[found["phase"]][:, None], y)
        return {name: found[name] for name in self.names}, y

    def join(self, indices: dict[str, Tensor], x: Tensor, band: bool = True) -> Tensor:
        """The inverse of `split`, on all subcarriers. Without `band`, on the antennas alone."""

        def index(name: str) -> Tensor:
            return indices.get(name, x.new_zeros(1, dtype=torch.long))

        if self.bits.polarization:
            x = _swapped(x, indices["polarization"])
        x = conjugate_product(conjugate(self._beam(index("beam"))), x)
        if self.eigenvectors or not band:
            return x
        turns = conjugate_product(
            conjugate(self.phases[index("phase")]), self.delays[index("delay")]
        )
        return conjugate_product(conjugate(turns)[:, None], x)

    def _beam(self, index: Tensor) -> Tensor:
        return self.beams.repeat(1, self.polarizations, 1)[index][:, :, None]


def _swapped(x: Tensor, swap: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return torch.where(swap[:, None, None, None] > 0, torch.cat([second, first], 1), x)


def _centred(cycles: Tensor, size: int) -> Tensor:
    return fourier(cycles, size) * torch.exp(-1j * math.pi * (size - 1) * cycles)[:, None]


def _shortlist(powers: Tensor, most_bits: int) -> Tensor:
    """A power of two of the candidates in `powers` `[sample, candidate]`, chosen greedily."""
    powers = powers[powers.amax(1) > 0]
    shares = powers / powers.amax(1, keepdim=True).clamp_min(TINY)
    candidates = shares.argmax(1).unique()
    shares, kept = shares[:, candidates], shares.new_zeros(len(shares), 1)
    chosen: list[int] = []
    while len(chosen).bit_count() != 1 or (len(chosen) < 2**most_bits and kept.mean() < KEPT_POWER):
        chosen.append(int(shares.maximum(kept).sum(0).argmax()))
        kept = kept.maximum(shares[:, chosen[-1], None])
    return candidates[chosen]
