"""A belief over several slots."""

from collections.abc import Sequence

import torch
from torch import Tensor

from csifeed.belief import Belief, UpTo
from csifeed.schemes.base import Covariance


class LinkBelief(Belief):
    """The mean is `[link, slot, layer, antenna, subband]`."""

    def __init__(self, mean: Tensor, slots: Sequence[Covariance], up_to: UpTo) -> None:
        super().__init__(mean, lambda f: torch.stack([slot(f) for slot in slots], 1), up_to)
        self._slots = slots

    def at_slot(self, slot: int) -> Belief:
        """That of one slot, whose covariance is cheap without the others'."""
        return Belief(self.mean[:, slot], self._slots[slot], self.up_to)
