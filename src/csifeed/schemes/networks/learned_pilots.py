"""Pilots that gradient descent may change."""

import torch
from torch import Tensor, nn

from csifeed.tensors import unit


class LearnedPilots(nn.Module):
    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.view_as_real(start.resolve_conj()).flatten().clone())
        self.shape = start.shape

    def forward(self) -> Tensor:
        """`[pilot, antenna]`, each row at unit power."""
        return unit(torch.view_as_complex(self.rows.view(*self.shape, 2)))
