"""The terminal's channel estimator. It learns nothing, and is the same for every scheme."""

import torch
from torch import Tensor

from csifeed.tensors import TINY

# What is left of a component that drowns in the noise, so that a layer is always defined.
LEAST_GAIN = 0.01


def denoised(y: Tensor, noise_variance: float | Tensor, active: list[int]) -> Tensor:
    """The channels in one slot's observations `[link, receiver, antenna, subcarrier]`.

    A channel has few delays, so as a matrix of antenna pairs against subcarriers it has a low rank.
    Its singular values are shrunk as in Gavish and Donoho, "Optimal shrinkage of singular values"
    (2017), for the least squared error.
    """
    noise = torch.as_tensor(noise_variance).to(y.real).view(-1, 1)  # one, or one for each link
    if not noise.any():
        return y
    x = y[..., active].flatten(1, 2)
    wide = x.shape[1] <= x.shape[2]
    x = x if wide else x.mT
    values, vectors = torch.linalg.eigh(x @ x.mH)
    ratio, squared = (
        x.shape[1] / x.shape[2],
        (values / (noise * x.shape[2])).clamp(TINY, 1e15),
    )
    gains = ((squared - ratio - 1).clamp_min(0).square() - 4 * ratio).clamp_min(0).sqrt() / squared
    x = (vectors * gains.clamp_min(LEAST_GAIN)[:, None]) @ vectors.mH @ x
    h = torch.zeros_like(y)
    h[..., active] = (x if wide else x.mT).unflatten(1, y.shape[1:3])
    return h
