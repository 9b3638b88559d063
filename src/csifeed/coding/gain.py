"""Gain-shape coding: a channel's level goes in a field of its own, and the rest sees power 1."""

import math

import torch
from torch import Tensor, nn

from csifeed.coding.quantizers import log_levels, nearest_log
from csifeed.tensors import TINY

# The level need not be exact, only close enough for the shape's quantisers to fit.
STEP_DB = 5.0


def amplitudes(x: Tensor) -> Tensor:
    """The root mean square of each sample of a real tensor."""
    return (x.flatten(1).square().mean(1) + TINY).sqrt()


def gain_bits(x: Tensor, least_deviation_db: float = 1.0) -> int:
    """The bits that cover these samples' levels; none if their deviation is below the least."""
    levels_db = 20 * amplitudes(x).log10()
    if levels_db.std(correction=0) < least_deviation_db:
        return 0
    span = levels_db.quantile(0.99) - levels_db.quantile(0.01)
    return max(1, math.ceil(math.log2(max(1.0, span.item() / STEP_DB))))


class GainQuantizer(nn.Module):
    """With no bits it stores nothing and changes nothing."""

    levels: Tensor

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits = bits
        self.register_buffer("levels", torch.ones(2**bits), persistent=bits > 0)

    def fit(self, x: Tensor) -> None:
        if self.bits:
            self.levels = log_levels(amplitudes(x), len(self.levels)).to(self.levels)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's level as an index `[sample, 1]`, and the sample over that level."""
        if not self.bits:
            return torch.zeros_like(x.flatten(1)[:, :1], dtype=torch.long), x
        levels = self.levels.to(x.device)
        index = nearest_log(amplitudes(x), levels)
        return index[:, None], x / levels[index].view(-1, *[1] * (x.ndim - 1))

    def join(self, index: Tensor, shape: Tensor) -> Tensor:
        """The inverse of `split`."""
        return shape * self.levels[index].view(-1, *[1] * (shape.ndim - 1)) if self.bits else shape
