"""Trellis-coded quantisation (Marcellin and Fischer, 1990), by the Viterbi algorithm.

An index stands for a value, or in an odd state for its negative, and its parity picks the next
state. So two interleaved quantisers take turns, and the search finds those that suit the values:
about 0.7 dB less error than rounding each alone. Both share one table, so indices decode without
the states. With a single state this is plain rounding.

The loops run value by value, which no batch can hide, so numba compiles them.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

LARGEST = 127  # symbols run from -LARGEST to LARGEST
# The next state `[state, parity]`, of Ungerboeck's code with the parity checks 13 and 04 (octal).
TRELLISES = {
    1: np.zeros((1, 2), np.int64),
    8: np.array([[(s >> 1) ^ 5 * (s & 1) ^ 2 * parity for parity in (0, 1)] for s in range(8)]),
}
UNREACHED = 1e30

compiled = njit(cache=True, nogil=True, fastmath=True)


class Codebook(NamedTuple):
    """A quantiser's tables as arrays. With `shift` plain bits, a symbol has 2^shift cells."""

    lengths: np.ndarray  # [table, symbol], in bits
    centroids: np.ndarray  # [table, symbol]
    next_states: np.ndarray
    cell_offset: float  # where in its cell a value with plain bits lies


class Survivors(NamedTuple):
    """The best path into each state so far, and for each value the way back."""

    costs: np.ndarray  # [2, state]: error + multiplier x length, before even and odd positions
    lengths: np.ndarray  # likewise
    previous: np.ndarray  # [position, state]
    indices: np.ndarray  # [position, state]
    best: np.ndarray  # [sign, parity, (cost, length, index)]: scratch


@compiled
def new_survivors(positions: int, states: int) -> Survivors:
    ways = np.zeros((2, positions, states), np.int64)
    return Survivors(
        np.zeros((2, states)), np.zeros((2, states)), ways[0], ways[1], np.zeros((2, 2, 3))
    )


@compiled
def restart(paths: Survivors) -> None:
    paths.costs[:] = UNREACHED
    paths.costs[0, 0] = 0
    paths.lengths[:] = 0


@compiled
def extend(
    paths: Survivors,
    start: int,
    values: np.ndarray,
    tables: np.ndarray,
    shifts: np.ndarray,
    book: Codebook,
    multiplier: float,
) -> None:
    """Take `values`, which are in steps, into the paths from the position `start` on."""
    costs, lengths, previous, indices, best = paths
    bits, centroids, next_states, cell_offset = book
    states = len(next_states)
    for n in range(len(values)):
        table, shift, position = tables[n], shifts[n], start + n
        for sign in range(min(2, states)):
            x = -values[n] if sign else values[n]
            best[sign, 0, 0] = best[sign, 1, 0] = UNREACHED
            # Three neighbours hold the best index of either parity, as lengths favour zero.
            half = (1 << shift) >> 1
            reach = (LARGEST - 2) << shift
            first = (
                int(np.floor(min(max(x, -reach), reach) - 0.5)) + half - (0 < x < 2 and not shift)
            )
            for index in range(first, first + 3):
                symbol = (index >> shift) + LARGEST
                value = index + cell_offset - half if shift else centroids[table, symbol]
                length = bits[table, symbol] + shift
                cost = (x - value) ** 2 + multiplier * length
                if cost < best[sign, index & 1, 0]:
                    best[sign, index & 1, 0] = cost
                    best[sign, index & 1, 1] = length
                    best[sign, index & 1, 2] = index
        now, then = position & 1, 1 - (position & 1)
        for state in range(states):
            costs[then, state] = 2 * UNREACHED
        for state in range(states):
            for parity in range(2):
                cost, target = (
                    costs[now, state] + best[state & 1, parity, 0],
                    next_states[state, parity],
                )
                if cost < costs[then, target]:
                    costs[then, target] = cost
                    lengths[then, target] = lengths[now, state] + best[state & 1, parity, 1]
                    previous[position, target] = state
                    indices[position, target] = best[state & 1, parity, 2]


@compiled
def trace_back(paths: Survivors, end: int, state: int, indices: np.ndarray) -> None:
    """Fill `indices[:end]` from the path that is in `state` after `end` values."""
    for position in range(end - 1, -1, -1):
        indices[position], state = paths.indices[position, state], paths.previous[position, state]


@compiled
def search(
    values: np.ndarray, tables: np.ndarray, shifts: np.ndarray, book: Codebook, multiplier: float
) -> np.ndarray:
    """The indices of least error + multiplier x length for one sequence."""
    paths, indices = (
        new_survivors(len(values), len(book.next_states)),
        np.zeros(len(values), np.int64),
    )
    restart(paths)
    extend(paths, 0, values, tables, shifts, book, multiplier)
    trace_back(paths, len(values), paths.costs[len(values) & 1].argmin(), indices)
    return indices


@compiled
def signs(indices: np.ndarray, coded: np.ndarray, next_states: np.ndarray) -> np.ndarray:
    """-1 where the trellis negates, for sequences `[row, position]` of the values `coded`."""
    found = np.ones(indices.shape, np.float32)
    for row in range(len(indices)):
        state = 0
        for position in range(indices.shape[1]):
            if coded[row, position]:
                found[row, position] = 1 - 2 * (state & 1)
                state = next_states[state, indices[row, position] & 1]
    return found
