"""Multi-user precoders.

Channels are `h[..., user, antenna]` and precoders `v[..., antenna, user]`. Users receive `h @ v`,
the total power is 1, and the SNR is `1 / noise_variance`. A covariance is `E[e e^H]` with
`e = h - mean`, as `[..., user, antenna, antenna]`.
"""

from csifeed.precoding.layers import layered
from csifeed.precoding.linear import mrt, robust_rzf, rzf, zf
from csifeed.precoding.registry import register
from csifeed.precoding.statistical import statistical_wmmse
from csifeed.precoding.stochastic import stochastic_wmmse
from csifeed.precoding.weighted_mmse import wmmse

__all__ = [
    "layered",
    "mrt",
    "register",
    "robust_rzf",
    "rzf",
    "statistical_wmmse",
    "stochastic_wmmse",
    "wmmse",
    "zf",
]
