"""Greedy user selection with zero forcing and water-filling (Dimic and Sidiropoulos, 2005)."""

import torch
from torch import Tensor

from csifeed.tensors import TINY, power

# A user with less than this share of its power outside the served users' span depends on them.
LEAST_INDEPENDENT_SHARE = 1e-9


def selected_powers(gram: Tensor, noise: Tensor) -> Tensor:
    """Powers `[batch, user]` with sum 1, from the Gram matrices H H^H; unserved users get 0.

    Users join one by one for as long as the zero-forcing sum-rate rises.
    """
    batch, users, _ = gram.shape
    problems = torch.arange(batch, device=gram.device)
    energies = gram.diagonal(dim1=1, dim2=2).real
    served = torch.zeros_like(energies, dtype=torch.bool)
    best_rate, best_powers = torch.zeros_like(noise), torch.zeros_like(energies)
    # Gauss-Jordan elimination on the served users leaves on the diagonal minus their inverse
    # zero-forcing gains, and for the others the power that lies outside their span.
    swept = gram
    for _ in range(users):
        diagonal = swept.diagonal(dim1=1, dim2=2).real
        free = ~served & (diagonal > LEAST_INDEPENDENT_SHARE * energies)
        outside = diagonal.where(free, 1)
        # [batch, candidate, user]: the inverse gains, should this candidate join.
        inverse = power(swept) / outside[..., None] - diagonal[:, None]
        inverse = inverse.where(served[:, None], torch.inf).diagonal_scatter(1 / outside, 0, 1, 2)
        floors = (noise[:, None, None] * inverse).clamp_min(TINY)
        powers = water_fill(floors)
        rate, joining = ((powers / floors).log1p().sum(2) * free).max(1)
        rising = rate > best_rate
        if not rising.any():
            break
        best_rate = rate.where(rising, torch.inf)  # a problem that has stopped stays so
        best_powers = powers[problems, joining].where(rising[:, None], best_powers)
        served[problems, joining] = True
        pivot = outside[problems, joining, None]
        column = swept[problems, :, joining]
        swept = swept - column[:, :, None] * (column.conj() / pivot)[:, None]
        swept[problems, :, joining], swept[problems, joining] = (
            column / pivot,
            column.conj() / pivot,
        )
        swept[problems, joining, joining] = -1 / pivot[:, 0].to(swept.dtype)
    return best_powers


def water_fill(floors: Tensor) -> Tensor:
    """max(0, level - floors) along the last axis, with the level at which they sum to 1."""
    counts = torch.arange(1, floors.shape[-1] + 1, device=floors.device)
    level = ((1 + floors.sort().values.cumsum(-1)) / counts).amin(-1, keepdim=True)
    return (level - floors).clamp_min(0)
