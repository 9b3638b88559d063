"""The base station's antenna array, and the Fourier vectors that belong to it."""

import math
import re
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any, Self

import torch
from pydantic_core import core_schema
from torch import Tensor

from csifeed.errors import CsifeedError

MOST_ANTENNAS = 2**14


@dataclass(frozen=True)
class Array:
    """A uniform planar array. Antennas run rows fastest, then columns, then polarisation.

    Antennas with no regular geometry are held as one row with `regular=False`. Wherever an array
    is asked for, its text does as well.

    Example:
        >>> cf.Array(rows=2, columns=8, polarizations=2) == cf.Array.parse("2x8x2")
        True
    """

    rows: int
    columns: int
    polarizations: int = 1
    regular: bool = True

    def __post_init__(self) -> None:
        sizes = self.rows, self.columns, self.polarizations
        if not all(isinstance(n, Integral) and n > 0 for n in sizes) or self.polarizations > 2:
            raise CsifeedError(f"an array has rows, columns and 1 or 2 polarisations, not {sizes}")

    @classmethod
    def parse(cls, text: "str | int | Array") -> "Self | Array":
        """Read `4x16`, `2x8x2` (dual polarisation), or a bare count for no geometry."""
        if isinstance(text, Array):
            return text
        match = re.fullmatch(
            r"([1-9]\d{0,30})(?:x([1-9]\d{0,30})(?:x([12]))?)?", str(text).strip().lower()
        )
        if match is None:
            raise CsifeedError(
                f"array {text!r} is not ROWSxCOLUMNS, ROWSxCOLUMNSx2 or a number of antennas"
            )
        first, columns, polarizations = match.groups()
        if math.prod(int(size) for size in match.groups() if size) > MOST_ANTENNAS:
            raise CsifeedError(f"array {text} has more than {MOST_ANTENNAS:,} antennas")
        if columns is None:
            return cls(1, int(first), regular=False)
        return cls(int(first), int(columns), int(polarizations or 1))

    def __str__(self) -> str:
        if not self.regular:
            return str(self.antennas)
        return f"{self.rows}x{self.columns}" + ("x2" if self.polarizations == 2 else "")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.parse, serialization=core_schema.to_string_ser_schema(when_used="always")
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """What the antenna axis unflattens to: (polarisation, column, row)."""
        return self.polarizations, self.columns, self.rows

    @property
    def antennas(self) -> int:
        return math.prod(self.shape)

    def beams(self, counts: tuple[int, int, int] | None = None) -> Tensor:
        """DFT vectors `[beam, antenna]` of unit norm; `counts` beams along each axis of `shape`."""
        axes = zip(counts or self.shape, self.shape, strict=True)
        factors = [fourier(torch.arange(count) / count, size) for count, size in axes]
        return reduce(torch.kron, factors) / math.sqrt(self.antennas)


def fourier(cycles: Tensor, size: int) -> Tensor:
    """exp(2 pi j cycles n) for n < size, on a new last axis."""
    turns = cycles.double()[..., None] * torch.arange(size, device=cycles.device)
    return torch.exp(2j * math.pi * turns).to(torch.complex64)
