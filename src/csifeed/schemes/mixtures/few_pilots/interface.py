"""What `pilot-mixture` asks of each of its coders."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from csifeed.belief import UpTo
from csifeed.schemes.base import Covariance


@dataclass(frozen=True)
class Sounding:
    """What both ends know of a batch of reports."""

    bits: int
    length_index: int  # of `bits` among the model's lengths
    pilots: Tensor  # [pilot, antenna]
    noise: float  # its variance on the pilots


class PilotCoder(nn.Module, ABC):
    structure: Any
    up_to: UpTo = "phase"
    terminal_tensors: tuple[str, ...] = ()  # those that the base station does without
    station_tensors: tuple[str, ...] = ()

    @abstractmethod
    def encode(self, y: Tensor, sounding: Sounding) -> Tensor:
        """Reports from observations `[sample, pilot, subcarrier]`."""

    @abstractmethod
    def decode(self, report: Tensor, sounding: Sounding) -> tuple[Tensor, Covariance]: ...

    @abstractmethod
    def fields(self, report: Tensor, length_index: int) -> dict[str, Tensor]: ...
