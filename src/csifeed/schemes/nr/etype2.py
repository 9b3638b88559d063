"""The Release 16 enhanced Type II codebook as a scheme."""

from functools import cache
from typing import Annotated, Literal, Self

import torch
from pydantic import BeforeValidator
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.metrics import sgcs
from csifeed.schemes.base import Settings, Structure, as_tuple, largest_fitting
from csifeed.schemes.nr.etype2_format import Format, allowed_combinations
from csifeed.schemes.nr.etype2_search import choose_beams, choose_layer
from csifeed.schemes.nr.ports import MOST_SUBBANDS, Codebook, oversampling
from csifeed.training.run import TrainingRun


class EType2Settings(Settings):
    # paramCombination-r16, one for each rate. By default the best one that fits each.
    combination: Annotated[tuple[int, ...], BeforeValidator(as_tuple)] = ()
    # numberOfPMI-SubbandsPerCQI-Subband. By default 1, or 2 if there are over 19 subbands.
    r: Literal[1, 2] | None = None

    @property
    def fix_length(self) -> bool:
        return bool(self.combination)


class EType2Structure(Structure):
    combination: tuple[int, ...]  # for each length
    r: Literal[1, 2]


class EnhancedType2(Codebook):
    """A few beams times a few delays, with the amplitudes and phases of the strongest pairs."""

    name = "etype2"
    settings_type = EType2Settings
    structure_type = EType2Structure

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: EType2Settings, run: TrainingRun
    ) -> Self:
        layout = training.layout
        r = settings.r or (2 if layout.subcarriers > MOST_SUBBANDS else 1)
        numbers = settings.combination or allowed_combinations(layout.array, r)
        sizes = {n: sum(Format.of(layout.array, layout.subcarriers, n, r).widths) for n in numbers}
        lengths = settings.bits or tuple(sorted(set(sizes.values())))
        largest_fitting(list(sizes.values()), lengths[0], cls.name)

        @cache
        def quality(number: int) -> float:
            model = cls(
                layout, settings, EType2Structure(r=r, bits=(sizes[number],), combination=(number,))
            )
            return sgcs(h, model.decode(model.encode(h)).mean)

        def best(bits: int) -> int:
            # Without a budget each combination stands for itself; a longer one may be worse.
            fitting = [
                n for n in numbers if sizes[n] == bits or (settings.bits and sizes[n] < bits)
            ]
            return max(fitting, key=quality) if len(fitting) > 1 else fitting[0]

        h = validation.gather(limit=500)
        return cls(
            layout,
            settings,
            EType2Structure(r=r, bits=lengths, combination=tuple(map(best, lengths))),
        )

    def format(self, bits: int) -> Format:
        number = self.structure.combination[self.rates.index(bits)]
        return Format.of(self.layout.array, self.layout.subcarriers, number, self.structure.r)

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
        return form.write(q, beams, choose_layer(weights, form))

    def _precoders(self, report: Tensor) -> Tensor:
        form, o2 = self.format(report.shape[1]), oversampling(self.layout.array)[1]
        q, beams, layer = form.read(report)
        vectors = self._bases()[q[:, :1] * o2 + q[:, 1:], beams]
        return vectors.mT[:, None] @ form.combination_weights(layer).unflatten(1, (2, -1))
