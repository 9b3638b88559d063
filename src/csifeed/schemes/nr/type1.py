"""The Type I single-panel codebook (TS 38.214 clause 5.2.2.2.1), with a PMI for each subband."""

from typing import Literal, Self

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack, width_of
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings, Structure, largest_fitting
from csifeed.schemes.nr.ports import MOST_SUBBANDS, Codebook, oversampling
from csifeed.tensors import power
from csifeed.training.run import TrainingRun

# phi_n = exp(j pi n / 2)
CO_PHASES = torch.tensor([1, 1j, -1, -1j], dtype=torch.complex64)


class Type1Settings(Settings):
    mode: Literal[1, 2] = 1  # codebookMode: 2 lets each subband choose among four nearby beams

    @property
    def fix_length(self) -> bool:
        return True


def field_widths(layout: Layout, mode: int) -> list[int]:
    """TS 38.212 Table 6.3.1.1.2-1, rank 1: i_{1,1}, i_{1,2}, then i_2 for each subband."""
    (o1, o2), array = oversampling(layout.array), layout.array
    wideband = [width_of(array.columns * o1 // mode), width_of(max(1, array.rows * o2 // mode))]
    return wideband + [2 * mode] * layout.subcarriers


class Type1(Codebook):
    """One beam for the band, and for each subband the phase between the polarisations."""

    name = "type1"
    settings_type = Type1Settings
    structure_type = Structure

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: Type1Settings, run: TrainingRun
    ) -> Self:
        layout = training.layout
        size = sum(field_widths(layout, settings.mode))
        if layout.subcarriers > MOST_SUBBANDS:
            raise CsifeedError(
                f"type1 allows 1 to {MOST_SUBBANDS} subbands, not {layout.subcarriers}"
            )
        largest_fitting([size], min(settings.bits, default=size), cls.name)
        return cls(layout, settings, Structure(bits=settings.bits or (size,)))

    def used_bits(self, bits: int) -> int:
        return sum(field_widths(self.layout, self.settings.mode))

    def _beam_groups(self) -> Tensor:
        """Table 5.2.2.2.1-5: the beams `[i_{1,1}, i_{1,2}, i_2 // 4]`, as indices l N2 O2 + m."""
        across, down = self.beams.shape[:2]
        mode, offsets = self.settings.mode, [(0, 0)]
        if mode == 2:
            offsets = [(0, 0), (1, 0), (0, 1), (1, 1)] if down > 1 else [(k, 0) for k in range(4)]
        right, below = torch.tensor(offsets).T
        first = (torch.arange(0, across, mode)[:, None, None] + right) % across
        second = (torch.arange(0, down, mode)[:, None] + below) % down
        return (first * down + second).to(self.device)

    def _pmi(self, precoders: Tensor, bits: int) -> Tensor:
        """An exhaustive search for the highest SGCS."""
        groups, beams = self._beam_groups(), self.beams.flatten(0, 1)
        members = groups.flatten(0, 1)

        def best_group(batch: Tensor) -> Tensor:
            first, second = (batch.mT @ beams.mH).unbind(1)
            # The most of |first + conj(phi_n) second|^2 over n, by way of the cross term.
            cross = first.conj() * second
            gains = power(first) + power(second) + 2 * cross.real.abs().maximum(cross.imag.abs())
            return gains.mT[:, members].amax(2).sum(2).argmax(1, keepdim=True)

        group = torch.cat([best_group(batch) for batch in precoders.split(128)])
        first, second = (precoders.mT @ beams[members[group]].mH)[..., None].unbind(1)
        subbands = power(first + CO_PHASES.to(self.device).conj() * second).flatten(2).argmax(2)
        fields = torch.cat([group // groups.shape[1], group % groups.shape[1], subbands], 1)
        return pack(fields, field_widths(self.layout, self.settings.mode))

    def _precoders(self, report: Tensor) -> Tensor:
        fields = unpack(report, field_widths(self.layout, self.settings.mode))
        groups = self._beam_groups()
        chosen = groups[
            fields[:, :1] % len(groups), fields[:, 1:2] % groups.shape[1], fields[:, 2:] // 4
        ]
        beams = self.beams.flatten(0, 1)[chosen].mT
        return torch.stack([beams, beams * CO_PHASES.to(self.device)[fields[:, None, 2:] % 4]], 1)
