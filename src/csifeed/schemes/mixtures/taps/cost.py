"""The tap coder's size and work, under the counting rule of docs/conventions.md."""

import math

from csifeed.schemes.counting import fft_work, real_values
from csifeed.schemes.mixtures.taps.alignment import beam_grid
from csifeed.schemes.mixtures.taps.budget_search import MULTIPLIER_ROUNDS
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.delays import TIMING_PROFILES
from csifeed.schemes.mixtures.taps.message import LEVELS, length_class
from csifeed.schemes.model import Cost

# The trellis takes about so many operations for a value: six candidates, and two branches a state.
TRELLIS_WORK = 28


def coder_cost(coder: TapCoder, bits: int) -> Cost:
    """For the most taps that the terminal looks for at this length."""
    antennas, structure, size = coder.array.antennas, coder.structure, coder.size
    taps, tones = int(coder.searched[length_class(bits)]), structure.tones
    radio = 4 * antennas * coder.subcarriers
    projection = 4 * taps * size * tones
    basis = 8 * taps**2 * tones if taps > 1 else 4 * structure.profiles * tones
    transforms = 4 * taps * size**2
    scan = antennas * fft_work(min(structure.grid, 4 * tones))
    search = 0
    if structure.profiles > 1:
        search = min(structure.profiles, TIMING_PROFILES) * (
            scan + radio + fft_work(structure.grid)
        )
    elif tones > 1:
        search = scan + 2 * projection + 3 * basis
        search += 2 * taps * (fft_work(structure.grid) + 2 * structure.grid)
    panels = coder.array.polarizations * structure.profiles
    beams = panels * fft_work(math.prod(beam_grid(coder.array, structure.beam_oversampling)))
    labels = taps * size**2 * (structure.components + 2)
    tries, levels = coder.effort(bits)
    # Every value is counted, though those far below the water are not coded.
    trials = (LEVELS - 1).bit_length() + levels * MULTIPLIER_ROUNDS
    rounding = 2 * taps * size * trials * TRELLIS_WORK
    station = radio + basis + transforms + projection
    terminal = (
        radio + search + basis + projection + beams + labels + tries * (transforms + rounding)
    )
    if coder.syntax.pinned:
        alignment = 4 * tones**2 * (antennas + 5 * tones)
        terminal = structure.rounds * (terminal + station) + alignment
    stored = real_values(coder) - real_values(coder.uncertainty)
    return Cost(stored, terminal, real_values(coder), station)
