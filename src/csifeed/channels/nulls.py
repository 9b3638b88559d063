"""Finding the subcarriers that carry nothing: guards, DC and masked bands."""

import torch
from torch import Tensor

from csifeed.tensors import TINY, power

# A null holds zeros, NaN or only the receiver's noise, here taken as 25 dB below the band.
NOISE_SHARE = 10 ** (-25 / 10)
# Fewer values than this on a subcarrier might all lie in one fade.
FEWEST_VALUES = 32
PROBED_ROWS = 256


def find_nulls(h: Tensor) -> tuple[int, ...]:
    """The subcarriers of raw channels `[sample, antenna, subcarrier]` that none of them uses."""
    threshold = NOISE_SHARE if h.shape[0] * h.shape[1] >= FEWEST_VALUES else 0.0
    probed = _mean_shares(h[:: -(-len(h) // PROBED_ROWS)]) <= threshold
    if h.shape[2] == 1 or not probed.any():
        return ()
    nulls = (_mean_shares(h) <= threshold).nonzero()[:, 0].tolist()
    return tuple(nulls) if len(nulls) < h.shape[2] else ()


def _mean_shares(h: Tensor) -> Tensor:
    """Each subcarrier's power over its channel's mean, averaged over the channels."""
    total = torch.zeros(h.shape[2], dtype=torch.float64)
    for batch in h.split(PROBED_ROWS):
        powers = power(batch.cdouble()).mean(1).nan_to_num(0, 0)
        total += (powers / powers.mean(1, keepdim=True).clamp_min(TINY**2)).sum(0)
    return total / total.mean().clamp_min(TINY)
