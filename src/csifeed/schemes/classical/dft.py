"""DFT codebook feedback: estimate the channel, then send its best beam and its norm.

This is section IV-B of Turan et al. (arXiv 2408.04505).
"""

import math
from typing import Annotated, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS, as_floats, float_fields, pack, unpack
from csifeed.coding.quantizers import even_log_levels, nearest_log
from csifeed.errors import CsifeedError
from csifeed.estimation.estimators import Estimator, EstimatorName
from csifeed.estimation.pilots import PilotRows, dft_pilots, invertible, noise_variance
from csifeed.schemes.base import (
    Scheme,
    Settings,
    Structure,
    as_tuple,
    require_bits,
    require_narrowband,
)
from csifeed.schemes.model import End
from csifeed.schemes.shared.tuning import SNR_DB, tuning_groups, validated_sum_rate
from csifeed.tensors import TINY, energy, power, rows_per_batch
from csifeed.training.run import TrainingRun

MAX_DIRECTION_BITS = 16
DirectionBits = Annotated[int, Field(ge=1, le=MAX_DIRECTION_BITS)]
MOST_NORM_BITS = 20  # single precision resolves no finer cells
FITTED_ROWS = 60_000


class DftSettings(Settings):
    pilots: PositiveInt | None = None
    pilot_rows: PilotRows = "strongest"
    estimator: EstimatorName = "gmm"
    # One value for each rate. By default the validation sum-rate chooses; the paper has 8.
    direction_bits: Annotated[tuple[DirectionBits, ...], BeforeValidator(as_tuple)] = ()


class DftStructure(Structure):
    direction_bits: tuple[DirectionBits, ...]  # for each length


class DftCodebook(Scheme):
    """Sends the DFT beam that is nearest to the estimated channel, and that estimate's norm."""

    counts_work = False
    name = "dft"
    settings_type = DftSettings
    structure_type = DftStructure
    up_to = "phase"
    pilot_matrix: Tensor
    log_norms: Tensor  # the range of the norm's quantiser

    def __init__(self, layout: Layout, settings: DftSettings, structure: DftStructure) -> None:
        super().__init__(layout, settings, structure)
        shape = (self.observation_shape[0], layout.array.antennas)
        self.pilot_matrix = torch.zeros(shape, dtype=torch.complex64)
        self.estimator = Estimator(settings.estimator, layout.array.antennas)
        self.register_buffer("log_norms", torch.zeros(2))

    @property
    def label(self) -> str:
        return f"dft ({self.settings.estimator})"

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: DftSettings, run: TrainingRun
    ) -> Self:
        require_narrowband(training.layout, cls.name)
        require_bits(settings, cls.name)
        given = settings.direction_bits
        given = given * len(settings.bits) if len(given) == 1 else given
        if given and (
            len(given) != len(settings.bits) or any(map(int.__gt__, given, settings.bits))
        ):
            raise CsifeedError("direction_bits needs one value for each rate, and none above it")
        model = cls(
            training.layout, settings, DftStructure(bits=settings.bits, direction_bits=given)
        ).to(run.device)
        h = training.gather(limit=FITTED_ROWS)[..., 0].to(run.device)
        model.pilot_matrix = dft_pilots(h, training.array, settings.pilots, settings.pilot_rows)
        model.estimator.fit(h, run.part(0.7))
        norms = energy(model._estimate(model.observe(h[:4000], SNR_DB), SNR_DB)).clamp_min(TINY)
        model.log_norms = (norms.log() / 2).quantile(norms.new_tensor([0.001, 0.999]))
        groups = tuning_groups(validation.gather(limit=4000), users=8)
        chosen = given or tuple(model._best_split(groups, bits) for bits in settings.bits)
        model.structure = DftStructure(bits=settings.bits, direction_bits=chosen)
        return model

    def _best_split(self, groups: Tensor, bits: int) -> int:
        def sum_rate(direction_bits: int) -> float:
            self.structure = DftStructure(bits=(bits,), direction_bits=(direction_bits,))
            return validated_sum_rate(self, groups, bits)

        # Past 64 beams an antenna the codebook gains nothing.
        most = min(bits, MAX_DIRECTION_BITS, self.layout.array.antennas.bit_length() + 5)
        return max(range(1, most + 1), key=sum_rate)

    def private_tensors(self, end: End) -> list[str]:
        return ["estimator"] if end == "terminal" else []

    def _estimate(self, observation: Tensor, snr_db: float | None) -> Tensor:
        return self.estimator(
            observation[..., 0], self.pilot_matrix, invertible(noise_variance(snr_db))
        )

    def _fields(self, bits: int) -> tuple[Tensor, int, int]:
        """The codebook, and the widths of the beam and the norm. 32 bits send a float."""
        direction = self.structure.direction_bits[self.rates.index(bits)]
        left = bits - direction
        codebook = self.layout.array.beams(_beam_counts(self.layout.array, direction))
        return (
            codebook.to(self.device),
            direction,
            FLOAT_BITS if left >= FLOAT_BITS else min(left, MOST_NORM_BITS),
        )

    def used_bits(self, bits: int) -> int:
        return sum(self._fields(bits)[1:])

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        codebook, direction, magnitude = self._fields(bits)
        h = self._estimate(observation, snr_db)
        batches = h.split(rows_per_batch(len(codebook)))
        beams = torch.cat([power(batch @ codebook.mH).argmax(1, keepdim=True) for batch in batches])
        norms = energy(h, keepdim=True).sqrt()
        if magnitude == FLOAT_BITS:
            return pack(torch.cat([beams, float_fields(norms)], 1), [direction, magnitude])
        cells = nearest_log(norms.double(), self._norm_levels(magnitude))
        return pack(torch.cat([beams, cells], 1), [direction, magnitude])

    def _norm_levels(self, bits: int) -> Tensor:
        low, high = self.log_norms.tolist()
        return even_log_levels(low, high, 2**bits).to(self.device)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        codebook, direction, magnitude = self._fields(report.shape[1])
        beams, cells = unpack(report, [direction, magnitude]).T
        if magnitude == FLOAT_BITS:
            norms = as_floats(cells)
        else:
            norms = self._norm_levels(magnitude)[cells].float()
        return (norms[:, None] * codebook[beams])[..., None], None


def _beam_counts(array: Array, bits: int) -> tuple[int, int, int]:
    """Share 2^bits beams among the array's axes so that all are about equally oversampled."""
    counts = [1, 1, 1]
    for _ in range(bits):
        coarsest = min(
            (1, 2, 0), key=lambda i: counts[i] / array.shape[i] if array.shape[i] > 1 else math.inf
        )
        counts[coarsest] *= 2
    return counts[0], counts[1], counts[2]
