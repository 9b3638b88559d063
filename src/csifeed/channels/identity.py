"""Recognising channels that a model has seen."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from csifeed.channels.sets import ChannelSet
from csifeed.tensors import TINY, energy, unit

PROBED_ENTRIES = 16
LEVELS = 2**14
SKETCH_SIZE = 4


def row_keys(channels: ChannelSet) -> Tensor:
    """A 64-bit key for each channel, which survives saving, reordering and (nearly always) scaling.

    It hashes a few entries, divided by their largest and rounded.
    """
    probed = _probed(channels)
    multipliers = np.random.SeedSequence(0).generate_state(2 * len(probed), np.uint64) | 1
    keys = bytearray()
    for batch in channels.batches():
        values = torch.view_as_real(batch.flatten(1)[:, probed]).flatten(1).double()
        rounded = (LEVELS * values / values.abs().amax(1, keepdim=True).clamp_min(TINY)).round()
        keys += (rounded.long().numpy().view(np.uint64) @ multipliers).tobytes()
    return torch.from_numpy(np.frombuffer(keys, np.int64))


def sketch(channels: ChannelSet) -> list[float]:
    """A few random sums over the rows and their raw gains, which change with any one row.

    Unlike a hash they survive the rounding of another machine.
    """
    probed, total = _probed(channels), torch.zeros(SKETCH_SIZE, dtype=torch.float64)
    random, start = np.random.RandomState(0), 0  # this generator's stream is frozen
    for batch in channels.batches():
        values = torch.view_as_real(unit(batch.flatten(1))[:, probed]).flatten(1).double()
        values *= channels.layout.entries**0.5
        gains = (
            energy(batch.flatten(1)).double() / channels.factors[start:][: len(batch)] ** 2
        ).log()
        features = torch.cat([values, gains[:, None]], 1).flatten()
        total += features @ torch.from_numpy(random.uniform(-1, 1, (len(features), SKETCH_SIZE)))
        start += len(batch)
    return total.tolist()


def same_sketch(first: Sequence[float], second: Sequence[float]) -> bool:
    return bool(np.allclose(first, second, rtol=0, atol=0.02))


def _probed(channels: ChannelSet) -> Tensor:
    # Of a link's first slot, which is the same however many follow.
    entries = math.prod(channels.layout.shape[-3:])
    return torch.linspace(0, entries - 1, min(entries, PROBED_ENTRIES)).long()
