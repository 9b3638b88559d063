"""How terminals move, and when their channels are taken."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from csifeed.errors import Record

Speed = Annotated[float, Field(ge=0, le=1000)]


class Motion(Record):
    """A terminal keeps its rays, and each turns with its own Doppler shift (TR 38.901, 7.5-22)."""

    slots: int = Field(1, ge=1, le=10**6)
    period_ms: PositiveFloat = 5.0
    speed_kmh: Speed | tuple[Speed, Speed] = 3.0  # for all, or for indoor and outdoor terminals

    @property
    def times(self) -> Tensor:
        """Of the slots, in seconds."""
        return torch.arange(self.slots, dtype=torch.float64) * self.period_ms / 1000

    def velocities(self, indoors: Tensor, generator: torch.Generator) -> Tensor:
        """`[terminal, 3]` in m/s, each in a horizontal direction of its own."""
        speeds = torch.tensor(self.speed_kmh, dtype=torch.float64).expand(2) / 3.6
        heading = 2 * math.pi * torch.rand(len(indoors), generator=generator, dtype=torch.float64)
        directions = torch.stack([heading.cos(), heading.sin(), 0 * heading], 1)
        return directions * speeds[(~indoors).long(), None]
