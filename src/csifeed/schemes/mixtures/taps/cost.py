"""The tap coder's size and work, under the counting rule of docs/conventions.md."""

import math

from csifeed.schemes.base import Cost
from csifeed.schemes.mixtures.taps.alignment import beam_grid
from csifeed.schemes.mixtures.taps.allocation import MULTIPLIER_ROUNDS
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.message import LEVELS, length_class
from csifeed.schemes.shared.counting import fft_work, real_values


def coder_cost(coder: TapCoder, bits: int) -> Cost:
    """For the most taps that the terminal looks for at this rate."""
    antennas, subcarriers, structure = coder.array.antennas, coder.subcarriers, coder.structure
    taps = int(coder.searched[length_class(bits)])
    projection = 4 * taps * antennas * subcarriers
    basis = 8 * taps**2 * subcarriers
    transforms = 4 * taps * antennas**2
    search = 0
    if subcarriers > 1:
        search = antennas * fft_work(min(structure.grid, 4 * subcarriers)) + 2 * projection
        search += 3 * basis + 2 * taps * (fft_work(structure.grid) + 2 * structure.grid)
    beams = coder.array.polarizations * fft_work(
        math.prod(beam_grid(coder.array, structure.beam_oversampling))
    )
    labels = taps * antennas**2 * (structure.components + 2)
    tries, levels = coder.effort(bits)
    # A trial of a level takes about six operations a value, and one of a price three. Every
    # value is counted, though a short report tries only its largest.
    rounding = (
        2 * taps * antennas * (6 * (LEVELS.bit_length() + levels) + 3 * levels * MULTIPLIER_ROUNDS)
    )
    station = basis + transforms + projection
    terminal = search + basis + projection + beams + labels + tries * (transforms + rounding)
    if coder.syntax.pinned:
        terminal = structure.rounds * (terminal + station) + 4 * subcarriers**2 * (
            antennas + 5 * subcarriers
        )
    return Cost(real_values(coder.syntax), terminal, real_values(coder), station)
