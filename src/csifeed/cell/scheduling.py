"""Proportional-fair choices of users and layers, for the whole band.

A scheduler takes `mean` `[drop, subband, user, layer, antenna]`, its `covariance`, both over the
noise, and `weights` `[drop, user]`. It gives the layers to send, bool `[drop, user, layer]`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from csifeed.cell.quality import EFFICIENCIES
from csifeed.precoding.statistical import second_moments
from csifeed.tensors import energy, identity_like, unit

Scheduler = Callable[[Tensor, Tensor, Tensor], Tensor]

MOST_LAYERS = 12  # NR's orthogonal demodulation ports
JUDGED_SUBBANDS = 3


def single_user(mean: Tensor, covariance: Tensor, weights: Tensor) -> Tensor:
    """The user with the highest weighted rate, at its own rank."""
    gains = energy(mean)
    present = gains.sum(1) > 0
    rates = _rates(gains / present.sum(2).clamp_min(1)[:, None, :, None]).sum(3).mean(1)
    best = torch.nn.functional.one_hot((weights * rates).argmax(1), weights.shape[1])
    return present & best.bool()[..., None]


def multi_user(mean: Tensor, covariance: Tensor, weights: Tensor) -> Tensor:
    """From all layers, drop the least useful one again and again, and keep the best set.

    A set is judged by its weighted rate with equal powers and beams of least leakage.
    """
    drops, subbands, users, layers, _ = mean.shape
    judged = ((torch.arange(JUDGED_SUBBANDS) + 0.5) * subbands / JUDGED_SUBBANDS).long().unique()
    mean = mean[:, judged].flatten(2, 3)
    moments = second_moments(mean, covariance[:, judged].flatten(2, 3))
    weights, sent = weights.repeat_interleave(layers, 1), energy(mean).sum(1) > 0
    best, best_rate = torch.zeros_like(sent), torch.zeros(drops)
    owners = torch.arange(users).repeat_interleave(layers)
    while sent.any():
        counts = sent.sum(1)
        total = torch.einsum("ds,dfsab->dfab", sent.to(moments), moments)
        total = total + counts.clamp_min(1).view(-1, 1, 1, 1) * identity_like(total)
        v = equal_powers(torch.linalg.solve(total, mean.mT).conj(), sent[:, None])
        rates = weights * _rates(expected_sinrs(moments, v, owners)).mean(1)
        better = (rates.sum(1) > best_rate) & (counts <= MOST_LAYERS)
        best, best_rate = sent.where(better[:, None], best), rates.sum(1).where(better, best_rate)
        # A user's later layers go before its first.
        by_user = sent.view(drops, users, layers)
        last = by_user & (by_user.cumsum(2) == by_user.sum(2, keepdim=True))
        sent = sent.scatter(
            1, rates.where(last.flatten(1), torch.inf).argmin(1, keepdim=True), False
        )
    return best.view(drops, users, layers)


def equal_powers(v: Tensor, sent: Tensor) -> Tensor:
    """Precoders `[..., antenna, stream]` that share the power 1 among the streams `sent`."""
    return unit(v, -2) * (sent / sent.sum(-1, keepdim=True).clamp_min(1)).sqrt()[..., None, :]


def expected_sinrs(moments: Tensor, v: Tensor, owners: Tensor) -> Tensor:
    """`[..., stream]`, from the streams' E[h h^H] over the noise, and each one's user.

    A receiver tells its own layers apart, so only other users' streams interfere.
    """
    products = (moments.flatten(-3, -2) @ v.conj()).unflatten(-2, moments.shape[-3:-1])
    received = (v[..., None, :, :] * products).sum(-2).real.clamp_min(0)
    others = owners[..., :, None] != owners[..., None, :]
    return received.diagonal(dim1=-2, dim2=-1) / ((received * others).sum(-1) + 1)


def _rates(sinrs: Tensor) -> Tensor:
    return (1 + sinrs).log2().clamp_max(EFFICIENCIES[-1])


SCHEDULERS: dict[str, Scheduler] = {"multi-user": multi_user, "single-user": single_user}
