"""A precoder's arguments, checked and brought to one batch axis and unit scale."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import (
    TINY,
    TensorLike,
    as_complex,
    as_noise,
    as_weights,
    energy,
    rows_per_batch,
    trace,
    unit,
)

Noise = float | TensorLike


def check_iterations(iterations: int, tolerance: float = 0.0) -> None:
    if not isinstance(iterations, Integral) or iterations < 0 or not isinstance(tolerance, Real):
        raise CsifeedError(
            f"iterations must be a whole number from 0 up and tolerance a number, not "
            f"{iterations!r} and {tolerance!r}"
        )


def solve_in_batches(
    solver: Callable[..., Tensor],
    h: TensorLike,
    noise_variance: Noise,
    covariance: TensorLike | None = None,
    weights: TensorLike | None = None,
) -> Tensor:
    """Run `solver(h, noise[, covariance][, weights=])` on small batches, and scale to power 1.

    The solver sees `[batch, user, antenna]` channels whose users' energies sum to 1, and the
    noise `[batch]` scaled alike, so that its own constants hold for data of any magnitude.
    """
    h = as_complex(h)
    if h.ndim < 2:
        raise CsifeedError(f"channels must be [..., user, antenna], not {tuple(h.shape)}")
    *leading, users, antennas = h.shape
    noise = as_noise(noise_variance, tuple(leading)).to(h.device)
    if not (noise > 0).all():
        raise CsifeedError("noise_variance must be positive and finite")
    if not h.numel():
        return h.mT
    inputs = [h.reshape(-1, users, antennas), noise.reshape(-1)]
    entries = users * antennas
    if covariance is not None:
        covariance = as_complex(covariance).to(h)
        if covariance.shape != (*h.shape, antennas):
            raise CsifeedError(
                f"a mean of shape {tuple(h.shape)} needs a covariance of shape "
                f"{(*h.shape, antennas)}, not {tuple(covariance.shape)}"
            )
        inputs.append(covariance.reshape(-1, users, antennas, antennas))
        entries *= antennas
    size = rows_per_batch(entries, 2**21 if h.is_cpu else 2**27)
    batches = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    solvers = [solver] * -(-len(inputs[0]) // size)
    if weights is not None:
        shares = as_weights(weights, h.shape[:-1]).to(h.real).reshape(-1, users)
        shares = shares / shares.amax(1, keepdim=True).clamp_min(TINY)
        solvers = [partial(solver, weights=part) for part in shares.split(size)]
    found = (solve(*_rescaled(*batch)) for solve, batch in zip(solvers, batches, strict=True))
    v = torch.cat([unit(part, (-2, -1)).to(h.dtype) for part in found])
    return v.reshape(*leading, antennas, users)


def _rescaled(h: Tensor, noise: Tensor, covariance: Tensor | None = None) -> list[Tensor]:
    total = energy(h, (-2, -1))
    if covariance is not None:
        total = total + trace(covariance).sum(-1)
    if not total.isfinite().all():
        raise CsifeedError("channels or covariances hold NaN or infinite values")
    factor = 1 / total.where(total > 0, 1)
    # The bounds keep single precision in range; they lie 120 dB from any real link.
    scaled = [h * factor.sqrt()[:, None, None], (noise * factor).clamp(1e-12, 1e12).to(total.dtype)]
    return scaled if covariance is None else [*scaled, covariance * factor[:, None, None, None]]
