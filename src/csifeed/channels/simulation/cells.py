"""Batches of links from a cell of TR 38.901."""

from collections.abc import Iterator

import torch
from torch import Tensor

from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import Cell
from csifeed.channels.simulation.rays import Rays, paths_of
from csifeed.channels.simulation.sionna_source import RaySource, cdl_channels, sionna_stream
from csifeed.channels.simulation.synthesis import synthesize
from csifeed.storage.memory import check_fits
from csifeed.tensors import rows_per_batch, seeded

BATCH = 1000
# Synthesis holds about four complex64 copies of each entry.
SYNTHESIS_BYTES = 32
SYNTHESIS_ENTRIES = 2**23
CDL_RAYS = 480  # at most; Sionna holds an entry for each ray and pair of antennas
# Up to so many slots, the batches, and with them the rays of a seed, are those of a single slot.
SLOTS_PER_BATCH = 16
SLOTS_IN_SYNTHESIS = 2
INDOOR_SHARE = 0.8  # of the terminals, where a model does not tell


def channels_of(rays: Rays, cell: Cell, moves: Tensor | None = None) -> Tensor:
    """Unscaled `[sample, slot, receiver, antenna, subcarrier]`. `moves` is as in `paths_of`."""
    if moves is None:
        return synthesize(paths_of(rays, cell), cell.array, cell.frequencies)[:, None]
    slots = [
        synthesize(paths_of(rays, cell, part), cell.array, cell.frequencies)
        for part in moves.split(SLOTS_IN_SYNTHESIS)
    ]
    return torch.cat(slots, 1).unflatten(1, (len(moves), -1))


def cell_batches(cell: Cell, motion: Motion, samples: int, seed: int) -> Iterator[Tensor]:
    """As `channels_of` gives them, with the cell's impairments."""
    pairs = cell.array.antennas * cell.terminal_array.antennas
    entries = pairs * max(cell.subcarriers, CDL_RAYS if cell.is_cdl else 64)
    entries *= motion.slots if cell.is_cdl else -(-motion.slots // SLOTS_PER_BATCH)
    size = min(BATCH, rows_per_batch(entries, SYNTHESIS_ENTRIES))
    check_fits(
        SYNTHESIS_BYTES * max(entries, pairs * motion.slots * cell.subcarriers),
        "one channel of this size",
    )
    generator, headings = seeded(seed), seeded(seed, 1)
    with sionna_stream(generator):
        source = None if cell.is_cdl else RaySource(cell)
    for start in range(0, samples, size):
        count = min(size, samples - start)
        with sionna_stream(generator):
            if source is None:
                indoors = torch.rand(count, generator=headings) < INDOOR_SHARE
                h = cdl_channels(cell, motion, motion.velocities(indoors, headings))
            else:
                rays = source.draw(count)
        if source is not None:
            moves = motion.times[:, None, None] * motion.velocities(rays.indoors, headings)
            h = channels_of(rays, cell, moves if motion.slots > 1 else None)
        yield cell.applied(h, cell.spacing_hz, generator) if cell.impaired else h
