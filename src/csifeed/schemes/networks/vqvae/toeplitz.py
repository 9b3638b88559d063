"""Block-Toeplitz covariances C = Q^H diag(c) Q (eq. 4) and their Gaussian loss (eq. 6)."""

import cmath
import math
from functools import reduce

import torch
from torch import Tensor, nn

from csifeed.array import Array, fourier
from csifeed.tensors import TINY, energy, identity_like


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
        covariance = (self.real_q.T * c[:, None]) @ self.real_q
        factor = torch.linalg.cholesky_ex(covariance + floor * identity_like(covariance)).L
        parts = torch.view_as_real(torch.stack([h, mean], 2)).flatten(2)
        white = torch.linalg.solve_triangular(factor, parts, upper=False)
        h, mean = torch.complex(white[..., ::2], white[..., 1::2]).unbind(2)
        if any_phase:
            h = h * ((h.conj() * mean).sum(1, keepdim=True) + TINY).sgn().detach()
        log_determinant = 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(1)
        return log_determinant + energy(h - mean) + h.shape[1] * math.log(math.pi)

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
