"""The network inside a codeword scheme, and the least-squares steps of a warm start."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from csifeed.tensors import TINY, identity_like, trace
from csifeed.training.budget import Budget

Pair = tuple[Tensor, Tensor]

# The largest covariance that a linear fit decomposes; its time grows with the cube of this.
MOST_DIMENSIONS = 8192


class Codec(nn.Module, ABC):
    """Maps `[sample, 2, antenna, tap]` to codewords `[sample, segment, value]`, one for each rate.

    Rates run from the longest codeword to the shortest.
    """

    @abstractmethod
    def code_shapes(self, antennas: int) -> list[tuple[int, int]]: ...

    @abstractmethod
    def encode(self, x: Tensor, rates: int) -> list[Tensor]:
        """The codewords of the first `rates` rates."""

    @abstractmethod
    def decode(self, code: Tensor, rate: int, antennas: int) -> Tensor: ...

    @abstractmethod
    def halves(self, rate: int) -> tuple[nn.Module, nn.Module]:
        """The modules that the terminal and the base station need."""

    def adapt(self, x: Tensor) -> None:
        """Take any constants from the training images, before the fit."""


class WarmCodec(Codec):
    """A codec that starts out linear, so that its best linear form can be solved for."""

    @abstractmethod
    def start_encoder(self, covariance: Tensor, noise: float, budget: Budget) -> None:
        """From the `targets`' covariance. The quantiser adds `noise` times a value's variance."""

    @abstractmethod
    def expansion(self, rate: int) -> nn.Linear:
        """The decoder's first layer."""

    @abstractmethod
    def targets(self, x: Tensor) -> Tensor:
        """What that layer should give, as `[sample, segment, entry]`."""

    @abstractmethod
    def delicate_parameters(self, rate: int) -> list[nn.Parameter]:
        """The decoder's weights whose steps must be small beside the error that is left."""


def inverse_norms(x: Tensor) -> Tensor:
    """Weights under which squared error is NMSE."""
    return (x.square().flatten(1).sum(1) + TINY).rsqrt()


def moment(batches: Iterable[Tensor]) -> Tensor:
    """The second moment of the rows, scaled to trace 1."""
    total = sum(rows.T @ rows for rows in (batch.flatten(0, -2).double() for batch in batches))
    assert isinstance(total, Tensor)
    return total / total.trace().clamp_min(TINY)


def principal_rows(covariance: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh(covariance).eigenvectors.flip(1)[:, :count].T.float()


@torch.no_grad()
def set_linear(layer: nn.Linear, weight: Tensor) -> None:
    layer.weight.copy_(weight)
    layer.bias.zero_()


def set_identity(*layers: nn.Linear | nn.Conv2d) -> None:
    for layer in layers:
        (nn.init.eye_ if isinstance(layer, nn.Linear) else nn.init.dirac_)(layer.weight)
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


def fit_expansion(layer: nn.Linear, batches: Iterable[Pair]) -> float:
    """Least squares from codewords to targets. Returns the share of the power that is left."""
    joint, size = moment(torch.cat(pair, -1) for pair in batches), layer.in_features
    codes, cross = joint[:size, :size], joint[:size, size:]
    ridge = 1e-7 * codes.diagonal().diag() + TINY * identity_like(codes)
    weight = torch.linalg.solve(codes + ridge, cross)
    set_linear(layer, weight.T)
    return max(1e-9, 1 - ((weight * cross).sum() / trace(joint[size:, size:])).item())
