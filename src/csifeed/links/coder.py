"""What a scheme does on links: the rows of one slot to a report, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from csifeed.belief import UpTo
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.links.settings import LinkSettings
from csifeed.schemes.base import Covariance
from csifeed.schemes.model import Cost
from csifeed.training.run import TrainingRun

# What both ends know from the reports so far. Each tensor has a row for each link.
Memory = dict[str, Tensor]


@dataclass(frozen=True)
class Decoded:
    mean: Tensor  # [link, row, antenna, subband]
    covariance: Covariance | None
    memory: Memory


class RowCoder(nn.Module, ABC):
    """Rows are `[link, row, antenna, subband]`, at mean power 1 per entry."""

    name: str
    label: str
    rates: tuple[int, ...]
    up_to: UpTo
    settings: Any
    structure: Any

    @classmethod
    @abstractmethod
    def fit(
        cls,
        family: Any,
        settings: Any,
        link: LinkSettings,
        training: Links,
        validation: Links,
        run: TrainingRun,
    ) -> Self:
        """`family` is the class that the scheme's name stands for, and `settings` are its own."""

    @classmethod
    @abstractmethod
    def empty(
        cls, layout: LinkLayout, link: LinkSettings, header: Mapping[str, Any], what: str
    ) -> Self:
        """The coder of a file's header, without its tensors."""

    @abstractmethod
    def encode(self, rows: Tensor, bits: int, memory: Memory) -> Tensor:
        """At most `bits` bits for each link."""

    @abstractmethod
    def decode(self, report: Tensor, memory: Memory) -> Decoded: ...

    def cold_memory(self, links: int) -> Memory:
        """Before the first report."""
        return {}

    def used_bits(self, bits: int) -> int:
        return bits

    def cost(self, bits: int) -> Cost | None:
        return None
