"""Hermitian matrices as real vectors, so that many quadratic forms are one real matrix product.

M maps to Re M + Im M, a symmetric plus an antisymmetric part. The map keeps inner products:
`outer_features(x) @ features(M).T` is x^H M x.
"""

import torch
from torch import Tensor


def features(matrices: Tensor) -> Tensor:
    return (matrices.real + matrices.imag).flatten(-2)


def outer_features(x: Tensor) -> Tensor:
    """The features of x x^H."""
    left = torch.stack([x.real + x.imag, x.imag - x.real], -1)
    return (left @ torch.stack([x.real, x.imag], -2)).flatten(-2)


def from_features(values: Tensor) -> Tensor:
    size = round(values.shape[-1] ** 0.5)
    square = values.unflatten(-1, (size, size))
    return torch.complex(square + square.mT, square - square.mT) / 2
