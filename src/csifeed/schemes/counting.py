"""Counting parameters and multiply-adds; docs/conventions.md states the rule."""

import math

from torch import nn


def real_values(*modules: nn.Module) -> int:
    """The stored numbers of the modules; a complex one counts twice."""
    tensors = (tensor for module in modules for tensor in module.state_dict().values())
    return sum(tensor.numel() * (1 + tensor.is_complex()) for tensor in tensors)


def fft_work(size: int) -> int:
    return round(2 * size * math.log2(size))
