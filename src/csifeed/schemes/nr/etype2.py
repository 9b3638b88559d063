"""The enhanced Type II codebook of Release 16, and of Release 19 past 32 ports, as a scheme."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal, Self

import torch
from pydantic import BeforeValidator
from torch import Tensor

from csifeed.channels.layout import Layout
from csifeed.metrics import sgcs
from csifeed.schemes.base import Settings, as_tuple, largest_fitting
from csifeed.schemes.nr.etype2_format import Format, allowed_combinations
from csifeed.schemes.nr.etype2_search import choose_beams, choose_layers
from csifeed.schemes.nr.ports import (
    LARGE_PORT_LAYOUTS,
    MOST_SUBBANDS,
    PORT_LAYOUTS,
    Codebook,
    CodebookStructure,
    beam_vectors,
    check_ports,
    oversampling,
)


class EType2Settings(Settings):
    # paramCombination-r16, one for each rate. By default the best one that fits each.
    combination: Annotated[tuple[int, ...], BeforeValidator(as_tuple)] = ()
    # numberOfPMI-SubbandsPerCQI-Subband. By default 1, or 2 if there are over 19 subbands.
    r: Literal[1, 2] | None = None

    @property
    def fix_length(self) -> bool:
        return bool(self.combination)


class EType2Structure(CodebookStructure):
    combination: tuple[int, ...]  # for each length
    r: Literal[1, 2]


class EnhancedType2(Codebook):
    """A few beams times a few delays, with the amplitudes and phases of the strongest pairs."""

    name = "etype2"
    settings_type = EType2Settings
    structure_type = EType2Structure
    beams: Tensor

    def __init__(self, layout: Layout, settings: EType2Settings, structure: EType2Structure):
        super().__init__(layout, settings, structure)
        self.register_buffer("beams", beam_vectors(layout.array), persistent=False)

    @classmethod
    def for_layers(
        cls, layout: Layout, settings: EType2Settings, rank: int, examples: Callable[[], Tensor]
    ) -> Self:
        array, subbands, sample = layout.array, layout.subcarriers, cache(examples)
        check_ports(array, PORT_LAYOUTS + LARGE_PORT_LAYOUTS, cls.name)
        r = settings.r or (2 if subbands > MOST_SUBBANDS else 1)
        numbers = settings.combination or allowed_combinations(array, subbands, r, rank)
        sizes = {n: sum(Format.of(array, subbands, n, r, rank).widths) for n in numbers}
        lengths = settings.bits or tuple(sorted(set(sizes.values())))
        largest_fitting(list(sizes.values()), lengths[0], cls.name)

        def structure(bits: tuple[int, ...], combination: tuple[int, ...]) -> EType2Structure:
            return EType2Structure(r=r, rank=rank, bits=bits, combination=combination)

        @cache
        def quality(number: int) -> float:
            trial, layers = cls(layout, settings, structure((sizes[number],), (number,))), sample()
            report = trial.encode_layers(layers, sizes[number])
            return sgcs(layers.flatten(0, 1), trial.decode_layers(report).flatten(0, 1))

        def best(bits: int) -> int:
            # Without a budget each combination stands for itself; a longer one may be worse.
            fitting = [
                n for n in numbers if sizes[n] == bits or (settings.bits and sizes[n] < bits)
            ]
            return max(fitting, key=quality) if len(fitting) > 1 else fitting[0]

        return cls(layout, settings, structure(lengths, tuple(map(best, lengths))))

    def format(self, bits: int) -> Format:
        layout, structure = self.layout, self.structure
        number = structure.combination[self.rates.index(bits)]
        return Format.of(layout.array, layout.subcarriers, number, structure.r, structure.rank)

    def used_bits(self, bits: int) -> int:
        return sum(self.format(bits).widths)

    def _bases(self) -> Tensor:
        """Bases `[q1 O2 + q2, N1 n2 + n1, port]`, with m = O n + q (clause 5.2.2.2.3)."""
        (o1, o2), array = oversampling(self.layout.array), self.layout.array
        grid = self.beams.view(array.columns, o1, array.rows, o2, -1)
        return grid.permute(1, 3, 2, 0, 4).reshape(o1 * o2, array.rows * array.columns, -1)

    def _pmi(self, precoders: Tensor, bits: int) -> Tensor:
        form, o2 = self.format(bits), oversampling(self.layout.array)[1]
        rotation, beams, weights = choose_beams(precoders, self._bases(), form.beams)
        q = torch.stack([rotation // o2, rotation % o2], 1)
        return form.write(q, beams, choose_layers(weights, form))

    def _precoders(self, report: Tensor) -> Tensor:
        form, o2 = self.format(report.shape[1]), oversampling(self.layout.array)[1]
        q, beams, layers = form.read(report)
        vectors = self._bases()[q[:, :1] * o2 + q[:, 1:], beams]
        weights = form.combination_weights(layers).view(len(q), form.rank, 2, form.beams, -1)
        return vectors.mT[:, None, None] @ weights
