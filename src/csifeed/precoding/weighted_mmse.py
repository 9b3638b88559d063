"""WMMSE for known channels (Shi et al. 2011, in the form of Hu et al. 2021)."""

from functools import partial

import torch
from torch import Tensor

from csifeed.precoding.linear import rzf_weights
from csifeed.precoding.problem import Noise, solve_in_batches
from csifeed.tensors import TINY, TensorLike, power

CHECK_EVERY = 4


def wmmse(
    h: TensorLike, noise_variance: Noise, iterations: int = 300, tolerance: float = 1e-4
) -> Tensor:
    """Maximise the sum-rate by weighted-MMSE iterations that start from RZF's beams.

    With T_j the power that user j receives, u_j = h_j v_j / T_j, w_j = T_j / (T_j - |h_j v_j|^2)
    and a_j = w_j |u_j|^2, a step is V = H^H (diag(a) H H^H + noise sum(a) I)^-1 diag(u w).
    A problem stops after `iterations`, or once a step raises its rate by less than the fraction
    `tolerance`.
    """
    solver = partial(_solve, iterations=iterations, tolerance=tolerance)
    return solve_in_batches(solver, h, noise_variance)


def _solve(h: Tensor, noise: Tensor, iterations: int, tolerance: float) -> Tensor:
    # V = H^H X throughout, so every step is users x users.
    h, noise = h.to(torch.complex128), noise.double()
    gram = h @ h.mH
    weights = _start(gram, noise)
    result = torch.empty_like(weights)
    active = torch.arange(len(h), device=h.device)
    last_rate = torch.zeros_like(noise)
    for iteration in range(0, iterations, CHECK_EVERY):
        for _ in range(min(CHECK_EVERY, iterations - iteration)):
            weights, rate = _step(gram, weights, noise)
        result[active] = weights
        rising = rate - last_rate > CHECK_EVERY * tolerance * rate
        active, gram, weights, noise, last_rate = (
            tensor[rising] for tensor in (active, gram, weights, noise, rate)
        )
        if not len(active):
            break
    result[active] = weights
    return h.mH @ result


def _start(gram: Tensor, noise: Tensor) -> Tensor:
    """RZF with its own powers or with equal ones, whichever has the higher rate.

    The steps shift power slowly at high SNR, where RZF spends most of it on the weakest users.
    """
    plain = rzf_weights(gram, noise)
    powers = (plain.conj() * (gram @ plain)).sum(-2, keepdim=True).real
    equal = plain * powers.clamp_min(TINY).rsqrt()
    better = _step(gram, equal, noise)[1] > _step(gram, plain, noise)[1]
    return torch.where(better[:, None, None], equal, plain)


def _step(gram: Tensor, weights: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The next X, and the rate in nats of the present one."""
    received = gram @ weights
    transmitted = (weights.conj() * received).sum((-2, -1)).real
    # Scaling the noise by the transmitted power stands in for scaling V to power 1.
    floor = (noise * transmitted).clamp_min(TINY)[:, None]
    own = received.diagonal(dim1=-2, dim2=-1)
    signal = power(own)
    total = power(received).sum(-1) + floor
    disturbance = (total - signal).maximum(floor)
    a = signal / (total * disturbance)
    system = a[..., None] * gram
    system.diagonal(dim1=-2, dim2=-1).add_((noise * a.sum(-1)).clamp_min(TINY)[:, None])
    weights = torch.linalg.inv_ex(system).inverse * (own / disturbance)[:, None, :]
    return weights, (signal / disturbance).log1p().sum(-1)
