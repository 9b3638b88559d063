"""Block-Toeplitz covariances C = Q^H diag(c) Q (eq. 4) and their Gaussian loss (eq. 6)."""

import cmath
import math
from functools import reduce

import torch
from torch import Tensor, nn

from csifeed.array import Array, fourier
from csifeed.tensors import TINY, identity_like


class Toeplitz(nn.Module):
    """Q has the first columns of twice-oversampled unitary DFTs, so that Q^H Q = I.

    With dual polarisation each polarisation has its own c, and C is block-diagonal.
    """

    q: Tensor
    real_q: Tensor

    def __init__(self, array: Array) -> None:
        super().__init__()
        self.panel = array.rows * array.columns
        factors = [_oversampled_dft(array.columns), _oversampled_dft(array.rows)]
        q = reduce(torch.kron, [torch.eye(array.polarizations), *factors])
        self.register_buffer("q", q, persistent=False)
        self.register_buffer("real_q", self._to_real_basis(q.conj()).real.clone(), persistent=False)

    def covariance(self, c: Tensor) -> Tensor:
        """C for each row of `c`, without any floor."""
        real = (self.real_q.T * c[:, None]) @ self.real_q
        basis = self._to_real_basis(identity_like(self.q)).T
        return basis.mH @ real.to(basis.dtype) @ basis

    def loss(self, h: Tensor, mean: Tensor, c: Tensor, floor: float, any_phase: bool) -> Tensor:
        """log det(pi C) + (h - mean)^H C^-1 (h - mean) for each row, with C raised by `floor` I.

        With `any_phase`, h is first turned by the phase that suits it best.
        """
        h, mean = self._to_real_basis(h), self._to_real_basis(mean)
        with torch.no_grad():
            covariance = (self.real_q.T * c[:, None]) @ self.real_q
            covariance.diagonal(dim1=-2, dim2=-1).add_(floor)
            factor = torch.linalg.cholesky_ex(covariance).L
            whitener = torch.linalg.solve_triangular(factor, identity_like(factor), upper=False)
            if any_phase:
                overlap = (_apply(whitener, h).conj() * _apply(whitener, mean)).sum(1, keepdim=True)
                h = h * (overlap + TINY).sgn()
            solved = _apply(whitener.mT, _apply(whitener, h - mean))
            value = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(1)
            value += ((h - mean).conj() * solved).sum(1).real + h.shape[1] * math.log(math.pi)
        if not c.requires_grad:
            return value
        # The gradients are closed-form, which is four times cheaper than autograd through Cholesky.
        with torch.no_grad():
            slope = (whitener.flatten(0, 1) @ self.real_q.T).square_().unflatten(0, h.shape).sum(1)
            slope -= (solved.real @ self.real_q.T).square() + (solved.imag @ self.real_q.T).square()
        linear = (slope * c).sum(1) - 2 * (solved.conj() * mean).real.sum(1)
        return value + (linear - linear.detach())

    def _to_real_basis(self, x: Tensor) -> Tensor:
        """A unitary map under which every such C is real, because each is centro-Hermitian."""
        mirrored = x.unflatten(-1, (-1, self.panel)).flip(-1).flatten(-2)
        return (x - 1j * mirrored) * (cmath.exp(1j * math.pi / 4) / math.sqrt(2))


def _oversampled_dft(size: int) -> Tensor:
    """With the phase referred to the array's centre, which leaves C unchanged."""
    beams = 2 * size if size > 1 else 1
    cycles = -torch.arange(beams) / beams
    centre = fourier(cycles * (size - 1) / 2, 2)[:, 1:]
    return fourier(cycles, size) / centre / math.sqrt(beams)


def _apply(real_matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.view_as_complex(real_matrices @ torch.view_as_real(vectors))
