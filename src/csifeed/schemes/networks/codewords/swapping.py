"""The swapping encoder. SCEnet's paper only names it, and this is our reading.

The terminal tries eight arrangements of its input, keeps the one that it reconstructs best, and
sends that choice in three counted bits.
"""

import torch
from torch import Tensor

from csifeed.array import Array

SWAP_BITS = 3


def arrangements(array: Array, taps: int) -> Tensor:
    """Permutations `[arrangement, entry]` of a flattened `[2, antenna, tap]`; the first is none."""
    entries = torch.arange(2 * array.antennas * taps).view(2, array.antennas, taps)
    antennas = torch.arange(array.antennas).view(array.shape)
    # Columns fastest pairs other neighbours into segments; a line is shifted by one instead.
    order = (
        antennas.mT.flatten() if min(array.rows, array.columns) > 1 else antennas.flatten().roll(1)
    )
    odd = (torch.arange(array.antennas) % 2 == 1)[:, None]
    found = []
    for choice in range(2**SWAP_BITS):
        x = entries[:, order] if choice & 1 else entries
        # Both parts share their weights, so a swap on all antennas would change nothing.
        x = torch.where(odd, x.flip(0), x) if choice & 2 else x
        found.append((x.roll(1, 2) if choice & 4 else x).flatten())
    return torch.stack(found)
