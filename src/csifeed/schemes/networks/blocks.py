"""Network pieces that several families use."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def module_list(modules: Iterable[Module]) -> Sequence[Module]:
    """An `nn.ModuleList` whose items keep their type."""
    return cast(Sequence[Module], nn.ModuleList(modules))


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class Correction(nn.Sequential):
    """A residual branch. It trains in bfloat16 where the hardware has that, at twice the speed.

    The sum stays in single precision, and so does all of inference.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and _has_bfloat16(input.device.type)):
            return input + super().forward(input)
        with torch.autocast(input.device.type, torch.bfloat16):
            return input + super().forward(input)


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def feed_forward(width: int, hidden: int) -> Correction:
    return Correction(
        nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    )


def residual_mlp(inputs: int, width: int, outputs: int, blocks: int) -> nn.Sequential:
    body = (feed_forward(width, 2 * width) for _ in range(blocks))
    return nn.Sequential(nn.Linear(inputs, width), *body, nn.Linear(width, outputs))
