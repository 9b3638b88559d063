"""Stochastic WMMSE (Razaviyayn, Sanjabi and Luo, arXiv 1307.4457)."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from csifeed.precoding.problem import Noise, check_iterations, solve_in_batches
from csifeed.precoding.statistical import solve_statistical
from csifeed.tensors import (
    TINY,
    TensorLike,
    complex_normal,
    energy,
    identity_like,
    power,
    seeded,
    trace,
    unit,
)

DRAWS_AT_ONCE = 50


def stochastic_wmmse(
    mean: TensorLike,
    covariance: TensorLike,
    noise_variance: Noise,
    iterations: int = 300,
    seed: int = 0,
    beta: float = 0.1,
) -> Tensor:
    """Maximise the expected sum-rate over channels drawn from CN(mean, covariance).

    Each iteration draws one channel g_j per user and, with u, w and a as in `wmmse`, updates
    A += beta I + sum_j a_j g_j^H g_j, b_j += beta v_j + g_j^H u_j w_j and v_j = (A + mu I)^-1 b_j,
    where mu >= 0 meets the power limit. These steps shrink, so they start from the result of
    `statistical_wmmse`, whose arguments and shapes also apply. Every problem of a batch uses the
    same standard normal draws, so its result does not depend on the batch.

    Example:
        >>> covariance = 0.1 * torch.eye(4).expand(2, 4, 4)
        >>> cf.precoding.stochastic_wmmse(torch.randn(2, 4), covariance, 0.1, seed=1).shape
        torch.Size([4, 2])
    """
    check_iterations(iterations, beta)
    solver = partial(_solve, iterations=iterations, seed=seed, beta=beta)
    return solve_in_batches(solver, mean, noise_variance, covariance)


def channel_draws(mean: Tensor, covariance: Tensor, seed: int) -> Iterator[Tensor]:
    """Endless draws from CN(mean, covariance), each of the shape `[batch, user, antenna]`."""
    generator, roots = seeded(seed), _square_roots(covariance)
    while True:
        white = complex_normal((*mean.shape[1:], DRAWS_AT_ONCE), generator).to(mean)
        yield from (mean[..., None] + roots @ white).permute(3, 0, 1, 2).contiguous()


def _solve(
    mean: Tensor, noise: Tensor, covariance: Tensor, iterations: int, seed: int, beta: float
) -> Tensor:
    v = solve_statistical(mean, noise, covariance).resolve_conj().to(mean.dtype)
    curvature, targets = torch.zeros_like(covariance[:, 0]), torch.zeros_like(v)
    mu = torch.zeros_like(noise)
    for done, g in zip(range(iterations), channel_draws(mean, covariance, seed), strict=False):
        received = g @ v
        own = received.diagonal(dim1=-2, dim2=-1)
        total = power(received).sum(-1) + noise[:, None]
        disturbance = (total - power(own)).maximum(noise[:, None])
        adjoint = g.mH.resolve_conj()
        curvature.baddbmm_(adjoint * (power(own) / (total * disturbance))[:, None], g)
        targets += beta * v + adjoint * (own / disturbance)[:, None]
        # mu grows in step with A and drifts slowly, so after the first iterations a single Newton
        # step from its last value replaces an eigendecomposition and a bisection.
        mu = mu * (done + 1) / max(done, 1)
        for _ in range(6 if done == 0 else 2 if done < 10 else 1):
            v, mu = _newton_step(curvature, targets, beta * (done + 1), mu)
    return v


def _newton_step(
    curvature: Tensor, targets: Tensor, proximal: float, mu: Tensor
) -> tuple[Tensor, Tensor]:
    """Newton's method on 1/|V(mu)| = 1, which is almost linear in mu. Returns V and mu."""
    system = curvature.clone()
    rounding = 8 * torch.finfo(mu.dtype).eps * trace(curvature)
    system.diagonal(dim1=-2, dim2=-1).add_((proximal + mu).maximum(rounding)[:, None])
    factor = torch.linalg.cholesky_ex(system).L
    v = torch.linalg.solve_triangular(
        factor.mH, torch.linalg.solve_triangular(factor, targets, upper=False), upper=True
    )
    slope = energy(torch.linalg.solve_triangular(factor, v, upper=False), (-2, -1))
    transmitted = energy(v, (-2, -1))
    mu = (mu + transmitted / slope.clamp_min(TINY) * (transmitted.sqrt() - 1)).clamp_min(0)
    limited = ((mu > 0) | (transmitted > 1))[:, None, None]
    return torch.where(limited, unit(v, (-2, -1)), v), mu


def _square_roots(covariance: Tensor) -> Tensor:
    """L with L L^H = C, also for singular C."""
    double = covariance.to(torch.complex128)
    jitter = 4 * torch.finfo(covariance.dtype).eps * trace(double) + TINY
    roots, failed = torch.linalg.cholesky_ex(
        double + jitter[..., None, None] * identity_like(double)
    )
    if failed.any():
        values, vectors = torch.linalg.eigh(double[failed > 0])
        roots[failed > 0] = vectors * values.clamp_min(0).sqrt()[..., None, :]
    return roots.to(covariance.dtype)
