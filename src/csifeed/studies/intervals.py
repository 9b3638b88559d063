"""Means with 95% intervals, from the means of independent blocks of test channels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from csifeed.errors import Record

# A perfect reconstruction has no level in dB.
SMALLEST_RATIO = 1e-30


class Estimate(Record):
    """A mean and its 95% interval. A single block of test channels gives no interval."""

    mean: float
    low: float | None
    high: float | None

    def text(self, digits: int) -> str:
        margin = "" if self.high is None else f" ± {self.high - self.mean:.{digits}f}"
        return f"{self.mean:.{digits}f}{margin}"


@dataclass(frozen=True)
class Statistic:
    """A metric for each seed, and how far each block of test channels moves their mean."""

    by_seed: np.ndarray
    influence: np.ndarray

    @classmethod
    def of(cls, block_means: np.ndarray, sizes: np.ndarray, decibels: bool = False) -> Self:
        """From means `[seed, block]`, and the number of channels in each block."""
        weights = sizes / sizes.sum()
        by_seed = block_means @ weights
        influence = (block_means - by_seed[:, None]) * weights
        if decibels:
            by_seed = by_seed.clip(SMALLEST_RATIO)
            influence = influence / by_seed[:, None] * (10 / math.log(10))
            by_seed = 10 * np.log10(by_seed)
        return cls(by_seed, influence.mean(0))

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference: what a block does to both sides cancels."""
        return Statistic(self.by_seed - other.by_seed, self.influence - other.influence)

    def percent_of(self, whole: "Statistic") -> "Statistic":
        """The paired ratio, to first order in what a block does to each side."""
        total, ratio = whole.by_seed.mean(), self.by_seed.mean() / whole.by_seed.mean()
        influence = (self.influence - ratio * whole.influence) / total
        return Statistic(100 * self.by_seed / whole.by_seed, 100 * influence)

    def estimate(self) -> Estimate:
        """Student's interval. Several seeds add their spread, with Welch's degrees of freedom."""
        mean, blocks, seeds = float(self.by_seed.mean()), len(self.influence), len(self.by_seed)
        if blocks < 2:
            return Estimate(mean=mean, low=None, high=None)
        parts = [(float(np.square(self.influence).sum()) * blocks / (blocks - 1), blocks - 1)]
        if seeds > 1:
            parts.append((float(self.by_seed.var(ddof=1)) / seeds, seeds - 1))
        variance = sum(part for part, _ in parts)
        margin = 0.0
        if variance > 0:
            freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)
            margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
        return Estimate(mean=mean, low=mean - margin, high=mean + margin)
