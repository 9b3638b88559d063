"""One report's search for the least error within its budget, compiled by numba.

A trial runs the trellis over all taps at one level and one Lagrange multiplier. The report may end
after any tap and in any state, and the best such ending that fits is remembered.
"""

from typing import NamedTuple

import numpy as np

from csifeed.coding.entropy_quantizer import HIGHEST, LOWEST
from csifeed.coding.trellis import (
    UNREACHED,
    Codebook,
    Survivors,
    compiled,
    extend,
    new_survivors,
    restart,
    trace_back,
)
from csifeed.schemes.mixtures.taps.message import LEVELS, STRENGTHS

FIRST_LEVEL = 2  # level 0 is the empty report, and level 1 has no strength
# The multiplier is bisected so often, within so many octaves around the usual one.
MULTIPLIER_ROUNDS, MULTIPLIER_OCTAVES = 4, 3.0


class Taps(NamedTuple):
    values: np.ndarray  # [row, tap, real value], over the root of the first tap's energy
    labels: np.ndarray  # [row, tap]
    drops: np.ndarray  # [row, tap]: how many octaves its energy lies below the first tap's
    side: np.ndarray  # [row, tap]: the bits of its delay and label; the first has the report's head
    budgets: np.ndarray  # [row]


class Costs(NamedTuple):
    offsets: np.ndarray  # [label, coefficient]
    level_lengths: np.ndarray
    strength_lengths: np.ndarray  # [context, strength]
    book: Codebook
    most_taps: int
    pinned: int  # coefficients at the very start that are not sent
    multiplier: float


class Found(NamedTuple):
    levels: np.ndarray
    counts: np.ndarray
    strengths: np.ndarray
    indices: np.ndarray


class Scratch(NamedTuple):
    paths: Survivors
    values: np.ndarray  # one tap's, in steps
    tables: np.ndarray
    shifts: np.ndarray
    ends: np.ndarray  # [tap]: the position in the trellis after it
    sequence: np.ndarray
    best: np.ndarray  # [1]: the least error so far
    curve: np.ndarray  # if not empty, the least error so far at each whole length


@compiled
def _scratch(taps: Taps, costs: Costs, lengths: int) -> Scratch:
    _, count, size = taps.values.shape
    paths = new_survivors(count * size, len(costs.book.next_states))
    tables, shifts = np.zeros(size, np.int64), np.zeros(size, np.int64)
    ends, sequence = np.zeros(count, np.int64), np.zeros(count * size, np.int64)
    best, curve = np.zeros(1), np.zeros(lengths)
    return Scratch(paths, np.zeros(size), tables, shifts, ends, sequence, best, curve)


@compiled
def trace_curves(
    taps: Taps, costs: Costs, start: int, stop: int, curves: np.ndarray, found: Found
) -> None:
    """Fill `curves` `[row, length]`, from every other level. It is inf where no report ends."""
    scratch = _scratch(taps, costs, curves.shape[1])
    scratch.best[0] = -np.inf  # so that no report is remembered
    for row in range(start, stop):
        scratch.curve[:] = np.inf
        for level in range(FIRST_LEVEL, LEVELS, 2):
            if not _trial(taps, costs, row, level, costs.multiplier, scratch, found):
                break
        curves[row] = scratch.curve


@compiled
def search_rows(
    taps: Taps, costs: Costs, start: int, stop: int, levels: int, tries: int, found: Found
) -> None:
    scratch = _scratch(taps, costs, 0)
    level = 0
    for row in range(start, stop):
        scratch.best[0] = np.inf
        found.strengths[row] = 1
        # The finest level that fits at the usual multiplier. A channel's other rows lie near it.
        low, high = (level - 2, level + 2) if row % tries else (FIRST_LEVEL - 1, LEVELS)
        low, high = max(low, FIRST_LEVEL - 1), min(high, LEVELS)
        while high - low > 1:
            middle = (low + high) // 2
            fits = _trial(taps, costs, row, middle, costs.multiplier, scratch, found)
            low, high = (middle, high) if fits else (low, middle)
        level = low
        # The multiplier then fills the budget: lower on coarser levels, and higher on finer ones.
        for other in range(level + 1 - levels // 2, level + 1 + levels // 2):
            if FIRST_LEVEL <= other < LEVELS:
                octaves = MULTIPLIER_OCTAVES / 4 * (1 if other > level else -1)
                for halving in range(MULTIPLIER_ROUNDS):
                    multiplier = costs.multiplier * 2**octaves
                    fits = _trial(taps, costs, row, other, multiplier, scratch, found)
                    octaves += MULTIPLIER_OCTAVES / 2 ** (halving + 3) * (-1 if fits else 1)


@compiled
def _strength(taps: Taps, row: int, tap: int, level: int) -> int:
    return min(max((level >> 1) - taps.drops[row, tap], 1), STRENGTHS - 1)


@compiled
def _trial(
    taps: Taps,
    costs: Costs,
    row: int,
    level: int,
    multiplier: float,
    scratch: Scratch,
    found: Found,
) -> bool:
    """Whether the ending of least error + multiplier x length fits the budget."""
    paths, values, tables, shifts = scratch.paths, scratch.values, scratch.tables, scratch.shifts
    count, size = taps.values.shape[1:]
    per_step, budget, curve = 2 ** (level / 4), taps.budgets[row], scratch.curve
    restart(paths)
    position, side, coded_energy = 0, costs.level_lengths[level], 0.0
    least_cost, fits = np.inf, False
    best_tap = best_state = -1
    for tap in range(count):
        strength = _strength(taps, row, tap, level)
        offsets, coded = costs.offsets[taps.labels[row, tap]], 0
        for n in range(2 * costs.pinned if tap == 0 else 0, size):
            scale = 2 * strength + (level & 1) - 2 + offsets[n >> 1]
            if scale < LOWEST:  # the offsets descend
                break
            shifts[coded] = max(scale - (HIGHEST - 3), 0) >> 2
            tables[coded] = scale - 4 * shifts[coded] - (LOWEST - 1)
            values[coded] = taps.values[row, tap, n] * per_step
            coded_energy += values[coded] ** 2
            coded += 1
        extend(paths, position, values[:coded], tables, shifts, costs.book, multiplier)
        position += coded
        scratch.ends[tap] = position
        side += taps.side[row, tap]
        following = costs.strength_lengths[strength + STRENGTHS * (tap > 0)]
        closed = side + (following[0] if tap + 1 < costs.most_taps else 0)
        shortest = np.inf
        for state in range(paths.costs.shape[1]):
            cost, bits = paths.costs[position & 1, state], paths.lengths[position & 1, state]
            if cost < UNREACHED / 2:
                # Errors are counted from that of sending nothing.
                error, length = cost - multiplier * bits - coded_energy, bits + closed
                shortest = min(shortest, bits + side)
                if error + multiplier * length < least_cost:
                    least_cost, fits = error + multiplier * length, length <= budget
                if length <= budget and error / per_step**2 < scratch.best[0]:
                    scratch.best[0], best_tap, best_state = error / per_step**2, tap, state
                if length < len(curve) - 1:
                    curve[int(length) + 1] = min(curve[int(length) + 1], error / per_step**2)
        if shortest > budget:  # no later ending fits; the best one is known or too long
            break
        if tap + 1 < count:
            side += following[_strength(taps, row, tap + 1, level)]
    if best_tap >= 0:
        _remember(taps, costs, row, level, best_tap, best_state, scratch, found)
    return fits


@compiled
def _remember(
    taps: Taps,
    costs: Costs,
    row: int,
    level: int,
    last: int,
    state: int,
    scratch: Scratch,
    found: Found,
) -> None:
    trace_back(scratch.paths, scratch.ends[last], state, scratch.sequence)
    found.levels[row], found.counts[row] = level, last + 1
    found.indices[row] = 0
    position = 0
    for tap in range(last + 1):
        found.strengths[row, tap] = _strength(taps, row, tap, level)
        first = 2 * costs.pinned if tap == 0 else 0
        for n in range(scratch.ends[tap] - position):
            found.indices[row, tap, first + n] = scratch.sequence[position + n]
        position = scratch.ends[tap]
