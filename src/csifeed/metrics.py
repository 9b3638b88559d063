"""How good a precoder or an estimate is."""

import math

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import TINY, TensorLike, as_complex, as_noise, as_tensor, energy, power, unit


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
    try:
        leading = torch.broadcast_shapes(h.shape[:-2], v.shape[:-2])
    except RuntimeError as error:
        raise CsifeedError(
            f"the leading axes of h {tuple(h.shape)} and v {tuple(v.shape)} differ"
        ) from error
    precision = torch.promote_types(h.dtype, v.dtype)
    received = power(h.to(precision) @ v.to(precision))
    own = torch.eye(h.shape[-2], dtype=torch.bool, device=h.device)
    interference = received.masked_fill(own, 0).sum(-1)
    # With one group, each of several noise variances gives a rate.
    noise = as_noise(noise_variance, leading or as_tensor(noise_variance).shape).to(received)
    sinr = received.diagonal(dim1=-2, dim2=-1) / (interference + noise[..., None])
    return sinr.log1p().sum(-1) / math.log(2)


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
