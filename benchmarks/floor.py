"""The arithmetic floor: the least time in which this machine could do a job's sums, or copy it.

Matrix products, convolutions, FFTs and factorisations are counted as they run, and charged at the
rate of a large single-precision matrix product. Input and output are charged at the rate of a copy.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import csifeed as cf
from benchmarks.timing import timed

aten = torch.ops.aten
# Multiply-adds of an n x n factorisation over n^3, from Golub and Van Loan's operation counts.
FACTORISATIONS = {
    aten.linalg_cholesky_ex: 1 / 6,
    aten.cholesky_inverse: 1 / 3,
    aten._linalg_solve_ex: 1 / 3,
    aten.linalg_qr: 2 / 3,
    aten.linalg_inv_ex: 1,
    aten._linalg_eigh: 4,
    aten._linalg_svd: 6,
}
PRODUCTS = {op: op for op in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)}
PRODUCTS |= {aten.addmm_: aten.addmm, aten.baddbmm_: aten.baddbmm}


def floor_seconds(work: partial) -> float:
    with FlopCounterMode(display=False, custom_mapping=_formulas()) as counter:
        result = work()
    multiply_adds_a_second, bytes_a_second = machine_rates()
    moved = sum(map(_size, [*work.args, result]))
    return max(counter.get_total_flops() / 2 / multiply_adds_a_second, moved / bytes_a_second)


@cache
def machine_rates() -> tuple[float, float]:
    square, long = torch.rand(1024, 1024), torch.ones(2, 2**24)
    product, _ = timed(lambda: square @ square, seconds=0.1)
    copy, _ = timed(lambda: long[0].copy_(long[1]), seconds=0.05)
    return 1024**3 / product, long.nbytes / copy


def _size(value: Any) -> int:
    if isinstance(value, cf.Channels):
        return 8 * len(value) * value.layout.entries
    value = value.mean if isinstance(value, cf.Belief) else value
    return value.nbytes if isinstance(value, Tensor) else 0


def _formulas() -> dict[Any, Callable[..., float]]:
    """torch counts a complex product as a real one, and FFTs and factorisations as nothing."""

    def product(op: Any, first: Tensor, *others: Any, **options: Any) -> float:
        return flop_registry[op](first, *others, **options) * 4 ** first.is_complex()

    def factorisation(share: float, matrices: Tensor, *_: Any, **__: Any) -> float:
        return 2 * share * matrices.numel() * min(matrices.shape[-2:]) * 4 ** matrices.is_complex()

    def substitution(factor: Tensor, *_: Any, out_val: Tensor, **__: Any) -> float:
        return out_val.numel() * factor.shape[-1] * 4 ** factor.is_complex()

    def fft(x: Tensor, axes: list[int], *_: Any, **__: Any) -> float:
        return 4 * x.numel() * math.log2(math.prod(x.shape[axis] for axis in axes))

    formulas: dict[Any, Any] = {op: partial(product, like) for op, like in PRODUCTS.items()}
    formulas |= {op: partial(factorisation, share) for op, share in FACTORISATIONS.items()}
    formulas |= {aten.linalg_solve_triangular: substitution, aten._fft_c2c: fft}
    for formula in formulas.values():
        formula._get_raw = True  # tensors, and not only their shapes
    return formulas
