"""How good a precoder or an estimate is."""

import math

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import TINY, TensorLike, as_complex, as_tensor, energy, power, unit


def sum_rate(h: TensorLike, v: TensorLike, noise_variance: float | TensorLike) -> Tensor:
    """sum_j log2(1 + SINR_j) in bit/s/Hz, one value for each leading index.

    `h` is `[..., user, antenna]` and `v` is `[..., antenna, user]`; users receive `h @ v`.
    """
    h, v = as_complex(h), as_complex(v)
    if h.ndim < 2 or h.shape[-2:] != v.shape[-2:][::-1]:
        raise CsifeedError(
            f"h {tuple(h.shape)} and v {tuple(v.shape)} are not [..., user, antenna] and "
            "[..., antenna, user]"
        )
    precision = torch.promote_types(h.dtype, v.dtype)
    received = power(h.to(precision) @ v.to(precision))
    own = torch.eye(h.shape[-2], dtype=torch.bool, device=h.device)
    interference = received.masked_fill(own, 0).sum(-1)
    if not isinstance(noise_variance, float | int):
        noise_variance = as_tensor(noise_variance).to(received)[..., None]
    sinr = received.diagonal(dim1=-2, dim2=-1) / (interference + noise_variance)
    return sinr.log1p().sum(-1) / math.log(2)


def nmse_db(truth: TensorLike, estimate: TensorLike) -> float:
    """The dB of the mean over channels of |truth - estimate|^2 / |truth|^2."""
    return 10 * error_ratios(truth, estimate).double().mean().log10().item()


def sgcs(truth: TensorLike, estimate: TensorLike) -> float:
    """Squared generalised cosine similarity, averaged over samples and subbands."""
    return squared_cosines(truth, estimate).double().mean().item()


def cosine_similarity(truth: TensorLike, estimate: TensorLike) -> float:
    """The unsquared cosine (CsiNet's rho), averaged over samples and subcarriers."""
    return squared_cosines(truth, estimate).double().sqrt().mean().item()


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
    if truth.shape != estimate.shape or truth.ndim < 2:
        raise CsifeedError(
            f"truth {tuple(truth.shape)} and estimate {tuple(estimate.shape)} must both be "
            "[sample, antenna, subcarrier]"
        )
    return truth, estimate.to(truth.device)
