"""The sum-rate on validation data, by which few-pilot schemes choose their settings."""

import torch
from torch import Tensor

from csifeed.estimation.pilots import noise_variance
from csifeed.metrics import sum_rate
from csifeed.precoding import statistical_wmmse, wmmse
from csifeed.schemes.base import Scheme
from csifeed.tensors import seeded

SNR_DB = 15.0
# Enough of the robust precoder's steps to tell settings apart.
ITERATIONS = 10


def tuning_groups(validation: Tensor, users: int, groups: int = 250) -> Tensor:
    """Channels `[group, user, antenna]` drawn from `[sample, antenna, 1]`, always the same."""
    users = min(users, *validation.shape[:2])
    generator = seeded(0)
    rounds = -(-groups // (len(validation) // users))
    usable = len(validation) // users * users
    rows = [torch.randperm(len(validation), generator=generator)[:usable] for _ in range(rounds)]
    return validation[torch.cat(rows).view(-1, users)[:groups], :, 0]


def validated_sum_rate(scheme: Scheme, h: Tensor, bits: int) -> float:
    """The mean sum-rate of the groups `h` at 15 dB."""
    observation = scheme.observe(h.flatten(0, 1), SNR_DB)
    belief = scheme.decode(scheme.encode(observation, bits, SNR_DB), SNR_DB)
    return group_sum_rate(h, belief.mean, belief.covariance() if belief.has_covariance else None)


def group_sum_rate(h: Tensor, mean: Tensor, covariance: Tensor | None) -> float:
    """The same from the users' beliefs, with the precoder that suits them."""
    mean, noise = mean.view(h.shape), noise_variance(SNR_DB)
    if covariance is None:
        v = wmmse(mean, noise)
    else:
        v = statistical_wmmse(mean, covariance.unflatten(0, h.shape[:2]), noise, ITERATIONS)
    return sum_rate(h.to(v.device), v, noise).mean().item()
