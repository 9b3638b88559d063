"""Fitting a tap coder: find taps, cluster them, then count what real reports contain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import TRAINING_BYTES, Channels
from csifeed.coding.components import GROUPS
from csifeed.schemes.mixtures.taps.alignment import align_subbands
from csifeed.schemes.mixtures.taps.allocation import water_levels
from csifeed.schemes.mixtures.taps.calibration import calibrate
from csifeed.schemes.mixtures.taps.clustering import USEFUL_OCTAVES, TapSet, best_clustering
from csifeed.schemes.mixtures.taps.coder import TapCoder, TapStructure
from csifeed.schemes.mixtures.taps.delays import taps_of
from csifeed.schemes.mixtures.taps.message import gains_of
from csifeed.tensors import energy, rows_per_batch, seeded
from csifeed.training.progress import progress_bar
from csifeed.training.run import TrainingRun

MOST_TAPS = 64
MOST_CHANNELS = 100_000
CALIBRATION_CHANNELS = 12_000


@dataclass(frozen=True)
class Limits:
    """How much work the terminal may be given."""

    components: int
    delay_oversampling: int
    tries: int
    rounds: int


def fit_coder(
    training: Channels,
    validation: Channels,
    array: Array,
    observe: Callable[[Tensor], Tensor],
    lengths: Sequence[int],
    limits: Limits,
    run: TrainingRun,
) -> TapCoder:
    """`observe` maps channels to what is coded, which lies on `array`."""
    subcarriers, eigenvectors = training.layout.subcarriers, training.kind == "eigenvector"
    grid = 1 if subcarriers == 1 else 1 << round(math.log2(limits.delay_oversampling * subcarriers))
    size = min(500, rows_per_batch(training.layout.entries, 2**20))
    order = torch.randperm(len(training), generator=seeded(run.seed, 5))

    def read(channels: Channels, rows: Tensor) -> Tensor:
        h = observe(channels.read(rows).to(run.device))
        return align_subbands(h) if eigenvectors else h

    def needed_taps(h: Tensor, bits: int) -> int:
        energies = energy(taps_of(h, grid, min(subcarriers, MOST_TAPS, 2 + bits // 20))[2])
        water = water_levels(energies, array.antennas, bits)[:, None]
        return int(((energies.log2() > water + USEFUL_OCTAVES).sum(1).float().quantile(0.98)) + 1)

    probe = read(training, order[:size])
    most = min(subcarriers, MOST_TAPS, needed_taps(probe, lengths[-1]))
    # The weakest taps of the longest reports look like the others, so clustering leaves them out.
    count = min(most, needed_taps(probe, min(lengths[-1], 512)))
    limit = min(MOST_CHANNELS, TRAINING_BYTES // (32 * count * array.antennas))
    found, stage = [], run.part(0.3)
    with progress_bar("finding taps") as advance:
        for rows in order[:limit].split(size):
            found.append(taps_of(read(training, rows), grid, count)[::2])
            advance(len(found) * size / min(limit, len(order)))
            if stage.expired:
                break
    delays, taps = (torch.cat(part) for part in zip(*found, strict=True))
    batches = torch.randperm(len(validation), generator=seeded(0))[:2000].split(size)
    held_back = torch.cat([taps_of(read(validation, rows), grid, count)[2] for rows in batches])
    bits = _typical_bits(lengths, len(taps)), _typical_bits(lengths, len(held_back))
    # Scoring a tap costs components x antennas^2, which is what the limit is for.
    components = max(2, min(limits.components, limits.components * 2048 // array.antennas**2))
    oversamplings = [0, 2, 4, 8] if array.regular else [0]
    if lengths[0] < 32:  # a very short report has little room for a label, and none for a beam
        components, oversamplings = min(components, 2 ** (lengths[0] // 4)), [0]
    clustering, tap_set, oversampling = best_clustering(
        (taps, held_back), bits, array, oversamplings, components, run.part(0.7)
    )
    structure = TapStructure(
        components=len(clustering.components),
        beam_oversampling=oversampling,
        grid=grid,
        taps=most,
        tries=limits.tries,
        rounds=limits.rounds if eigenvectors else 1,
    )
    coder = TapCoder(array, subcarriers, structure, eigenvectors).to(run.device)
    coder.syntax.components = clustering.components
    _start_tables(coder, tap_set, clustering.labels, delays, energy(taps[:, 0]))
    coder.uncertainty.typical = (
        torch.einsum("saf,sbf->ab", probe, probe.conj()) / probe[:, 0].numel()
    )
    del found, taps
    samples = CALIBRATION_CHANNELS // 100 * run.rounds(100)
    # The first pass is lent the bits that its still uniform tables waste.
    for share, stage_share, lent in ((0.25, 0.25, 5.0), (1.0, 0.7, 0.0)):
        rows = order[-int(share * samples) :]
        calibrate(
            coder, lambda r: read(training, r), rows, size, lengths, lent, run.part(stage_share)
        )
    return coder


def _typical_bits(lengths: Sequence[int], count: int) -> Tensor:
    """A budget for each channel, drawn so that every octave of the rates counts the same."""
    served = torch.tensor(lengths, dtype=torch.float32)
    weights = 1 / served if len(lengths) > 32 else torch.ones_like(served)
    return served[torch.multinomial(weights, count, replacement=True, generator=seeded(count))]


def _start_tables(
    coder: TapCoder, taps: TapSet, labels: Tensor, delays: Tensor, first: Tensor
) -> None:
    """The large tables come from the clustered taps, which are many."""
    syntax, components = coder.syntax, coder.syntax.components
    components.group(torch.bincount(labels, minlength=len(components)))
    later = taps.positions[: len(labels)] > 0
    contexts = components.groups[labels].roll(1).where(later, GROUPS)
    syntax.label.fit(contexts, labels, borrowed=0.2 * len(components))
    positions = syntax.delay_contexts(delays)[taps.positions]
    syntax.delay.fit(positions, delays[taps.owners, taps.positions], blur=2)
    syntax.beam.fit(torch.zeros_like(taps.beams), taps.beams)
    gains = gains_of(torch.ones_like(first) if syntax.pinned else first)
    syntax.gain.fit(torch.zeros_like(gains), gains, blur=2)
    syntax.quantizer.design()
