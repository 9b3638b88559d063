"""The terminal's channel estimator. It learns nothing, and is the same for every scheme."""

import torch
from torch import Tensor

from csifeed.tensors import TINY

# What is left of a component that drowns in the noise, so that a layer is always defined.
LEAST_GAIN = 0.01


def denoised(y: Tensor, noise_variance: float, active: list[int]) -> Tensor:
    """The channels in one slot's observations `[link, receiver, antenna, subcarrier]`.

    A channel has few directions and few delays, so as a matrix of antennas against the rest, and
    as one of subcarriers against the rest, it has a low rank. Both have their singular values
    shrunk as in Gavish and Donoho, "Optimal shrinkage of singular values" (2017).
    """
    if not noise_variance:
        return y
    x = y[..., active]
    by_subcarrier = _shrunk(x.flatten(1, 2), noise_variance).view_as(x)
    by_antenna = x.transpose(1, 2).flatten(2)
    if min(by_antenna.shape[1:]) > 1 and x.shape[1] > 1:  # otherwise it is the same matrix
        # The first step has weighed the components already, so this one only keeps or drops them.
        keep = _filter(by_antenna, noise_variance, soft=False)
        by_subcarrier = keep[:, None] @ by_subcarrier
    return torch.zeros_like(y).index_copy_(3, torch.tensor(active, device=y.device), by_subcarrier)


def _shrunk(x: Tensor, noise_variance: float) -> Tensor:
    if x.shape[1] <= x.shape[2]:
        return _filter(x, noise_variance) @ x
    return x @ _filter(x.mH, noise_variance)


def _filter(x: Tensor, noise_variance: float, soft: bool = True) -> Tensor:
    """The matrices that shrink `x` `[link, row, column]` from the left."""
    short, long = sorted(x.shape[1:])
    values, vectors = torch.linalg.eigh(x @ x.mH)
    ratio, squared = short / long, (values / (noise_variance * long)).clamp(TINY, 1e15)
    gains = ((squared - ratio - 1).clamp_min(0).square() - 4 * ratio).clamp_min(0).sqrt() / squared
    gains = gains if soft else gains.sqrt()
    return (vectors * gains.clamp_min(LEAST_GAIN)[:, None]) @ vectors.mH
