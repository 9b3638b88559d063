"""A mixture over directions: its components' transforms, and choosing among them."""

import math

import torch
from torch import Tensor, nn

from csifeed.algebra.hermitian import features, outer_features
from csifeed.coding.derived import Deriving
from csifeed.tensors import identity_like, power, rows_per_batch, seeded, unit
from csifeed.training.hard_em import hard_em
from csifeed.training.run import TrainingRun

# A tap's energy over the water level falls into classes 6 dB wide, from 12 dB up.
SNR_CLASSES = range(2, 11)
GROUPS = 16
# Up to so many, transforming a vector by each is less work than forming its outer product.
FEW_COMPONENTS = 8
# Up to this size an eigendecomposition in double precision costs next to nothing.
MOST_DOUBLE_PRECISION = 64
LEAST_EIGENVALUE = 1e-8


def snr_classes(log2_ratios: Tensor) -> Tensor:
    return (log2_ratios / 2).round().clamp(SNR_CLASSES[0], SNR_CLASSES[-1]).long()


class Components(Deriving):
    """Covariances of trace 1, as eigenvectors and eigenvalues in steps of 1.5 dB.

    The last component is white, for channels unlike any in the training set.
    """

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
        return combine(vectors, rows, labels)

    def vectors(self, coefficients: Tensor, labels: Tensor) -> Tensor:
        """The inverse of `coefficients`."""
        return combine(coefficients, self.derived("columns", self.bases.mT.contiguous), labels)

    def costs(self, directions: Tensor, classes: Tensor, water_filling: bool = True) -> Tensor:
        """Lagrangian costs in bits `[vector, component]` of unit `directions`, up to a constant.

        They are negative log-likelihoods. With `water_filling`, variances under the water level are
        raised to it, as a transform coder sees them. Otherwise noise at that level is added.
        """
        costs = torch.empty(len(directions), len(self), device=directions.device)
        ordered, order = classes.sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        for snr_class, members in zip(present.tolist(), order.split(counts.tolist()), strict=True):
            ratios = 4.0**snr_class * torch.exp2(self.offsets / 2)
            # A real quantiser has no sharp corner at the water level.
            spreads = (1 + ratios.square()).sqrt() if water_filling else 1 + ratios
            log_determinants, weights = (
                spreads.log2().sum(1),
                4.0**snr_class / spreads / math.log(2),
            )
            for rows in members.split(self._batch):
                misfits = self._misfits(directions[rows], weights, (snr_class, water_filling))
                costs[rows] = misfits.add_(log_determinants)
        return costs

    def _misfits(self, vectors: Tensor, weights: Tensor, key: tuple) -> Tensor:
        """The weighted sum of each vector's squared coefficients, in each basis."""
        if len(self) <= FEW_COMPONENTS:
            return (power(vectors.conj() @ self.bases) @ weights[..., None])[..., 0].T.contiguous()
        forms = self.derived(key, lambda: features((self.bases * weights[:, None]) @ self.bases.mH))
        return outer_features(vectors) @ forms.T

    @property
    def _batch(self) -> int:
        return max(64, rows_per_batch(self.bases[0].numel(), 2**20))

    def start(self, directions: Tensor, seed: int) -> None:
        """Seed the components with some of the vectors."""
        rows = torch.randperm(len(directions), generator=seeded(seed, 4))
        chosen = directions[rows[torch.arange(len(self)) % len(rows)]]
        self.refit(chosen, torch.arange(len(self), device=chosen.device), 1.0, directions)

    def refit(
        self, directions: Tensor, labels: Tensor, shrinkage: float, population: Tensor | None = None
    ) -> None:
        """`shrinkage` counts pseudo-samples of the covariance of `population`, by default all."""
        everyone = directions if population is None else population
        overall = everyone.T @ everyone.conj() / len(everyone)
        members = torch.bincount(labels, minlength=len(self))[:, None, None]
        covariances = (scatters(directions, labels, len(self)) + shrinkage * overall) / (
            members + shrinkage
        )
        covariances[-1] = identity_like(overall) / len(overall)
        values, bases = eigenpairs(covariances)
        self.set(bases, values)

    def set(self, bases: Tensor, variances: Tensor) -> None:
        self.bases = bases
        self.offsets = (2 * variances.clamp_min(LEAST_EIGENVALUE).log2()).round().long()

    def group(self, members: Tensor) -> None:
        """Spherical k-means on the covariances' square roots."""
        roots = (self.bases * torch.exp2(self.offsets / 4)[:, None]) @ self.bases.mH
        points = features(unit(roots, (1, 2)))
        centres = points[members.topk(min(GROUPS, len(self))).indices]

        def refit(groups: Tensor) -> None:
            sums = torch.zeros_like(centres).index_add_(0, groups, points * members[:, None])
            centres.copy_(nn.functional.normalize(sums))

        self.groups = hard_em(lambda: (points @ centres.T).argmax(1), refit, 10, TrainingRun())


def scatters(vectors: Tensor, labels: Tensor, count: int) -> Tensor:
    """The sum of v v^H for each label."""
    sizes = torch.bincount(labels, minlength=count).tolist()
    return torch.stack(
        [part.T @ part.conj() for part in vectors[labels.argsort(stable=True)].split(sizes)]
    )


def eigenpairs(covariances: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues in descending order, and their vectors as columns."""
    small = covariances.shape[-1] <= MOST_DOUBLE_PRECISION
    values, vectors = torch.linalg.eigh(covariances.to(torch.complex128) if small else covariances)
    return values.flip(-1).float(), vectors.flip(-1).to(torch.complex64).contiguous()


def combine(weights: Tensor, matrices: Tensor, labels: Tensor) -> Tensor:
    """`weights @ matrices[labels]`, row by row, with no copy of a matrix for each row."""
    _, inputs, outputs = matrices.shape
    table = torch.view_as_real(matrices).reshape(-1, 2 * outputs)
    rows = labels.reshape(-1, 1) * inputs + torch.arange(inputs, device=labels.device)
    real, imaginary = (
        nn.functional.embedding_bag(rows, table, mode="sum", per_sample_weights=part.contiguous())
        for part in (x.reshape(-1, inputs) for x in (weights.real, weights.imag))
    )
    sums = torch.complex(real[:, ::2] - imaginary[:, 1::2], real[:, 1::2] + imaginary[:, ::2])
    return sums.view(*labels.shape, outputs)
