"""What a radio does to every channel, and undoing it."""

import torch
from torch import Tensor, nn

from csifeed.tensors import TINY, power


class Radio(nn.Module):
    """h[antenna, subcarrier] = response[antenna, subcarrier] x[antenna, places[subcarrier]].

    x lies on evenly spaced tones in ascending frequency. The response is zero on null subcarriers.
    A filter that all antennas share stays in x: dividing by it would weigh its edges too much.
    """

    response: Tensor
    places: Tensor

    def __init__(self, antennas: int, subcarriers: int, tones: int) -> None:
        super().__init__()
        self.tones = tones
        self.register_buffer("response", torch.ones(antennas, subcarriers, dtype=torch.complex64))
        self.register_buffer("places", torch.arange(subcarriers))

    @property
    def active(self) -> Tensor:
        return self.response.any(0)

    def removed(self, h: Tensor) -> Tensor:
        """x `[sample, antenna, tone]`."""
        x = h * (self.response.conj() / power(self.response).clamp_min(TINY))
        if self.places.equal(torch.arange(self.tones, device=h.device)):
            return x
        return x.new_zeros(*x.shape[:2], self.tones).index_add_(2, self.places, x)

    def applied(self, x: Tensor) -> Tensor:
        return x[..., self.places] * self.response
