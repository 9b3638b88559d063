"""Counting parameters and multiply-adds; docs/conventions.md states the rule."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def real_values(*modules: nn.Module, without: Sequence[str] = ()) -> int:
    """The stored numbers of the modules, less some parts by name. A complex one counts twice."""
    prefixes = tuple(f"{name}." for name in without)
    return sum(
        tensor.numel() * (1 + tensor.is_complex())
        for module in modules
        for name, tensor in module.state_dict().items()
        if not f"{name}.".startswith(prefixes)
    )


def fft_work(size: int) -> int:
    return round(2 * size * math.log2(size))


def multiply_adds(work: Callable[[], object]) -> int:
    """Those in the matrix products, convolutions, distances and FFTs that `work` runs."""
    aten = torch.ops.aten
    formulas = dict.fromkeys((aten.mm, aten.bmm, aten.mv, aten.dot, aten.vdot), _product)
    formulas |= dict.fromkeys((aten.addmm, aten.baddbmm, aten.addmv), _added_product)
    formulas |= dict.fromkeys((aten._fft_c2c, aten._fft_r2c, aten._fft_c2r), _fft)
    formulas |= dict.fromkeys((aten._cdist_forward, aten._euclidean_dist), _product)
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with torch.no_grad(), _unfused(), counter:
        work()
    return counter.get_total_flops() // 2


def _on_tensors(formula: Callable[..., int]) -> Callable[..., int]:
    """The counter's mark for a formula that needs more than shapes. It counts two operations."""
    formula._get_raw = True  # type: ignore[attr-defined]
    return formula


@_on_tensors
def _product(first: Tensor, *_: Any, out_val: Tensor, **__: Any) -> int:
    return 2 * out_val.numel() * first.shape[-1] * (4 if out_val.is_complex() else 1)


@_on_tensors
def _added_product(_: Tensor, *factors: Any, **options: Any) -> int:
    return _product(*factors, **options)


@_on_tensors
def _fft(x: Tensor, axes: list[int], *_: Any, **__: Any) -> int:
    size = math.prod(x.shape[axis] for axis in axes)
    return 2 * x.numel() // size * fft_work(size)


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
