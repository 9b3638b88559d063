"""Entropy-coded scalar quantisation of values whose variances are known.

Values are in units of the step. A value's rung r says that its standard deviation is 2^(r/4)
steps. Below the lowest rung it is not coded. Above the highest, it is coded on a rung with a
coarser step, and refined by plain bits.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from csifeed.coding.derived import Deriving
from csifeed.coding.entropy import (
    Model,
    Reader,
    Writer,
    code_lengths,
    integer_counts,
    table_model,
)

T = TypeVar("T", Tensor, np.ndarray)

LOWEST, HIGHEST, LARGEST = -10, 15, 127
TABLES = HIGHEST - LOWEST + 2  # table 0 stands for "not coded"
# The squared error that one bit is worth, in squared steps.
MULTIPLIER = 0.2


@dataclass(frozen=True)
class Choices:
    """What rounding each magnitude down costs, and what rounding it up changes."""

    below: Tensor
    error: Tensor  # of rounding down
    length: Tensor  # beyond that of a zero
    error_saved: Tensor  # by rounding up instead
    length_added: Tensor

    def rounds_up(self, multiplier: Tensor | float) -> Tensor:
        return self.error_saved > multiplier * self.length_added


class EntropyQuantizer(Deriving):
    counts: Tensor  # [table, 2 LARGEST + 1], for the symbols -LARGEST to LARGEST
    centroids: Tensor  # [table, magnitude]
    errors: Tensor  # [table]: the mean squared error

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.ones(TABLES, 2 * LARGEST + 1, dtype=torch.int32))
        self.register_buffer("centroids", torch.zeros(TABLES, LARGEST + 1))
        self.register_buffer("errors", torch.zeros(TABLES))

    def design(self, values: Tensor | None = None, scales: Tensor | None = None) -> None:
        """Fit the tables to Gaussians and, where given, to real values on their rungs."""
        device = self.counts.device
        grid = (torch.arange(16 * LARGEST, device=device) + 0.5) / 16
        sigma = 2 ** (torch.arange(LOWEST - 1, HIGHEST + 1, device=device)[:, None] / 4)
        density = 2000 * (-((grid / sigma) ** 2) / 2).softmax(1) + 1e-3 / (1 + grid) ** 2
        if values is not None and scales is not None:
            table, shift = _place(scales)
            cell = (16 * values.abs() / 2**shift).long().clamp_max(len(grid) - 1)
            seen = torch.bincount((table * len(grid) + cell).flatten(), minlength=density.numel())
            density += seen.view_as(density)
        below = grid.long().expand_as(density)
        magnitudes = grid.round().long().expand_as(density)
        index = torch.arange(LARGEST + 1).to(grid)
        for _ in range(5):
            zeros = density.new_zeros(TABLES, LARGEST + 1)
            mass = zeros.scatter_add(1, magnitudes, density) + 1e-9
            centres = zeros.scatter_add(1, magnitudes, density * grid) / mass
            centroids = centres.clamp(index - 0.3, index + 0.3) * (index > 0)
            lengths = -(mass * (1 + (index == 0)) / 2 / mass.sum(1, keepdim=True)).log2()
            down, up = (
                (grid - centroids.gather(1, q)).square() + MULTIPLIER * lengths.gather(1, q)
                for q in (below, below + 1)
            )
            magnitudes = below + (up < down)
        centroids[0] = 0
        squared = (grid - centroids.gather(1, magnitudes)).square()
        self.errors = (density * squared).sum(1) / density.sum(1)
        self.counts = integer_counts(
            torch.cat([mass.flip(1)[:, :-1], 2 * mass[:, :1], mass[:, 1:]], 1)
        )
        self.centroids = centroids

    def choices(self, magnitudes: Tensor, scales: Tensor) -> Choices:
        """`rungs` broadcasts against `magnitudes`."""
        table, shift = _place(scales)
        scaled = magnitudes * torch.exp2(-shift)
        # A refined value must take its nearest cell, so it has nothing to choose.
        refined = shift > 0
        below = (scaled + 0.5 * refined).clamp_max(LARGEST - 1).long()
        rows = self.derived("rows", self._rows).index_select(0, (table * LARGEST + below).flatten())
        low, length, high, added = rows.T.view(4, *below.shape)
        error = (scaled - low).square()
        saved = (error - (scaled - high).square()) - 1e9 * refined
        return Choices(below, error, length, saved, added)

    def zero_lengths(self, scales: Tensor) -> Tensor:
        """The bits of the value 0 on each rung."""
        table, shift = _place(scales)
        return code_lengths(self.counts[:, LARGEST])[table] * (table > 0) + shift

    def zero_indices(self, scales: Tensor) -> Tensor:
        """What `indices` gives for the value 0: with plain bits, the middle cell."""
        return (1 << _place(scales)[1]) >> 1

    def _rows(self) -> Tensor:
        lengths = code_lengths(self.counts[:, LARGEST:])
        lengths = lengths - lengths[:, :1]
        lengths[0] = 0
        columns = [self.centroids[:, :-1], lengths[:, :-1], self.centroids[:, 1:], lengths.diff()]
        return torch.stack(columns, -1).flatten(0, 1)

    def indices(self, values: Tensor, scales: Tensor, multiplier: Tensor) -> Tensor:
        """Integers that hold each value's symbol in their high part and its plain bits below."""
        choices = self.choices(values.abs(), scales)
        table, shift = _place(scales)
        symbols = (
            (choices.below + choices.rounds_up(multiplier)) * values.sign().long() * (table > 0)
        )
        cells = 1 << shift
        plain = (values - (symbols - 0.5) * cells).clamp_min(0).minimum(cells - 1).long()
        return symbols * cells + plain

    def values(self, indices: Tensor, scales: Tensor) -> Tensor:
        table, shift = _place(scales)
        coarse = self.centroids[table, (indices >> shift).abs()] * indices.sign()
        return torch.where(shift > 0, indices + 0.5 - (1 << shift) / 2, coarse)

    def variances(self, scales: Tensor) -> Tensor:
        """The expected squared error on each rung."""
        table, _ = _place(scales)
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
        tables, shifts = _place(scales)
        ends = np.bincount(tables).cumsum().tolist()
        runs = [
            (models[table], ends[table - 1], ends[table])
            for table in range(1, len(ends))
            if ends[table] > ends[table - 1]
        ]
        return tables.argsort(kind="stable"), shifts, runs


def _place(scales: T) -> tuple[T, T]:
    """Each rung's table, and its number of plain bits."""
    shift = (scales - (HIGHEST - 3)).clip(min=0) >> 2
    return (scales - 4 * shift - (LOWEST - 1)).clip(min=0), shift
