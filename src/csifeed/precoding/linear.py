"""Closed-form precoders. Each has one scale factor for the whole matrix."""

import torch
from torch import Tensor

from csifeed.precoding.problem import Noise, solve_in_batches
from csifeed.tensors import TensorLike, identity_like


def mrt(h: TensorLike, noise_variance: Noise = 1.0) -> Tensor:
    """Maximum-ratio transmission, V = H^H. The noise is unused.

    `h` is `[..., user, antenna]`, and the result `[..., antenna, user]` with total power 1.

    Example:
        >>> cf.precoding.mrt(torch.ones(3, 2, 4)).shape
        torch.Size([3, 4, 2])
    """
    return solve_in_batches(lambda h, _: h.mH, h, noise_variance)


def zf(h: TensorLike, noise_variance: Noise = 1.0) -> Tensor:
    """Zero forcing, V = H^+. The pseudo-inverse also serves dependent users; noise is unused.

    `h` is `[..., user, antenna]`, and the result `[..., antenna, user]` with total power 1.

    Example:
        >>> cf.precoding.zf(torch.ones(3, 2, 4)).shape
        torch.Size([3, 4, 2])
    """
    return solve_in_batches(lambda h, _: torch.linalg.pinv(h), h, noise_variance)


def rzf(h: TensorLike, noise_variance: Noise) -> Tensor:
    """Regularised zero forcing, V = H^H (H H^H + users noise_variance I)^-1.

    `h` is `[..., user, antenna]`, and the result `[..., antenna, user]` with total power 1.

    Example:
        >>> cf.precoding.rzf(torch.ones(3, 2, 4), 0.1).shape
        torch.Size([3, 4, 2])
    """

    def solver(h: Tensor, noise: Tensor) -> Tensor:
        h = h.to(torch.complex128)
        return h.mH @ rzf_weights(h @ h.mH, noise)

    return solve_in_batches(solver, h, noise_variance)


def rzf_weights(gram: Tensor, noise: Tensor) -> Tensor:
    """X in V = H^H X, from the Gram matrix H H^H."""
    return torch.linalg.inv(gram + gram.shape[-1] * noise[:, None, None] * identity_like(gram))
