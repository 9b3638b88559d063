"""Counting parameters and multiply-adds; docs/conventions.md states the rule."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def real_values(*modules: nn.Module) -> int:
    """The stored numbers of the modules; a complex one counts twice."""
    tensors = (tensor for module in modules for tensor in module.state_dict().values())
    return sum(tensor.numel() * (1 + tensor.is_complex()) for tensor in tensors)


def fft_work(size: int) -> int:
    return round(2 * size * math.log2(size))


def multiply_adds(work: Callable[[], object]) -> int:
    """Those in the real matrix products and convolutions that `work` runs."""
    aten = torch.ops.aten
    by_vector = {
        aten.mv: lambda matrix, *_, **__: 2 * math.prod(matrix),
        aten.dot: lambda vector, *_, **__: 2 * math.prod(vector),
        aten.addmv: lambda _, matrix, *__, **___: 2 * math.prod(matrix),
    }
    counter = FlopCounterMode(display=False, custom_mapping=by_vector)
    with torch.no_grad(), _unfused(), counter:
        work()
    return counter.get_total_flops() // 2


@contextmanager
def _unfused() -> Iterator[None]:
    """Run attention and recurrent layers as plain products: their fused kernels count as zero."""
    backends = torch.backends
    before = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled, backends.cudnn.enabled
    backends.mha.set_fastpath_enabled(False)
    backends.mkldnn.enabled = backends.cudnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        fast_path, backends.mkldnn.enabled, backends.cudnn.enabled = before
        backends.mha.set_fastpath_enabled(fast_path)
