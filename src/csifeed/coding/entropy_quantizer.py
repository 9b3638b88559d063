"""Entropy-coded quantisation of values whose variances are known.

Values are in units of the step. A value's scale r says that its standard deviation is 2^(r/4)
steps. Below the lowest scale it is not coded. Above the highest, it is coded with the table of a
lower scale, and refined by plain bits.
"""

from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from csifeed.coding import trellis
from csifeed.coding.derived import Deriving
from csifeed.coding.entropy import Model, Reader, Writer, code_lengths, integer_counts, table_model
from csifeed.coding.trellis import LARGEST, TRELLISES, Codebook
from csifeed.tensors import seeded

T = TypeVar("T", Tensor, np.ndarray)

LOWEST, HIGHEST = -10, 15
TABLES = HIGHEST - LOWEST + 2  # table 0 stands for "not coded"
SYMBOLS = 2 * LARGEST + 1
# The Lagrange multiplier by the trellis's states: the squared steps of error that a bit is worth.
MULTIPLIERS = {1: 0.2, 8: 0.11}
# In fitting a table, the Gaussian counts as so many values, and real ones outweigh it from there.
GAUSSIAN_WEIGHT = 2000
# A centroid stays this near to its place, so that the search finds it among three neighbours.
CENTROID_RANGE = 0.45


class EntropyQuantizer(Deriving):
    counts: Tensor  # [table, symbol]
    centroids: Tensor  # [table, symbol]
    errors: Tensor  # [table]: the mean squared error

    def __init__(self, states: int) -> None:
        super().__init__()
        self.states, self.multiplier = states, MULTIPLIERS[states]
        self.register_buffer("counts", torch.ones(TABLES, SYMBOLS, dtype=torch.int32))
        self.register_buffer("centroids", torch.zeros(TABLES, SYMBOLS))
        self.register_buffer("errors", torch.zeros(TABLES))

    @property
    def codebook(self) -> Codebook:
        def arrays() -> Codebook:
            lengths, centroids = (
                x.double().cpu().numpy() for x in (code_lengths(self.counts), self.centroids)
            )
            return Codebook(
                lengths, centroids, TRELLISES[self.states], 0.5 if self.states == 1 else 0.25
            )

        return self.derived("codebook", arrays)

    def design(self, values: Tensor | None = None, scales: Tensor | None = None) -> None:
        """Fit the tables to Gaussians and, where given, to a sequence of real values."""
        gaussian = _gaussian_moments(self.states)
        self._set(gaussian)
        for _ in range(0 if values is None else 3):
            assert values is not None and scales is not None
            self._set(gaussian + self._moments(values.cpu(), scales.cpu()))

    def _moments(self, values: Tensor, scales: Tensor) -> Tensor:
        """The count, sum and squared error `[3, table, symbol]` of the values at each symbol."""
        indices, (tables, shifts) = self.indices(values, scales), place(scales)
        errors = (values - self.values(indices[None], scales[None])[0].cpu()).square()
        cells = tables * SYMBOLS + (indices >> shifts) + LARGEST
        unsigned = values * self._signs(indices[None], tables[None])[0] / 2**shifts
        sums = (
            torch.bincount(cells, x.double(), TABLES * SYMBOLS)
            for x in (errors**0, unsigned, errors)
        )
        return torch.stack([*sums]).view(3, TABLES, SYMBOLS)

    def _set(self, moments: Tensor) -> None:
        mass, sums, errors = moments
        places = _places(self.states)
        centroids = (sums + places) / (mass + 1)  # an unused symbol stays at its place
        centroids = centroids.clamp(places - CENTROID_RANGE, places + CENTROID_RANGE)
        centroids[0], centroids[:, LARGEST] = 0, 0
        # Every symbol must stay affordable, for a value far from what its scale promises.
        tails = 0.02 / (1 + places.abs()) ** 2
        device = self.counts.device
        self.counts = integer_counts(mass + tails).to(device)
        self.centroids = centroids.float().to(device)
        self.errors = (errors.sum(1) / mass.sum(1).clamp_min(1)).float().to(device)

    def indices(self, values: Tensor, scales: Tensor) -> Tensor:
        """For one sequence of coded values. An index is a symbol, followed by any plain bits."""
        steps, tables, shifts = (x.cpu().numpy() for x in (values.double(), *place(scales)))
        return torch.from_numpy(
            trellis.search(steps, tables, shifts, self.codebook, self.multiplier)
        )

    def _signs(self, indices: Tensor, tables: Tensor) -> Tensor:
        rows, coded = (x.flatten(1).cpu().contiguous().numpy() for x in (indices, tables > 0))
        return torch.from_numpy(trellis.signs(rows, coded, TRELLISES[self.states])).view(
            indices.shape
        )

    def values(self, indices: Tensor, scales: Tensor) -> Tensor:
        """What `indices` stand for. Each row, flattened, is one sequence through the trellis."""
        indices, scales = indices.to(self.counts.device), scales.to(self.counts.device)
        tables, shifts = place(scales.expand_as(indices))
        coarse = self.centroids[tables, (indices >> shifts) + LARGEST]
        refined = indices + self.codebook.cell_offset - (1 << shifts) / 2
        return torch.where(shifts > 0, refined, coarse) * self._signs(indices, tables).to(coarse)

    def lengths(self, indices: Tensor, scales: Tensor) -> Tensor:
        """The bits of each index."""
        tables, shifts = place(scales.expand_as(indices))
        symbols = code_lengths(self.counts)[tables, (indices >> shifts) + LARGEST]
        return (symbols + shifts) * (tables > 0)

    def variances(self, scales: Tensor) -> Tensor:
        """The expected squared error at each scale."""
        table, _ = place(scales)
        return torch.where(table > 0, self.errors[table], torch.exp2(scales.clamp_max(0) / 2))

    def write(self, writer: Writer, indices: np.ndarray, scales: np.ndarray) -> None:
        """Flat arrays. Values go table by table, so that the coder is called a few times only."""
        order, shifts, runs = self._runs(scales)
        symbols = ((indices >> shifts) + LARGEST)[order].astype(np.int32)
        for model, start, end in runs:
            writer.put(symbols[start:end], model)
        if (refined := shifts.nonzero()[0]).size:
            cells = (1 << shifts[refined]).astype(np.int32)
            writer.put_uniform((indices[refined] % cells).astype(np.int32), cells)

    def read(self, reader: Reader, scales: np.ndarray) -> np.ndarray:
        order, shifts, runs = self._runs(scales)
        symbols = np.full(len(scales), LARGEST)
        for model, start, end in runs:
            symbols[order[start:end]] = reader.get_many(model, end - start, LARGEST)
        indices = (symbols - LARGEST) << shifts
        if (refined := shifts.nonzero()[0]).size:
            indices[refined] += reader.get_uniform((1 << shifts[refined]).astype(np.int32))
        return indices

    def _runs(
        self, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[Model, int, int]]]:
        models = self.derived("models", lambda: [table_model(row) for row in self.counts])
        tables, shifts = place(scales)
        ends = np.bincount(tables).cumsum().tolist()
        runs = [
            (models[table], ends[table - 1], ends[table])
            for table in range(1, len(ends))
            if ends[table] > ends[table - 1]
        ]
        return tables.argsort(kind="stable"), shifts, runs


def place(scales: T) -> tuple[T, T]:
    """Each scale's table, and its number of plain bits."""
    shift = (scales - (HIGHEST - 3)).clip(min=0) >> 2
    return (scales - 4 * shift - (LOWEST - 1)).clip(min=0), shift


def _places(states: int) -> Tensor:
    """Each symbol's nominal value. With a trellis, these and their negatives fill half steps."""
    symbols = torch.arange(-LARGEST, LARGEST + 1, dtype=torch.float64)
    return symbols + 0.5 * (symbols < 0) * (states > 1)


@cache
def _gaussian_moments(states: int) -> Tensor:
    """By Lloyd's algorithm on draws whose scales fall, like a transform's coefficients."""
    quantizer, places = EntropyQuantizer(states), _places(states)
    deviations = 2 ** (torch.arange(LOWEST - 1, HIGHEST + 1)[:, None] / 4)
    smooth = GAUSSIAN_WEIGHT * (-((places / deviations) ** 2) / 2).softmax(1)
    smooth = torch.stack([smooth, smooth * places, smooth / 12])
    repeats, rounds = 8, 1500
    scales = torch.arange(HIGHEST, LOWEST - 1, -1).repeat_interleave(repeats).repeat(rounds)
    values = torch.randn(len(scales), generator=seeded(0)) * 2 ** (scales / 4)
    moments = smooth
    for _ in range(12):
        quantizer._set(moments)
        moments = quantizer._moments(values, scales) * (GAUSSIAN_WEIGHT / repeats / rounds)
        moments = torch.lerp(moments, smooth, 0.02)  # fills the gaps between the draws
    return moments
