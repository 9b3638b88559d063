"""The Type I single-panel codebook (TS 38.214 clause 5.2.2.2.1), with a PMI for each subband."""

from collections.abc import Callable
from typing import Literal, Self

import torch
from torch import Tensor, nn

from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack, width_of
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings, largest_fitting
from csifeed.schemes.nr.ports import (
    MOST_SUBBANDS,
    PORT_LAYOUTS,
    Codebook,
    CodebookStructure,
    check_ports,
)
from csifeed.schemes.nr.type1_words import CO_PHASES, Words
from csifeed.tensors import power

# Of words that span the same space, this prefers the one whose first layer fits best.
FIRST_LAYER_WEIGHT = 0.01
SAMPLES_AT_ONCE = 32  # their scores stay in the cache


class Type1Settings(Settings):
    mode: Literal[1, 2] = 1  # codebookMode: 2 lets each subband choose among four nearby beams

    @property
    def fix_length(self) -> bool:
        return True


class Type1(Codebook):
    """One or two beams for the band, and for each subband the phase between the polarisations."""

    name = "type1"
    settings_type = Type1Settings
    structure_type = CodebookStructure
    vectors: Tensor
    members: Tensor

    def __init__(self, layout: Layout, settings: Type1Settings, structure: CodebookStructure):
        super().__init__(layout, settings, structure)
        check_ports(layout.array, PORT_LAYOUTS, self.name)
        for name, tensor in vars(Words.of(layout.array, settings.mode, structure.rank)).items():
            self.register_buffer(name, tensor, persistent=False)
        # TS 38.212 Table 6.3.1.1.2-1: i_{1,1}, i_{1,2}, i_{1,3}, then i_2 for each subband.
        *wideband, subband = map(width_of, self.members.shape[:4])
        self.widths = wideband + [subband] * layout.subcarriers

    @classmethod
    def for_layers(
        cls, layout: Layout, settings: Type1Settings, rank: int, examples: Callable[[], Tensor]
    ) -> Self:
        size = sum(cls(layout, settings, CodebookStructure(bits=(), rank=rank)).widths)
        if layout.subcarriers > MOST_SUBBANDS:
            raise CsifeedError(
                f"type1 allows 1 to {MOST_SUBBANDS} subbands, not {layout.subcarriers}"
            )
        largest_fitting([size], min(settings.bits, default=size), cls.name)
        return cls(layout, settings, CodebookStructure(bits=settings.bits or (size,), rank=rank))

    def used_bits(self, bits: int) -> int:
        return sum(self.widths)

    def _pmi(self, precoders: Tensor, bits: int) -> Tensor:
        """An exhaustive search for the word that holds most of the layers' space."""
        fields = [self._best(batch) for batch in precoders.split(SAMPLES_AT_ONCE)]
        return pack(torch.cat(fields), self.widths)

    def _best(self, precoders: Tensor) -> Tensor:
        samples, rank, *_ = precoders.shape
        first, second = self.vectors.conj() @ precoders.permute(2, 1, 3, 0, 4).flatten(3)
        # |first + conj(phi_n) second|^2 for each n, by way of the cross term.
        cross, total = 2 * first.conj() * second, power(first) + power(second)
        parts = cross.real, cross.imag, -cross.real, -cross.imag
        gains = torch.stack([total + part for part in parts], 2).flatten(1, 2)
        words = self.members.flatten(0, 3)
        scores = nn.functional.embedding_bag(words, gains.sum(0), mode="sum")
        if rank > 1:
            scores += FIRST_LAYER_WEIGHT * gains[0, words[:, 0]]
        scores = scores.view(-1, self.members.shape[3], samples, precoders.shape[4])
        wideband = scores.amax(1).sum(2).argmax(0)
        subbands = scores[wideband, :, torch.arange(samples, device=wideband.device)].argmax(1)
        indices = torch.stack(torch.unravel_index(wideband, self.members.shape[:3]), 1)
        return torch.cat([indices, subbands], 1)

    def _precoders(self, report: Tensor) -> Tensor:
        fields = unpack(report, self.widths)
        i11, i12, i13 = (fields[:, n, None] % self.members.shape[n] for n in range(3))
        members = self.members[i11, i12, i13, fields[:, 3:]]
        vectors = self.vectors[members // 4]
        turned = vectors * CO_PHASES.to(self.device)[members % 4, None]
        return torch.stack([vectors, turned], 3).permute(0, 2, 3, 4, 1)
