"""WMMSE for known channels (Shi et al. 2011, in the form of Hu et al. 2021)."""

from functools import partial

import torch
from torch import Tensor

from csifeed.precoding.convergence import iterate
from csifeed.precoding.linear import rzf_weights
from csifeed.precoding.problem import Noise, check_iterations, solve_in_batches
from csifeed.precoding.selection import selected_powers
from csifeed.tensors import TINY, TensorLike, identity_like, power


def wmmse(
    h: TensorLike,
    noise_variance: Noise,
    iterations: int = 300,
    tolerance: float = 1e-4,
    weights: TensorLike | None = None,
) -> Tensor:
    """Maximise the sum-rate by weighted-MMSE iterations.

    With T_j the power that user j receives, u_j = h_j v_j / T_j, w_j = T_j / (T_j - |h_j v_j|^2)
    and a_j = w_j |u_j|^2, a step is V = H^H (diag(a) H H^H + noise sum(a) I)^-1 diag(u w).
    It runs once from RZF for all users and once from a greedy choice of users, and keeps the
    better. A run stops after `iterations`, or once a step raises its rate by less than the
    fraction `tolerance`.

    Args:
        h: Channels `[..., user, antenna]`.
        noise_variance: One value, or one for each leading index. The SNR is its inverse.
        weights: `[..., user]`, for a weighted sum of the rates. They multiply w_j.

    Returns:
        Precoders `[..., antenna, user]` of total power 1.

    Example:
        >>> v = cf.precoding.wmmse(torch.eye(2), 0.5)
        >>> round(cf.sum_rate(torch.eye(2), v, 0.5).item(), 3)
        2.0
    """
    check_iterations(iterations, tolerance)
    solver = partial(solve_wmmse, iterations=iterations, tolerance=tolerance)
    return solve_in_batches(solver, h, noise_variance, weights=weights)


def solve_wmmse(
    h: Tensor, noise: Tensor, iterations: int, tolerance: float, weights: Tensor | None = None
) -> Tensor:
    """`wmmse` on one scaled batch, with any total power."""
    # V = H^H X throughout, so every step is users x users.
    h, noise = h.to(torch.complex128), noise.double()
    gram = h @ h.mH
    weights = noise.new_ones(h.shape[:2]) if weights is None else weights.double()
    # The greedy choice knows no weights, so it sees users as the weaker the less they count.
    favoured = gram * (weights[:, :, None] * weights[:, None]).sqrt()
    starts = torch.cat([_all_users(gram, noise, weights), _selected_users(gram, favoured, noise)])
    problem = gram.repeat(2, 1, 1), noise.repeat(2), weights.repeat(2, 1)
    factors, rates = iterate(_step, starts, problem, iterations, tolerance)
    (first, second), (first_rate, second_rate) = factors.chunk(2), rates.chunk(2)
    return h.mH @ torch.where((second_rate > first_rate)[:, None, None], second, first)


def _all_users(gram: Tensor, noise: Tensor, weights: Tensor) -> Tensor:
    """RZF with its own powers or with equal ones, whichever has the higher rate.

    The steps shift power slowly at high SNR, where RZF spends most of it on the weakest users.
    """
    plain = rzf_weights(gram, noise)
    equal = _unit_beams(plain, gram)
    better = _step(equal, gram, noise, weights)[1] > _step(plain, gram, noise, weights)[1]
    return torch.where(better[:, None, None], equal, plain)


def _selected_users(gram: Tensor, favoured: Tensor, noise: Tensor) -> Tensor:
    """MMSE beams for a greedy choice of users.

    The steps cannot tell twins apart, and take thousands to drop a user at high SNR.
    """
    powers = selected_powers(favoured, noise)
    system = powers[..., None] * gram + noise[:, None, None] * identity_like(gram)
    return _unit_beams(torch.linalg.inv_ex(system).inverse, gram) * powers.sqrt()[:, None]


def _unit_beams(factors: Tensor, gram: Tensor) -> Tensor:
    powers = (factors.conj() * (gram @ factors)).sum(-2, keepdim=True).real
    return factors * powers.clamp_min(TINY).rsqrt()


def _step(factors: Tensor, gram: Tensor, noise: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The next X, and the rate in nats of the present one."""
    received = gram @ factors
    transmitted = (factors.conj() * received).sum((-2, -1)).real
    # Scaling the noise by the transmitted power stands in for scaling V to power 1.
    floor = (noise * transmitted).clamp_min(TINY)[:, None]
    own = received.diagonal(dim1=-2, dim2=-1)
    signal = power(own)
    total = power(received).sum(-1) + floor
    disturbance = (total - signal).maximum(floor)
    a = weights * signal / (total * disturbance)
    system = a[..., None] * gram
    system.diagonal(dim1=-2, dim2=-1).add_((noise * a.sum(-1)).clamp_min(TINY)[:, None])
    factors = torch.linalg.inv_ex(system).inverse * (weights * own / disturbance)[:, None, :]
    return factors, (weights * (signal / disturbance).log1p()).sum(-1)
