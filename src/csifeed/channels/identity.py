"""Recognising channels that a model has seen."""

import numpy as np
import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.tensors import TINY

PROBED_ENTRIES = 16
LEVELS = 2**14


def row_keys(channels: Channels) -> Tensor:
    """A 64-bit key for each channel, which survives saving, reordering and (nearly always) scaling.

    It hashes a few entries, divided by their largest and rounded.
    """
    entries = channels.layout.entries
    probed = torch.linspace(0, entries - 1, min(entries, PROBED_ENTRIES)).long()
    multipliers = np.random.SeedSequence(0).generate_state(2 * len(probed), np.uint64) | 1
    keys = bytearray()
    for batch in channels.batches():
        values = torch.view_as_real(batch.flatten(1)[:, probed]).flatten(1).double()
        rounded = (LEVELS * values / values.abs().amax(1, keepdim=True).clamp_min(TINY)).round()
        keys += (rounded.long().numpy().view(np.uint64) @ multipliers).tobytes()
    return torch.from_numpy(np.frombuffer(keys, np.int64))
