"""What the base station knows after reading a report."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from csifeed.errors import CsifeedError

UpTo = Literal["nothing", "phase", "subband-scale"]


class Belief:
    """A mean `[sample, antenna, subcarrier]` and the covariance of `h - mean` about it.

    For links, `[link, slot, layer]` takes the place of `[sample]`.

    `up_to` says what the report leaves out: "nothing", each channel's common "phase", or a
    complex factor on every subband ("subband-scale"). `covariance` maps a subcarrier to its
    matrices, and is None for a point estimate.

    Example:
        >>> belief = scheme.decode(scheme.encode(scheme.observe(test)))
        >>> belief.mean.shape, belief.covariance(subcarrier=3).shape
        (torch.Size([100, 8, 12]), torch.Size([100, 8, 8]))
    """

    def __init__(
        self,
        mean: Tensor,
        covariance: Callable[[int], Tensor] | None = None,
        up_to: UpTo = "nothing",
    ) -> None:
        self.mean = mean
        self.up_to = up_to
        self._covariance = covariance

    @property
    def has_covariance(self) -> bool:
        return self._covariance is not None

    def covariance(self, subcarrier: int = 0) -> Tensor:
        """E[e e^H] as `[sample, antenna, antenna]`; zero for a point estimate."""
        *samples, antennas, subcarriers = self.mean.shape
        if subcarrier not in range(-subcarriers, subcarriers):
            raise CsifeedError(f"subcarrier {subcarrier!r} is outside the grid of {subcarriers}")
        if self._covariance is None:
            return self.mean.new_zeros(*samples, antennas, antennas)
        return self._covariance(int(subcarrier) % subcarriers)

    def __repr__(self) -> str:
        return f"Belief(mean={tuple(self.mean.shape)}, up_to={self.up_to!r})"


def joined_covariance(parts: Sequence[Callable[[int], Tensor]]) -> Callable[[int], Tensor]:
    """The covariance of consecutive batches as that of one."""
    return lambda subcarrier: torch.cat([part(subcarrier) for part in parts])
