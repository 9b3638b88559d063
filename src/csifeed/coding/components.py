"""A mixture over directions: its components' transforms, and choosing among them."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from csifeed.algebra.hermitian import features, from_features, outer_features
from csifeed.coding.derived import Deriving
from csifeed.tensors import identity_like, rows_per_batch, seeded, unit
from csifeed.training.hard_em import hard_em
from csifeed.training.run import TrainingRun

# A tap's energy over the water level falls into classes 6 dB wide, from 12 dB up.
SNR_CLASSES = range(2, 9)
GROUPS = 16
LEAST_EIGENVALUE = 1e-6


def snr_classes(log2_ratios: Tensor) -> Tensor:
    return (log2_ratios / 2).round().clamp(SNR_CLASSES[0], SNR_CLASSES[-1]).long()


class Components(Deriving):
    """Covariances of trace 1, as eigenvectors and eigenvalues in steps of 1.5 dB."""

    bases: Tensor  # [component, antenna, coefficient]
    offsets: Tensor  # [component, coefficient]: 2 log2 of the eigenvalues, descending
    groups: Tensor  # [component]: similar components share a context for the next tap's label

    def __init__(self, count: int, antennas: int) -> None:
        super().__init__()
        self.register_buffer("bases", torch.zeros(count, antennas, antennas, dtype=torch.complex64))
        self.register_buffer("offsets", torch.zeros(count, antennas, dtype=torch.long))
        self.register_buffer("groups", torch.zeros(count, dtype=torch.long))

    def __len__(self) -> int:
        return len(self.groups)

    def coefficients(self, vectors: Tensor, labels: Tensor) -> Tensor:
        """Each of `vectors` `[..., antenna]` in the basis of its label."""
        rows = self.derived("rows", lambda: self.bases.conj().resolve_conj().contiguous())
        return _combine(vectors, rows, labels)

    def vectors(self, coefficients: Tensor, labels: Tensor) -> Tensor:
        """The inverse of `coefficients`."""
        return _combine(coefficients, self.derived("columns", self.bases.mT.contiguous), labels)

    def offset_counts(self) -> Tensor:
        """How many coefficients `[component, depth]` have the offset -depth."""

        def count() -> Tensor:
            depths = torch.arange(1 - int(self.offsets.min()), device=self.offsets.device)
            return (self.offsets[..., None] == -depths).sum(1).float()

        return self.derived("offset counts", count)

    def costs(self, directions: Tensor, classes: Tensor) -> Tensor:
        """Lagrangian costs in bits `[vector, component]` of unit `directions`, up to a constant.

        It is the negative log-likelihood under the component plus noise at the water level.
        """
        costs = torch.empty(len(directions), len(self), device=directions.device)
        ordered, order = classes.sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        for snr_class, members in zip(present.tolist(), order.split(counts.tolist()), strict=True):
            offsets, precisions = self.derived(snr_class, partial(self._quadratic, snr_class))
            for rows in members.split(self._batch):
                costs[rows] = torch.addmm(offsets, outer_features(directions[rows]), precisions.T)
        return costs

    def _quadratic(self, snr_class: int) -> tuple[Tensor, Tensor]:
        ratio = 4.0**snr_class
        spread = 1 + ratio * torch.exp2(self.offsets / 2)
        precisions = (self.bases * (ratio / spread / math.log(2))[:, None]) @ self.bases.mH
        return spread.log2().sum(1), features(precisions)

    @property
    def _batch(self) -> int:
        return rows_per_batch(self.bases[0].numel(), 2**20)

    def start(self, directions: Tensor, seed: int) -> None:
        """Seed the components with some of the vectors."""
        rows = torch.randperm(len(directions), generator=seeded(seed, 4))
        chosen = directions[rows[torch.arange(len(self)) % len(rows)]]
        self._set(outer_features(chosen), torch.ones_like(self.groups), directions, shrinkage=1.0)

    def refit(self, directions: Tensor, labels: Tensor, shrinkage: float) -> None:
        scatter = torch.zeros(len(self), self.bases[0].numel(), device=directions.device)
        for part, owners in zip(
            directions.split(self._batch), labels.split(self._batch), strict=True
        ):
            scatter.index_add_(0, owners, outer_features(part))
        self._set(scatter, torch.bincount(labels, minlength=len(self)), directions, shrinkage)

    def _set(self, scatter: Tensor, members: Tensor, directions: Tensor, shrinkage: float) -> None:
        """`shrinkage` counts pseudo-samples of the overall covariance."""
        overall = directions.T @ directions.conj() / len(directions)
        covariances = from_features(scatter) + shrinkage * overall
        covariances = covariances / (members + shrinkage)[:, None, None]
        # The last component is white, for channels unlike any in the training set.
        covariances[-1] = identity_like(overall) / len(overall)
        values, vectors = torch.linalg.eigh(covariances.to(torch.complex128))
        self.bases = vectors.flip(2).to(torch.complex64)
        self.offsets = (2 * values.flip(1).clamp_min(LEAST_EIGENVALUE).log2()).round().long()

    def group(self, members: Tensor) -> None:
        """Spherical k-means on the covariances' square roots."""
        roots = (self.bases * torch.exp2(self.offsets / 4)[:, None]) @ self.bases.mH
        points = features(unit(roots, (1, 2)))
        centres = points[members.topk(min(GROUPS, len(self))).indices]

        def refit(groups: Tensor) -> None:
            sums = torch.zeros_like(centres).index_add_(0, groups, points * members[:, None])
            centres.copy_(nn.functional.normalize(sums))

        self.groups = hard_em(lambda: (points @ centres.T).argmax(1), refit, 10, TrainingRun())


def _combine(weights: Tensor, matrices: Tensor, labels: Tensor) -> Tensor:
    """`weights @ matrices[labels]`, row by row, with no copy of a matrix for each row."""
    size = matrices.shape[1]
    table = torch.view_as_real(matrices).view(-1, 2 * size)
    rows = labels.reshape(-1, 1) * size + torch.arange(size, device=labels.device)
    real, imaginary = (
        nn.functional.embedding_bag(rows, table, mode="sum", per_sample_weights=part.contiguous())
        for part in (x.reshape(-1, size) for x in (weights.real, weights.imag))
    )
    sums = torch.complex(real[:, ::2] - imaginary[:, 1::2], real[:, 1::2] + imaginary[:, ::2])
    return sums.view(*labels.shape, size)
