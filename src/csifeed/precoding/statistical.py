"""WMMSE on the channels' second moments, with no sampling."""

from functools import partial

import torch
from torch import Tensor

from csifeed.algebra.power_method import leading_eigenvector
from csifeed.precoding.convergence import iterate
from csifeed.precoding.problem import Noise, check_iterations, solve_in_batches
from csifeed.precoding.weighted_mmse import solve_wmmse
from csifeed.tensors import TINY, TensorLike, identity_like, trace, unit

# The steps from each user's own beam, after which the other starts are compared.
FIRST_STEPS = 10
ITERATIONS, TOLERANCE = 300, 2e-4
# Below this noise, over the users' total power, single precision cannot place a null.
LEAST_SINGLE_PRECISION_NOISE = 1e-5


def statistical_wmmse(
    mean: TensorLike,
    covariance: TensorLike,
    noise_variance: Noise,
    iterations: int = ITERATIONS,
    tolerance: float = TOLERANCE,
    weights: TensorLike | None = None,
) -> Tensor:
    """Maximise sum_j log(1 + E[signal_j] / E[interference_j + noise]).

    With R_j = E[h_j^H h_j], T_j = sum_m v_m^H R_j v_m + noise, I_j = T_j - v_j^H R_j v_j and
    a_j = 1/I_j - 1/T_j, a step is v_j = (sum_m a_m R_m + noise sum(a) I)^-1 R_j v_j / I_j.
    The first ten steps start from each user's leading eigenvector. Further ones go on from there
    or, where that is better, from `wmmse` on the means or from the strongest user alone, until a
    step gains less than the fraction `tolerance`. It is differentiable.

    Args:
        mean: The users' expected channels `[..., user, antenna]`.
        covariance: E[e e^H] of their errors, `[..., user, antenna, antenna]`.
        noise_variance: One value, or one for each leading index.
        weights: `[..., user]`, for a weighted sum of the rates. They multiply 1/I_j and 1/T_j.

    Returns:
        Precoders `[..., antenna, user]` of total power 1.

    Example:
        >>> covariance = 0.1 * torch.eye(4).expand(2, 4, 4)
        >>> cf.precoding.statistical_wmmse(torch.randn(2, 4), covariance, 0.1).shape
        torch.Size([4, 2])
    """
    check_iterations(iterations, tolerance)
    solver = partial(solve_statistical, iterations=iterations, tolerance=tolerance)
    return solve_in_batches(solver, mean, noise_variance, covariance, weights)


def second_moments(mean: Tensor, covariance: Tensor) -> Tensor:
    """E[h h^H], the conjugate of R. The solvers work on conjugate precoders to spare a copy."""
    return torch.addcmul(covariance, mean[..., :, None], mean.conj().resolve_conj()[..., None, :])


def eigenbeams(moments: Tensor) -> Tensor:
    """Each user's leading eigenvector as `[batch, antenna, user]`, with equal powers."""
    return unit(leading_eigenvector(moments, products=4).mT, (-2, -1))


def solve_statistical(
    mean: Tensor,
    noise: Tensor,
    covariance: Tensor,
    iterations: int = ITERATIONS,
    tolerance: float = TOLERANCE,
    weights: Tensor | None = None,
) -> Tensor:
    """`statistical_wmmse` on one scaled batch."""
    if iterations > FIRST_STEPS and noise.min() < LEAST_SINGLE_PRECISION_NOISE:
        mean, covariance = mean.to(torch.complex128), covariance.to(torch.complex128)
        noise = noise.double()
    moments = second_moments(mean, covariance)
    weights = noise.new_ones(mean.shape[:2]) if weights is None else weights.to(noise)
    v = eigenbeams(moments.detach())
    for _ in range(min(iterations, FIRST_STEPS)):
        v, _ = statistical_step(v, moments, noise, weights)
    if iterations <= FIRST_STEPS:
        return v.conj()
    # For a sure belief the steps are as slow as those of `wmmse`, which has better starts.
    sure = unit(
        solve_wmmse(mean.detach(), noise.detach(), ITERATIONS, TOLERANCE / 2, weights), (-2, -1)
    )
    sure = sure.conj().to(v.dtype)
    # A vague belief leaves so much interference that one user alone may do better than all.
    beams = unit(eigenbeams(moments.detach()), 1)
    gains = (beams.mH[:, :, None] @ moments.detach() @ beams.mT[..., None]).real.flatten(1)
    strongest = (weights * (gains / noise.detach()[:, None]).log1p()).argmax(1)
    alone = beams * torch.nn.functional.one_hot(strongest, beams.shape[2])[:, None]
    starts = torch.stack([v, sure, alone])
    best = torch.stack(
        [statistical_step(start, moments, noise, weights)[1] for start in starts]
    ).argmax(0)
    start = starts[best, torch.arange(len(best), device=best.device)]
    return iterate(
        statistical_step, start, (moments, noise, weights), iterations - FIRST_STEPS, tolerance
    )[0].conj()


def received_powers(v: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
    """Each user's moments times all conjugate precoders, and the powers `[batch, user, stream]`."""
    products = (moments.flatten(1, 2) @ v).unflatten(1, moments.shape[1:3])
    return products, (v.conj().resolve_conj()[:, None] * products).sum(-2).real.clamp_min(0)


def statistical_step(
    v: Tensor, moments: Tensor, noise: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The next conjugate precoders, and the objective of the present ones."""
    batch, antennas, users = v.shape
    products, received = received_powers(v, moments)
    signal = received.diagonal(dim1=-2, dim2=-1)
    own = torch.eye(users, dtype=torch.bool, device=v.device)
    disturbance = received.masked_fill(own, 0).sum(-1) + noise[:, None]
    a = weights * signal / (disturbance * (disturbance + signal))
    # Only the ratios of the a_j matter, because V is rescaled.
    a = a / a.sum(-1, keepdim=True).clamp_min(TINY)
    flat = torch.view_as_real(moments).reshape(batch, users, -1)
    system = torch.view_as_complex((a[:, None] @ flat).view(batch, antennas, antennas, 2))
    loading = noise.maximum(8 * torch.finfo(noise.dtype).eps * trace(system))
    system = system + loading[:, None, None] * identity_like(system)
    relative = weights * disturbance.amin(-1, keepdim=True) / disturbance
    targets = unit(products.diagonal(dim1=1, dim2=3) * relative[:, None], (-2, -1))
    following = torch.linalg.solve_ex(system / loading[:, None, None], targets).result
    return unit(following, (-2, -1)), (weights * (signal / disturbance).log1p()).sum(-1)
