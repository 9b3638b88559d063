"""Fitting a tap coder whose radio and frequency profiles are decided."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from csifeed.channels.sets import TRAINING_BYTES
from csifeed.coding.components import eigenpairs
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.alignment import beam_grid
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.delays import taps_of
from csifeed.schemes.mixtures.taps.fit.calibration import calibrate
from csifeed.schemes.mixtures.taps.fit.clustering import Mixer, TapSet
from csifeed.schemes.mixtures.taps.fit.covariances import FOLDS
from csifeed.schemes.mixtures.taps.fit.first_tables import delays_follow_the_first, start_tables
from csifeed.schemes.mixtures.taps.fit.profiles import TIMING_OVERSAMPLING
from csifeed.schemes.mixtures.taps.fit.radio import (
    delay_grid,
)
from csifeed.schemes.mixtures.taps.fit.task import Limits, Task
from csifeed.schemes.mixtures.taps.radio import Radio
from csifeed.schemes.mixtures.taps.structure import TapStructure
from csifeed.schemes.mixtures.taps.water import USEFUL_OCTAVES, typical_spectrum, water_levels
from csifeed.tensors import energy, seeded, unit
from csifeed.training.progress import progress_bar
from csifeed.training.run import TrainingRun

MOST_TAPS = 64
BITS_PER_TAP = 20  # no tap is cheaper, which bounds the taps of a report
# The weakest taps of longer reports look like the others, so clustering leaves them out.
CLUSTERED_BITS = 512
# Scoring a tap costs components x coefficients^2. Up to this many, the limit on components holds.
USUAL_SQUARED_SIZE = 2048
# A report this short has little room for a label, and none for a beam.
SHORT_BITS = 32
# A bit is worth more decibels in a short report, so those count more, by this power of the length.
SHORT_REPORT_BIAS = 0.2


def fit_taps(
    task: Task, radio: Radio, profiles: Tensor, limits: Limits, run: TrainingRun
) -> TapCoder:
    array, lengths, dense = task.array, task.lengths, len(profiles) > 1
    size = len(profiles) * array.antennas
    grid = delay_grid(radio.tones, TIMING_OVERSAMPLING if dense else limits.delay_oversampling)
    probe, spectrum = task.training.probe()[:500], typical_spectrum(size).to(run.device)
    most_taps = 1 if dense else min(int(radio.active.sum()), MOST_TAPS)

    def find(h: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return taps_of(radio.removed(h), profiles, grid, count)[::2]

    def needed_taps(bits: int) -> int:
        energies = energy(find(probe, min(most_taps, 2 + bits // BITS_PER_TAP))[1])
        water = water_levels(energies, spectrum, bits)[:, None]
        useful = (energies.log2() > water + USEFUL_OCTAVES).sum(1)
        return min(most_taps, int(useful.float().quantile(0.98)) + 1)

    count, found, stage = needed_taps(min(lengths[-1], CLUSTERED_BITS)), [], run.part(0.3)
    limit = min(len(task.training), limits.channels, TRAINING_BYTES // (32 * count * size))
    with progress_bar("finding taps") as advance:
        for h in task.training.batches(limit):
            found.append(find(h, count))
            advance(len(found) * len(h) / limit)
            if stage.expired:
                break
    delays, taps = (torch.cat(part) for part in zip(*found, strict=True))
    del found
    held_back = torch.cat([find(h, count)[1] for h in task.validation.batches(2000)])
    if dense:
        directions = unit(taps[:5000, 0])
        spectrum = eigenpairs(directions.T @ directions.conj() / len(directions))[0].clamp_min(1e-9)

    def mixer(oversampling: int, stage: TrainingRun, channels: int | None = None) -> Mixer:
        sets = (
            TapSet.of(
                x,
                _typical_bits(lengths, len(x)),
                sample.folds(FOLDS).to(x.device),
                spectrum,
                array,
                oversampling,
            )
            for x, sample in ((taps[:channels], task.training), (held_back, task.validation))
        )
        return Mixer(next(sets), next(sets), array.antennas, stage)

    def aligned_cost(oversampling: int) -> float:
        trial = mixer(oversampling, stage, 10_000)
        beams = Table(1, math.prod(beam_grid(array, oversampling))).to(run.device)
        beams.fit(torch.zeros_like(trial.training.beams), trial.training.beams)
        beams.hedge(torch.zeros_like(trial.validation.beams), trial.validation.beams)
        bits = trial.best(min(16, components), tuned=False).held_back_bits
        return bits + beams.lengths[0, trial.validation.beams].mean().item()

    components = max(
        2, min(limits.components, limits.components * USUAL_SQUARED_SIZE * (1 + dense) // size**2)
    )
    oversamplings = (
        limits.beam_oversamplings
        if array.regular and array.antennas > array.polarizations
        else (0,)
    )
    if lengths[0] < SHORT_BITS:
        components, oversamplings = min(components, 2 ** (lengths[0] // 4)), (0,)
    stage = run.part(0.15)
    oversampling = min(oversamplings, key=aligned_cost) if oversamplings[1:] else 0
    chosen = mixer(oversampling, run.part(0.7))
    clustering = (
        chosen.polished(chosen.best(components, patient=limits.patient))
        if limits.tuned
        else chosen.best(components, tuned=False)
    )
    structure = TapStructure(
        components=len(clustering.components),
        beam_oversampling=oversampling,
        grid=grid,
        taps=max(count, needed_taps(lengths[-1])),
        tones=radio.tones,
        profiles=len(profiles),
        relative_delays=delays_follow_the_first(delays, chosen.training, grid),
        states=8,
        tries=limits.tries,
        rounds=limits.rounds if task.eigenvectors else 1,
    )
    coder = TapCoder(array, probe.shape[2], structure, task.eigenvectors).to(run.device)
    coder.radio, coder.profiles, coder.spectrum = radio, profiles, spectrum
    coder.syntax.components = clustering.components
    layout = task.training.channels.layout
    other_levels = (layout.normalize, layout.origin) == ("dataset", "imported")
    start_tables(
        coder, chosen.training, clustering.labels, delays, energy(taps[:, 0]), other_levels
    )
    coder.uncertainty.typical = torch.einsum("saf,sbf->ab", probe, probe.conj()) / (
        len(probe) * radio.active.sum()
    )
    calibrate(coder, task.validation, task.training, lengths, limits.calibrated, run)
    return coder


def _typical_bits(lengths: Sequence[int], count: int) -> Tensor:
    """A budget for each channel, drawn from the octaves of the lengths."""
    served = torch.tensor(lengths, dtype=torch.float32)
    weights = (1 / served if len(lengths) > 32 else 1) * served**-SHORT_REPORT_BIAS
    return served[torch.multinomial(weights, count, replacement=True, generator=seeded(count))]
