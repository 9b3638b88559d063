"""Learning the mixture of tap directions, with its size and alignment chosen on held-back data."""

import logging
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.coding.components import Components, snr_classes
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.alignment import beam_grid, beam_phases, strongest_beams
from csifeed.schemes.mixtures.taps.allocation import water_levels
from csifeed.tensors import TINY, energy, unit
from csifeed.training.hard_em import hard_em
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

ITERATIONS = 10
SHRINKAGES = (0.3, 3.0, 30.0)
# A tap is worth sending from about 9 dB above the water.
USEFUL_OCTAVES = 3
VECTORS_PER_COMPONENT = 500
# Held-back bits vary with EM's start, so a larger mixture with ample vectors may lose a little.
AMPLE_VECTORS, TOLERATED_BITS = 250, 1.0


@dataclass(frozen=True)
class TapSet:
    """The taps that reports of typical lengths would send."""

    directions: Tensor  # [vector, antenna], of unit norm
    classes: Tensor
    owners: Tensor  # the channel of each vector, ascending
    positions: Tensor
    beams: Tensor  # [channel]

    @classmethod
    def of(cls, taps: Tensor, bits: Tensor, array: Array, oversampling: int) -> Self:
        energies = energy(taps)
        ratios = (
            energies.clamp_min(TINY).log2() - water_levels(energies, array.antennas, bits)[:, None]
        )
        useful = ratios > USEFUL_OCTAVES
        useful[:, 0] = True
        owners, positions = useful.cummin(1).values.nonzero().T
        beams = torch.cat([strongest_beams(x, array, oversampling) for x in taps[:, 0].split(1000)])
        aligned = (
            unit(taps[owners, positions]) * beam_phases(beams, array, oversampling).conj()[owners]
        )
        return cls(aligned, snr_classes(ratios[owners, positions]), owners, positions, beams)


@dataclass(frozen=True)
class Clustering:
    components: Components
    labels: Tensor  # of the first training vectors
    held_back_bits: float  # priced bits per validation channel, up to a constant


def cluster(
    training: TapSet, validation: TapSet, count: int, shrinkage: float, run: TrainingRun
) -> Clustering:
    """Hard EM, in which a vector goes to the component that codes it most cheaply."""
    directions = training.directions[: max(20_000, VECTORS_PER_COMPONENT * count)]
    components = Components(count, directions.shape[1]).to(directions.device)
    components.start(directions, run.seed)
    prior = Table(2, count).to(directions.device)

    def assign(data: TapSet, vectors: int) -> tuple[Tensor, Tensor]:
        found = []
        for rows in torch.arange(vectors).split(8192):
            costs = components.costs(data.directions[rows], data.classes[rows])
            found.append((costs + prior.lengths[data.positions[rows].clamp_max(1)]).min(1))
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    def refit(labels: Tensor) -> None:
        prior.fit(training.positions[: len(labels)].clamp_max(1), labels)
        components.refit(directions, labels, shrinkage)

    labels = hard_em(lambda: assign(training, len(directions))[1], refit, ITERATIONS, run)
    costs, _ = assign(validation, len(validation.directions))
    return Clustering(components, labels, costs.sum().item() / len(validation.beams))


def best_clustering(
    taps: tuple[Tensor, Tensor],
    bits: tuple[Tensor, Tensor],
    array: Array,
    oversamplings: list[int],
    most_components: int,
    run: TrainingRun,
) -> tuple[Clustering, TapSet, int]:
    """Choose the beam grid, then grow the mixture while held-back taps get cheaper.

    `taps` and `bits` are pairs: training and validation.
    """

    def sets(oversampling: int, channels: int | None = None) -> list[TapSet]:
        pairs = zip(taps, bits, strict=True)
        return [TapSet.of(t[:channels], b[:channels], array, oversampling) for t, b in pairs]

    def aligned_cost(oversampling: int) -> float:
        training, validation = sets(oversampling, 10_000)
        columns, rows = beam_grid(array, oversampling)
        beams = Table(1, columns * rows).to(run.device)
        beams.fit(torch.zeros_like(training.beams), training.beams)
        found = cluster(training, validation, min(32, most_components), SHRINKAGES[1], trial)
        return found.held_back_bits + beams.lengths[0, validation.beams].mean().item()

    trial = run.part(0.15)
    oversampling = min(oversamplings, key=aligned_cost) if oversamplings[1:] else oversamplings[0]
    training, validation = sets(oversampling)
    # Large sets start near their size, to spare the small fits.
    count = min(most_components, max(2, 1 << (len(training.directions) // 2000).bit_length()))
    trial = run.part(0.3)
    fits = {
        s: cluster(training, validation, count, s, trial)
        for s in SHRINKAGES[: 1 + 2 * (count < 32)]
    }
    shrinkage = min(fits, key=lambda s: fits[s].held_back_bits)
    best = fits[shrinkage]
    while count < most_components and not run.expired:
        count = min(4 * count, most_components)
        larger = cluster(training, validation, count, shrinkage, run)
        log.debug(
            "%d components: %.2f against %.2f", count, larger.held_back_bits, best.held_back_bits
        )
        ample = len(training.directions) >= AMPLE_VECTORS * count
        if larger.held_back_bits > best.held_back_bits + (TOLERATED_BITS if ample else -0.05):
            break
        best = larger
    return best, training, oversampling
