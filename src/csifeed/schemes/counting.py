"""Counting parameters and multiply-adds; docs/conventions.md states the rule."""

import math
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def real_values(*modules: nn.Module) -> int:
    """The stored numbers of the modules; a complex one counts twice."""
    tensors = (tensor for module in modules for tensor in module.state_dict().values())
    return sum(tensor.numel() * (1 + tensor.is_complex()) for tensor in tensors)


def fft_work(size: int) -> int:
    return round(2 * size * math.log2(size))


def multiply_adds(work: Callable[[], object]) -> int:
    """Those in the real matrix products and convolutions that `work` runs."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() // 2
