"""WMMSE on the channels' second moments, with no sampling."""

from functools import partial

import torch
from torch import Tensor

from csifeed.precoding.problem import Noise, solve_in_batches
from csifeed.tensors import TINY, TensorLike, identity_like, leading_eigenvector, trace, unit


def statistical_wmmse(
    mean: TensorLike, covariance: TensorLike, noise_variance: Noise, iterations: int = 10
) -> Tensor:
    """Maximise sum_j log(1 + E[signal_j] / E[interference_j + noise]).

    With R_j = E[h_j^H h_j], T_j = sum_m v_m^H R_j v_m + noise, I_j = T_j - v_j^H R_j v_j and
    a_j = 1/I_j - 1/T_j, a step is v_j = (sum_m a_m R_m + noise sum(a) I)^-1 R_j v_j / I_j.
    It starts from each user's leading eigenvector, and is differentiable.
    """
    solver = partial(_solve, iterations=iterations)
    return solve_in_batches(solver, mean, noise_variance, covariance)


def second_moments(mean: Tensor, covariance: Tensor) -> Tensor:
    """E[h h^H], the conjugate of R. The solvers work on conjugate precoders to spare a copy."""
    return torch.addcmul(covariance, mean[..., :, None], mean.conj().resolve_conj()[..., None, :])


def eigenbeams(moments: Tensor) -> Tensor:
    """Each user's leading eigenvector as `[batch, antenna, user]`, with equal powers."""
    return unit(leading_eigenvector(moments, products=4).mT, (-2, -1))


def _solve(mean: Tensor, noise: Tensor, covariance: Tensor, iterations: int) -> Tensor:
    moments = second_moments(mean, covariance)
    batch, users, antennas = mean.shape
    stacked = moments.reshape(batch, users * antennas, antennas)
    flat = torch.view_as_real(moments).reshape(batch, users, -1)
    own = torch.eye(users, dtype=torch.bool, device=mean.device)
    precision = torch.finfo(noise.dtype).eps
    v = eigenbeams(moments.detach())
    for _ in range(iterations):
        products = (stacked @ v).unflatten(1, (users, antennas))
        received = (v.conj().resolve_conj()[:, None] * products).sum(-2).real.clamp_min(0)
        signal = received.diagonal(dim1=-2, dim2=-1)
        disturbance = received.masked_fill(own, 0).sum(-1) + noise[:, None]
        a = signal / (disturbance * (disturbance + signal))
        # Only the ratios of the a_j matter, because V is rescaled.
        a = a / a.sum(-1, keepdim=True).clamp_min(TINY)
        system = torch.view_as_complex((a[:, None] @ flat).view(batch, antennas, antennas, 2))
        loading = noise.maximum(8 * precision * trace(system))
        system = system + loading[:, None, None] * identity_like(system)
        relative = disturbance.amin(-1, keepdim=True) / disturbance
        targets = unit(products.diagonal(dim1=1, dim2=3) * relative[:, None], (-2, -1))
        v = unit(torch.linalg.solve_ex(system / loading[:, None, None], targets).result, (-2, -1))
    return v.conj()
