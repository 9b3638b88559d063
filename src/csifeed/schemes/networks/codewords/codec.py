"""The network inside a codeword scheme, and the least-squares steps of a warm start."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from csifeed.algebra.principal import Batches
from csifeed.tensors import TINY, identity_like
from csifeed.training.run import TrainingRun

Pair = tuple[Tensor, Tensor]


class Codec(nn.Module, ABC):
    """Maps `[sample, 2, antenna, tap]` to codewords `[sample, segment, value]`, one for each rate.

    Rates run from the longest codeword to the shortest.
    """

    @abstractmethod
    def code_shapes(self, antennas: int) -> list[tuple[int, int]]: ...

    @abstractmethod
    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        """The codewords of the first `rates` rates."""

    @abstractmethod
    def decode(self, code: Tensor, length_index: int, antennas: int) -> Tensor: ...

    def decode_each(self, codes: list[Tensor], antennas: int) -> list[Tensor]:
        """`decode` for the codewords of every rate."""
        return [self.decode(code, index, antennas) for index, code in enumerate(codes)]

    @abstractmethod
    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        """The modules that the terminal and the base station need."""

    def adapt(self, x: Tensor) -> None:
        """Take any constants from the training images, before the fit."""


class WarmCodec(Codec):
    """A codec that starts out linear, so that its best linear form can be solved for."""

    @abstractmethod
    def start_encoder(self, targets: Batches, noise: float, run: TrainingRun) -> None:
        """From the training `targets`. The quantiser adds `noise` times a value's variance."""

    @abstractmethod
    def expansion(self, length_index: int) -> nn.Linear:
        """The decoder's first layer."""

    @abstractmethod
    def targets(self, x: Tensor) -> Tensor:
        """What that layer should give, as `[sample, segment, entry]`."""

    @abstractmethod
    def delicate_parameters(self, length_index: int) -> list[nn.Parameter]:
        """The decoder's weights whose steps must be small beside the error that is left."""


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
    size = layer.in_features
    joint = layer.weight.new_zeros(size, size + layer.out_features, dtype=torch.float64)
    total = joint.new_zeros(())
    for pair in batches:
        rows = torch.cat(pair, -1).flatten(0, -2).double()
        joint.addmm_(rows[:, :size].T, rows)
        total += rows[:, size:].square().sum()
    codes, cross = joint[:, :size], joint[:, size:]
    ridge = 1e-7 * codes.diagonal().diag() + TINY * identity_like(codes)
    weight = torch.linalg.solve(codes + ridge, cross)
    set_linear(layer, weight.T)
    return max(1e-9, 1 - ((weight * cross).sum() / total).item())
