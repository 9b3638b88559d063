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


def robust_rzf(mean: TensorLike, covariance: TensorLike, noise_variance: Noise) -> Tensor:
    """RZF that also avoids the users' errors: V = (sum_j E[h_j^H h_j] + users noise I)^-1 H^H.

    The arguments are those of `statistical_wmmse`. It takes one solve, and no iterations.

    Example:
        >>> cf.precoding.robust_rzf(torch.ones(2, 4), torch.eye(4).expand(2, 4, 4), 0.1).shape
        torch.Size([4, 2])
    """

    def solver(h: Tensor, noise: Tensor, covariance: Tensor) -> Tensor:
        h = h.to(torch.complex128)
        moments = h.mH @ h + covariance.sum(1).conj()
        loading = h.shape[1] * noise[:, None, None] * identity_like(moments)
        return torch.linalg.solve(moments + loading, h.mH)

    return solve_in_batches(solver, mean, noise_variance, covariance)


def rzf_weights(gram: Tensor, noise: Tensor) -> Tensor:
    """X in V = H^H X, from the Gram matrix H H^H."""
    return torch.linalg.inv(gram + gram.shape[-1] * noise[:, None, None] * identity_like(gram))
