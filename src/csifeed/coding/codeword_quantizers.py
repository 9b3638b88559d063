"""Quantisers for a network's codeword, which gradients pass through in training."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from csifeed.arguments import checked
from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.errors import CsifeedError

MOST_BITS = 12
COMMITMENT = 0.25  # beta of van den Oord et al.
MOMENTUM = 0.02
# A vector that is chosen this rarely, against an even share, is moved to where the data is.
DEAD_SHARE = 0.02


class Quantizer(nn.Module, ABC):
    """Maps every `dimension` values of a codeword `[..., value]` to one symbol of `bits` bits.

    Subclass it for `cf.autoencoder`, with `indices` and `values`.

    Example:
        >>> class Sign(cf.Quantizer):
        ...     def indices(self, code):
        ...         return (code > 0).long()
        ...
        ...     def values(self, indices):
        ...         return 2.0 * indices - 1
        >>> Sign(bits=1)(torch.tensor([0.3, -2.0]))
        tensor([ 1., -1.])
    """

    def __init__(self, bits: int, dimension: int = 1) -> None:
        super().__init__()
        self.bits, self.dimension = bits, dimension

    @abstractmethod
    def indices(self, code: Tensor) -> Tensor:
        """Integers `[..., symbol]` below `2**bits`."""

    @abstractmethod
    def values(self, indices: Tensor) -> Tensor:
        """What the decoder gets, `[..., value]`."""

    def calibrate(self, code: Tensor) -> None:
        """Take any constants from the codewords of the untrained encoder."""

    def penalty(self, code: Tensor, quantized: Tensor) -> Tensor | float:
        """What training adds to its loss."""
        return 0.0

    def forward(self, code: Tensor) -> Tensor:
        """The quantised codeword. Gradients pass straight through."""
        quantized = self.values(self.indices(code.detach()))
        return quantized + (code - code.detach()) if code.requires_grad else quantized


class Floats(Quantizer):
    """Every value goes out as it is, in single precision."""

    def __init__(self) -> None:
        super().__init__(FLOAT_BITS)

    def indices(self, code: Tensor) -> Tensor:
        return code

    def values(self, indices: Tensor) -> Tensor:
        return indices

    def forward(self, code: Tensor) -> Tensor:
        return code


class UniformQuantizer(Quantizer):
    """Release 20's: a sigmoid, and then equal steps. Two bits give 1/8, 3/8, 5/8 and 7/8.

    The decoder gets those levels centred, and scaled to a variance of about 1.

    Example:
        >>> cf.UniformQuantizer(2).indices(torch.tensor([-9.0, -0.1, 0.1, 9.0]))
        tensor([0, 1, 2, 3])
    """

    @checked
    def __init__(self, bits: int) -> None:
        super().__init__(_checked_bits(bits))

    def latent(self, code: Tensor) -> Tensor:
        """The unquantised values, from 0 to 1."""
        return torch.sigmoid(2 * code)

    def indices(self, code: Tensor) -> Tensor:
        return self.cells(self.latent(code))

    def cells(self, latent: Tensor) -> Tensor:
        return (latent * 2**self.bits).floor().clamp(0, 2**self.bits - 1).long()

    def values(self, indices: Tensor) -> Tensor:
        return self.centred((indices + 0.5) / 2**self.bits)

    def centred(self, latent: Tensor) -> Tensor:
        return (latent - 0.5) * math.sqrt(12)

    def forward(self, code: Tensor) -> Tensor:
        smooth = self.centred(self.latent(code))
        return self.values(self.indices(code.detach())) + (smooth - smooth.detach())


class VectorQuantizer(Quantizer):
    """The nearest of `2**bits` learned vectors. They follow the codewords as running means.

    Example:
        >>> cf.VectorQuantizer(bits=6, dimension=4).indices(torch.zeros(5, 12)).shape
        torch.Size([5, 3])
    """

    vectors: Tensor  # [index, dimension]
    shares: Tensor  # how often each is chosen, against an even share

    @checked
    def __init__(self, bits: int, dimension: int) -> None:
        if dimension < 1:
            raise CsifeedError(f"a quantiser's dimension is at least 1, not {dimension}")
        super().__init__(_checked_bits(bits), dimension)
        self.register_buffer("vectors", torch.zeros(2**bits, dimension))
        self.register_buffer("shares", torch.ones(2**bits))

    def indices(self, code: Tensor) -> Tensor:
        products = code.unflatten(-1, (-1, self.dimension)) @ self.vectors.T
        return (products - self.vectors.square().sum(1) / 2).argmax(-1)

    def values(self, indices: Tensor) -> Tensor:
        return self.vectors[indices].flatten(-2)

    def calibrate(self, code: Tensor) -> None:
        self.vectors = self._drawn(code.detach().reshape(-1, self.dimension))

    def penalty(self, code: Tensor, quantized: Tensor) -> Tensor:
        return COMMITMENT * (code - quantized.detach()).square().mean()

    def forward(self, code: Tensor) -> Tensor:
        if self.training:
            self._follow(code.detach().reshape(-1, self.dimension))
        return super().forward(code)

    def _drawn(self, points: Tensor) -> Tensor:
        return points[torch.randint(len(points), (len(self.vectors),))]

    def _follow(self, points: Tensor) -> None:
        chosen, even = self.indices(points)[:, 0], len(points) / len(self.vectors)
        pull = torch.zeros_like(self.vectors).index_add_(0, chosen, points - self.vectors[chosen])
        self.shares.lerp_(chosen.bincount(minlength=len(self.vectors)) / even, MOMENTUM)
        moved = self.vectors + MOMENTUM * pull / (even * self.shares[:, None])
        dead = self.shares < DEAD_SHARE
        self.vectors = torch.where(dead[:, None], self._drawn(points), moved)
        self.shares.masked_fill_(dead, 1.0)


def _checked_bits(bits: int) -> int:
    if not 1 <= bits <= MOST_BITS:
        raise CsifeedError(f"a quantiser has 1 to {MOST_BITS} bits a symbol, not {bits}")
    return bits
