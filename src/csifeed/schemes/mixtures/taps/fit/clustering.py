"""Learning the mixture of tap directions, with its size chosen on held-back data.

The mixture grows by splitting its largest components. So no random start enters, each size refines
the last, and their held-back costs can be compared closely.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from csifeed.algebra.hermitian import outer_features
from csifeed.array import Array
from csifeed.coding.components import Components, snr_classes
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.alignment import beam_phases, strongest_beams
from csifeed.schemes.mixtures.taps.fit.covariances import Estimator
from csifeed.schemes.mixtures.taps.water import USEFUL_OCTAVES, water_levels
from csifeed.tensors import TINY, energy, unit
from csifeed.training.hard_em import hard_em
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

GROWTH = 2
HALF_WEIGHT_RATIO = 256.0  # a tap so far above the water counts half as much as the strongest
GROWING_ROUNDS, FINAL_ROUNDS = 4, 4
# A component is drawn towards the covariance of all taps, by so many pseudo-samples.
SHRINKAGES = (0.06, 0.25, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0)
SPLIT_COEFFICIENTS = 4  # the leading ones, by whose products a component's members are parted
VECTORS_PER_COMPONENT, FEWEST_VECTORS = 500, 20_000
FEWEST_MEMBERS = 8
# The spare components. A sparse channel's taps each state their strength, and need fewer.
DENSE_FLATTENINGS, SPARSE_FLATTENINGS = (0.6, 0.85, 0.2), (0.0,)
DECOUPLINGS = (0.0, 0.5, 2.0, 8.0, 32.0)  # pseudo-samples for each dimension


@dataclass(frozen=True)
class TapSet:
    """The taps that reports of typical lengths would send."""

    directions: Tensor  # [vector, coefficient], of unit norm
    classes: Tensor
    owners: Tensor  # the channel of each vector, ascending
    positions: Tensor
    folds: Tensor  # vectors of different folds are independent
    beams: Tensor  # [channel]

    @classmethod
    def of(
        cls,
        taps: Tensor,
        bits: Tensor,
        folds: Tensor,
        spectrum: Tensor,
        array: Array,
        oversampling: int,
    ) -> Self:
        energies = energy(taps)
        ratios = energies.clamp_min(TINY).log2() - water_levels(energies, spectrum, bits)[:, None]
        useful = ratios > USEFUL_OCTAVES
        useful[:, 0] = True
        owners, positions = useful.cummin(1).values.nonzero().T
        beams = torch.cat([strongest_beams(x, array, oversampling) for x in taps[:, 0].split(500)])
        phases = beam_phases(beams, array, oversampling, taps.shape[2] // array.antennas)
        aligned = unit(taps[owners, positions]) * phases.conj()[owners]
        return cls(
            aligned,
            snr_classes(ratios[owners, positions]),
            owners,
            positions,
            folds[owners],
            beams,
        )


@dataclass(frozen=True)
class Clustering:
    components: Components  # the last ones are the estimator's spare ones
    estimator: Estimator
    labels: Tensor  # of the first training vectors
    held_back: Tensor  # the Lagrangian cost in bits of each validation channel, up to a constant

    @property
    def held_back_bits(self) -> float:
        return self.held_back.mean().item()

    @property
    def count(self) -> int:
        return len(self.components) - len(self.estimator.flattenings)


class Mixer:
    """Fits mixtures to `training`, and judges them on `validation`."""

    def __init__(
        self, training: TapSet, validation: TapSet, antennas: int, run: TrainingRun
    ) -> None:
        self.training, self.validation, self.run = training, validation, run
        self.antennas, self.dense = antennas, training.directions.shape[1] > antennas

    def best(self, most_components: int, tuned: bool = True, patient: bool = False) -> Clustering:
        """Grow the mixture, and keep the smallest that held-back taps cannot tell from the best.

        The spare components count. Unless `tuned`, the estimator keeps its first settings.
        If `patient`, the largest mixture also competes after further rounds.
        """
        size = self.training.directions.shape[1]
        flattenings = (DENSE_FLATTENINGS if self.dense else SPARSE_FLATTENINGS)[
            : most_components - 1
        ]
        estimator = Estimator(
            self.antennas,
            flattenings,
            SHRINKAGES[6 if self.dense else 1],
            DECOUPLINGS[2] * size * self.dense,
        )
        labels = torch.zeros_like(self.training.classes[: self._vectors(1)])
        latest = self._judged(labels, 1, estimator)
        if self.dense and tuned:
            latest = self._downhill(latest, "decoupling", [size * share for share in DECOUPLINGS])
        grown = [latest]
        while not self.run.expired:
            wanted = min(GROWTH * len(latest.components), most_components) - len(flattenings)
            labels, count = self._split(latest, wanted)
            if count == latest.count:
                break
            labels = self._settled(labels, count, latest.estimator, GROWING_ROUNDS)
            latest = self._judged(labels, count, latest.estimator)
            latest = self._downhill(latest, "shrinkage", SHRINKAGES) if tuned else latest
            log.debug(
                "%d components, %s: %.2f bits", count, latest.estimator, latest.held_back_bits
            )
            grown.append(latest)
        if patient:
            grown.append(self.polished(latest))
        best = min(grown, key=lambda clustering: clustering.held_back_bits)
        return next(other for other in grown if _within_standard_error(other, best))

    def polished(self, found: Clustering) -> Clustering:
        if self.run.expired:
            return found
        labels = self._settled(found.labels, found.count, found.estimator, FINAL_ROUNDS)
        longer = self._judged(labels, found.count, found.estimator)
        return min(found, longer, key=lambda clustering: clustering.held_back_bits)

    def _vectors(self, count: int) -> int:
        return min(len(self.training.classes), max(FEWEST_VECTORS, VECTORS_PER_COMPONENT * count))

    def _split(self, found: Clustering, wanted: int) -> tuple[Tensor, int]:
        """The labels and their number, after halving the largest components up to `wanted`."""
        spare, origins = found.labels >= found.count, list(range(found.count))
        labels = found.labels.masked_fill(spare, -1)
        sizes = torch.bincount(labels[~spare], minlength=found.count).tolist()
        while len(sizes) < wanted and max(sizes) >= 2 * FEWEST_MEMBERS:
            label = sizes.index(max(sizes))
            rows = (labels == label).nonzero()[:, 0]
            leading = found.components.bases[origins[label], :, :SPLIT_COEFFICIENTS]
            features = outer_features(self.training.directions[rows] @ leading.conj()).double()
            features -= features.mean(0)
            spread = features @ torch.linalg.eigh(features.T @ features).eigenvectors[:, -1]
            moved = rows[spread.argsort()[: len(rows) // 2]]
            labels[moved] = len(sizes)
            origins.append(origins[label])
            sizes[label] -= len(moved)
            sizes.append(len(moved))
        return labels.where(~spare, found.labels + len(sizes) - found.count), len(sizes)

    def _components(
        self, labels: Tensor, count: int, estimator: Estimator, unseen: bool
    ) -> Components:
        data = self.training
        folds = data.folds[: len(labels)] if unseen else None
        # A weak tap's stray power lies under the water and costs nothing, so it must not widen
        # a component that strong taps share. Unweighted, EM does not lower its own cost.
        ratios = 4.0 ** data.classes[: len(labels)]
        weights = ratios / (ratios + HALF_WEIGHT_RATIO)
        means = torch.bincount(labels, weights) / torch.bincount(labels).clamp_min(1)
        vectors = data.directions[: len(labels)] * (weights / means[labels]).sqrt()[:, None]
        variances, bases = estimator.fit(vectors, labels, count, folds)
        components = Components(*bases.shape[:2]).to(bases.device)
        components.set(bases, variances)
        return components

    def _settled(self, labels: Tensor, count: int, estimator: Estimator, rounds: int) -> Tensor:
        """Hard EM, in which a vector goes to the component that codes it most cheaply."""
        known = labels

        def assign() -> Tensor:
            components = self._components(known, count, estimator, unseen=False)
            return self._costs(components, known, self.training, self._vectors(count)).argmin(1)

        def keep(found: Tensor) -> None:
            nonlocal known
            known = found

        return hard_em(assign, keep, rounds, self.run)

    def _downhill(self, start: Clustering, setting: str, choices: Sequence[float]) -> Clustering:
        """Move one of the estimator's settings through `choices` while that helps."""
        best, place = start, choices.index(getattr(start.estimator, setting))
        for way in (choices[place + 1 :], choices[:place][::-1]):
            for value in way if best is start and not self.run.expired else ():
                change: dict[str, Any] = {setting: value}
                other = self._judged(start.labels, start.count, replace(start.estimator, **change))
                if other.held_back_bits >= best.held_back_bits:
                    break
                best = other
        return best

    def _judged(self, labels: Tensor, count: int, estimator: Estimator) -> Clustering:
        components, held_back = (
            self._components(labels, count, estimator, unseen=True),
            self.validation,
        )
        costs = self._costs(components, labels, held_back, len(held_back.classes))
        by_channel = costs.new_zeros(len(held_back.beams)).index_add_(
            0, held_back.owners, costs.amin(1)
        )
        return Clustering(components, estimator, labels, by_channel)

    def _costs(self, components: Components, known: Tensor, data: TapSet, vectors: int) -> Tensor:
        """`[vector, label]` for the first `vectors`, with labels as likely as among the `known`."""
        prior = Table(2, len(components)).to(known.device)
        prior.fit(self.training.positions[: len(known)].clamp_max(1), known)
        costs = components.costs(data.directions[:vectors], data.classes[:vectors])
        for position, lengths in enumerate(prior.lengths):
            costs.addr_((data.positions[:vectors].clamp_max(1) == position).float(), lengths)
        return costs


def _within_standard_error(one: Clustering, best: Clustering) -> bool:
    losses = one.held_back - best.held_back
    return not losses.mean() > losses.std(correction=0) / len(losses) ** 0.5
