"""Network pieces that several families use."""

from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from csifeed.training.precision import has_bfloat16

Module = TypeVar("Module", bound=nn.Module)


def module_list(modules: Iterable[Module]) -> Sequence[Module]:
    """An `nn.ModuleList` whose items keep their type."""
    return cast(Sequence[Module], nn.ModuleList(modules))


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Quick(nn.Sequential):
    """Layers that train in bfloat16 where the hardware has that. Inference is never rounded so."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and has_bfloat16(input.device.type)):
            return super().forward(input)
        with torch.autocast(input.device.type, torch.bfloat16):
            return super().forward(input).float()


class Correction(Quick):
    """A residual branch. The sum stays in single precision."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class _Gate(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(width, hidden), nn.Linear(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.value(x) * nn.functional.silu(self.gate(x))


def gated(width: int, hidden: int) -> Correction:
    """A gated linear unit, whose products suit phases and gains."""
    return Correction(nn.LayerNorm(width), _Gate(width, hidden), nn.Linear(hidden, width))


def feed_forward(width: int, hidden: int) -> Correction:
    return Correction(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    )


def residual_mlp(inputs: int, width: int, outputs: int, blocks: int) -> nn.Sequential:
    body = (feed_forward(width, 2 * width) for _ in range(blocks))
    return nn.Sequential(nn.Linear(inputs, width), *body, nn.Linear(width, outputs))
