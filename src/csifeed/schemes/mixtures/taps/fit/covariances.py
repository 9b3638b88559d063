"""The components' eigenvectors and variances, from few vectors as from many."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from csifeed.coding.components import eigenpairs, scatters
from csifeed.tensors import TINY

FOLDS = 3
# A sample's eigenvalues spread too far, unless it has about so many vectors for each dimension.
AMPLE_VECTORS_PER_DIMENSION = 30
# Variances are far easier to estimate than eigenvectors, and need at most so many pseudo-samples.
MOST_VARIANCE_SHRINKAGE = 4.0


@dataclass(frozen=True)
class Estimator:
    """A component is drawn towards the covariance of all, by `shrinkage` pseudo-samples.

    That covariance is in turn drawn towards uncorrelated profiles, by `decoupling` pseudo-samples.
    Spare components share its eigenvectors, and have its eigenvalues to the powers `flattenings`:
    they serve channels that are noisier than usual, or unlike any in the training set.
    """

    antennas: int
    flattenings: tuple[float, ...]
    shrinkage: float
    decoupling: float = 0.0

    def fit(
        self, vectors: Tensor, labels: Tensor, count: int, folds: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Variances and bases of `count` components and the spare ones, whose members do not count.

        With `folds`, the variances are those that new vectors will have.
        """
        own = labels < count
        vectors, labels = vectors[own], labels[own]
        ample = len(labels) >= AMPLE_VECTORS_PER_DIMENSION * vectors.shape[1] * count
        parts = 1 if folds is None or ample else FOLDS
        cells = labels if folds is None or ample else folds[own] * count + labels
        by_fold = scatters(vectors, cells, parts * count).unflatten(0, (parts, count))
        members = torch.bincount(cells, minlength=parts * count).view(parts, count)
        scatter, total = by_fold.sum(0), members.sum(0)
        values, bases = eigenpairs(self._shrunk(scatter, total))
        prior = min(self.shrinkage, MOST_VARIANCE_SHRINKAGE)
        energies = torch.zeros_like(values)
        for part, size in zip(by_fold, members, strict=True):
            # Each fold is measured along the eigenvectors of the others.
            along = (
                bases if parts == 1 else eigenpairs(self._shrunk(scatter - part, total - size))[1]
            )
            everyone = part.sum(0, keepdim=True)
            measured = torch.cat([part + prior * everyone / total.sum(), everyone])[: len(bases)]
            energies += (along.conj() * (measured @ along)).sum(1).real
        variances = _descending(energies / energies.sum(1, keepdim=True).clamp_min(TINY))
        powers = variances.new_tensor(self.flattenings)[:, None]
        spare = variances[-1].clamp_min(TINY) ** powers
        variances = torch.cat([variances[:count], spare / spare.sum(1, keepdim=True)])
        return variances, torch.cat([bases[:count], bases[-1].expand(len(spare), -1, -1)])

    def _shrunk(self, scatter: Tensor, members: Tensor) -> Tensor:
        """The components' covariances, and last that of all; one component is that of all."""
        overall, total = scatter.sum(0) / members.sum().clamp_min(1), members.sum().item()
        profiles = torch.arange(len(overall), device=overall.device) // self.antennas
        coupled = total / max(total + self.decoupling, 1)
        overall = overall * torch.where(profiles[:, None] == profiles, 1, coupled)
        if len(scatter) == 1:
            return overall[None]
        own = (scatter + self.shrinkage * overall) / (members + self.shrinkage)[:, None, None]
        return torch.cat([own, overall[None]])


def _descending(variances: Tensor) -> Tensor:
    """The nearest rows that never rise."""
    rows = [isotonic_regression(row, increasing=False).x for row in variances.cpu().numpy()]
    return torch.from_numpy(np.stack(rows)).to(variances)
