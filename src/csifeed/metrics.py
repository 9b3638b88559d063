"""How good a precoder or an estimate is."""

import math

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import (
    TINY,
    TensorLike,
    as_complex,
    as_noise,
    as_tensor,
    energy,
    identity_like,
    power,
    unit,
)


def sum_rate(h: TensorLike, v: TensorLike, noise_variance: float | TensorLike) -> Tensor:
    """sum_j log2(1 + SINR_j) in bit/s/Hz, one value for each leading index.

    `h` is `[..., user, antenna]` and `v` is `[..., antenna, user]`; users receive `h @ v`, so
    SINR_j = |h_j v_j|^2 / (sum_{m != j} |h_j v_m|^2 + noise_variance).

    Example:
        >>> round(cf.sum_rate(torch.eye(2), torch.eye(2), 1.0).item(), 3)
        2.0
    """
    h, v = as_complex(h), as_complex(v)
    if h.ndim < 2 or h.shape[-2:] != v.shape[-2:][::-1]:
        raise CsifeedError(
            f"h {tuple(h.shape)} and v {tuple(v.shape)} are not [..., user, antenna] and "
            "[..., antenna, user]"
        )
    leading = _leading_axes(h, v, 2)
    precision = torch.promote_types(h.dtype, v.dtype)
    received = power(h.to(precision) @ v.to(precision))
    own = torch.eye(h.shape[-2], dtype=torch.bool, device=h.device)
    interference = received.masked_fill(own, 0).sum(-1)
    # With one group, each of several noise variances gives a rate.
    noise = as_noise(noise_variance, leading or as_tensor(noise_variance).shape).to(received)
    sinr = received.diagonal(dim1=-2, dim2=-1) / (interference + noise[..., None])
    return sinr.log1p().sum(-1) / math.log(2)


def irc_sinrs(h: TensorLike, v: TensorLike, noise_variance: float | TensorLike) -> Tensor:
    """Each layer's SINR `[..., user, layer]` behind an MMSE-IRC receiver.

    With g = H_u v_{u,l}, it is g^H Q^-1 g, where Q is the covariance of the user's noise and of all
    other layers, its own included.

    Args:
        h: Channels `[..., user, receiver, antenna]`.
        v: Precoders `[..., antenna, user, layer]`.
        noise_variance: One value, or `[..., user]`.

    Example:
        >>> cf.irc_sinrs(torch.eye(2)[None], torch.eye(2)[:, None], 0.5).round().tolist()
        [[2.0, 2.0]]
    """
    h, v = as_complex(h), as_complex(v)
    if min(h.ndim, v.ndim) < 3 or (h.shape[-1], h.shape[-3]) != v.shape[-3:-1]:
        raise CsifeedError(
            f"h {tuple(h.shape)} and v {tuple(v.shape)} are not [..., user, receiver, antenna] and "
            "[..., antenna, user, layer]"
        )
    _leading_axes(h, v, 3)
    received = (h.flatten(-3, -2) @ v.flatten(-2).to(h)).unflatten(-2, h.shape[-3:-1])
    received = received.to(torch.complex128)
    noise = as_noise(noise_variance, received.shape[:-2]).to(h.device)
    if not (noise > 0).all():
        raise CsifeedError("noise_variance must be positive and finite")
    total = received @ received.mH + noise[..., None, None] * identity_like(received.mT)
    own = received.unflatten(-1, v.shape[-2:]).diagonal(dim1=-4, dim2=-2).movedim(-1, -3)
    # With the layer's own power in the covariance, the form gives SINR / (1 + SINR).
    shares = (own.conj() * torch.linalg.solve(total, own)).sum(-2).real.clamp_min(0)
    return (shares / (1 - shares).clamp_min(1e-15)).to(h.real.dtype)


def irc_sum_rate(h: TensorLike, v: TensorLike, noise_variance: float | TensorLike) -> Tensor:
    """The sum of log2(1 + SINR) over all users and layers, for the arguments of `irc_sinrs`.

    Example:
        >>> round(cf.irc_sum_rate(torch.eye(2)[None], torch.eye(2)[:, None], 1.0).item(), 3)
        2.0
    """
    return irc_sinrs(h, v, noise_variance).log1p().sum((-2, -1)) / math.log(2)


def _leading_axes(h: Tensor, v: Tensor, own: int) -> torch.Size:
    try:
        return torch.broadcast_shapes(h.shape[:-own], v.shape[:-own])
    except RuntimeError as error:
        raise CsifeedError(
            f"the leading axes of h {tuple(h.shape)} and v {tuple(v.shape)} differ"
        ) from error


def nmse_db(truth: TensorLike, estimate: TensorLike) -> float:
    """The dB of the mean over channels of |truth - estimate|^2 / |truth|^2.

    Both are `[sample, antenna, subcarrier]`. Subcarriers that are zero in all of `truth` are null,
    and do not count.

    Example:
        >>> h = torch.ones(5, 4, 3)
        >>> round(cf.nmse_db(h, 0.9 * h))
        -20
    """
    truth, estimate = _pair(truth, estimate)
    if truth.ndim == 3:
        estimate = estimate.where(truth.any(0).any(0), 0)
    return 10 * error_ratios(truth, estimate).double().mean().log10().item()


def sgcs(truth: TensorLike, estimate: TensorLike) -> float:
    """The squared generalised cosine similarity |w^H u|^2 / (|w|^2 |u|^2) over the antennas.

    Both are `[sample, antenna, subband]`. It is averaged over the subbands on which `truth` is not
    zero, and then over the samples.

    Example:
        >>> round(cf.sgcs(torch.tensor([[1.0, 0.0]]), torch.tensor([[1.0, 1.0]])), 3)
        0.5
    """
    return mean_cosines(truth, estimate)[0].double().mean().item()


def cosine_similarity(truth: TensorLike, estimate: TensorLike) -> float:
    """CsiNet's rho: as `sgcs`, with the cosine |w^H u| / (|w| |u|) unsquared.

    Example:
        >>> round(cf.cosine_similarity(torch.tensor([[1.0, 0.0]]), torch.tensor([[3.0, 4.0]])), 3)
        0.6
    """
    return mean_cosines(truth, estimate)[1].double().mean().item()


def subspace_shares(truth: Tensor, estimate: Tensor) -> Tensor:
    """How much of each true layer `[..., layer, antenna, subband]` lies in the estimates' span."""
    true, found = (unit(x, -2).movedim(-1, -3).to(torch.complex128) for x in (truth, estimate))
    overlaps, gram = found @ true.mH, found @ found.mH
    # The loading leaves out a direction that only rounding adds to the span.
    solved = torch.linalg.solve(gram + 1e-9 * identity_like(gram), overlaps)
    return (overlaps.conj() * solved).sum(-2).real.mT.float()


def mean_cosines(truth: TensorLike, estimate: TensorLike) -> tuple[Tensor, Tensor]:
    """Each sample's mean squared and mean plain cosine, over the subcarriers that it uses."""
    truth, estimate = _pair(truth, estimate)
    squared = squared_cosines(truth, estimate).reshape(len(truth), -1)
    used = truth.any(1).reshape(len(truth), -1).sum(1).clamp_min(1)
    return squared.sum(1) / used, squared.sqrt().sum(1) / used


def error_ratios(truth: TensorLike, estimate: TensorLike) -> Tensor:
    """|truth - estimate|^2 / |truth|^2 for each sample."""
    truth, estimate = _pair(truth, estimate)
    return energy((truth - estimate).flatten(1)) / energy(truth.flatten(1)).clamp_min(TINY)


def squared_cosines(truth: TensorLike, estimate: TensorLike) -> Tensor:
    """|w^H u|^2 / (|w|^2 |u|^2) over the antenna axis, as `[sample, subcarrier]`."""
    truth, estimate = _pair(truth, estimate)
    return power((unit(truth, 1).conj() * unit(estimate, 1)).sum(1))


def _pair(truth: TensorLike, estimate: TensorLike) -> tuple[Tensor, Tensor]:
    truth, estimate = as_complex(truth), as_complex(estimate)
    if truth.shape != estimate.shape or truth.ndim < 2 or not truth.numel():
        raise CsifeedError(
            f"truth {tuple(truth.shape)} and estimate {tuple(estimate.shape)} must both be "
            "[sample, antenna, subcarrier]"
        )
    return truth, estimate.to(truth.device)
