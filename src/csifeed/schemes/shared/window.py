"""The delay window: from pilot subcarriers to a few taps, and back to the data's whole grid."""

import math
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator
from torch import Tensor, nn

from csifeed.algebra.real_pairs import align_subbands, real_matrix, times
from csifeed.array import fourier
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings, Structure
from csifeed.tensors import power, unit

PAPER_TAPS = 32
TAP_MULTIPLE = 16  # SCEnet halves the taps four times
MOST_TAPS = 256
TOLERATED_LOSS = 0.01


class WindowSettings(Settings):
    pilot_spacing: PositiveInt = 1
    # "paper" keeps the first 32 taps. "auto" keeps as many from 32 up as lose under 1% of the
    # power, at the offset that keeps most. "none" passes the subcarriers on as they are.
    window: Literal["auto", "paper", "none"] = "auto"
    taps: PositiveInt | None = None
    offset: int | None = None  # of the first tap; a negative one reaches into the far end

    def window_for(self, training: Channels, aligned: bool = False) -> dict[str, int]:
        """The `taps` and the `offset`. If `aligned`, each strongest delay is turned to zero."""
        observed = -(-training.layout.subcarriers // self.pilot_spacing)
        if self.window == "none":
            if self.pilot_spacing > 1 or self.taps or self.offset:
                raise CsifeedError("window='none' takes no pilot_spacing, taps or offset")
            return {"taps": observed, "offset": 0}
        taps = min(self.taps or PAPER_TAPS, observed)
        if self.window == "paper":
            return {"taps": taps, "offset": self.offset or 0}

        def profile(h: Tensor) -> Tensor:
            # On the whole grid, where an early path cannot be mistaken for a late one.
            y = torch.view_as_real(h)
            y = align_subbands(y) if training.kind == "eigenvector" else y
            taps = torch.fft.ifft(torch.view_as_complex(y.contiguous()))
            powers = power(unit(taps, (1, 2))).sum(1)
            first = powers.argmax(1, keepdim=True) * (aligned and training.kind == "channel")
            return powers.gather(1, (first + torch.arange(h.shape[2])) % h.shape[2])

        sums = training.gather(profile, limit=2000).mean(0).double().repeat(2).cumsum(0)
        size = training.layout.subcarriers
        while True:
            kept, before = (sums[taps : taps + size] - sums[:size]).max(0)
            if self.taps or kept >= 1 - TOLERATED_LOSS or taps >= min(observed, MOST_TAPS):
                break
            taps = min(taps + TAP_MULTIPLE, observed)
        offset = (int(before) + 1 + size // 2) % size - size // 2
        return {"taps": taps, "offset": offset if self.offset is None else self.offset}


class ValueSettings(WindowSettings):
    """For a scheme that sends a list of real values."""

    value_bits: int | None = None  # 32 sends floats
    gain_bits: int | None = Field(None, ge=0, le=8)  # for the level; by default the data decides

    @field_validator("value_bits")
    @classmethod
    def _codable(cls, bits: int | None) -> int | None:
        if bits not in (None, *range(1, 9), FLOAT_BITS):
            raise ValueError("must be 1 to 8, or 32 for floats")
        return bits


class ValueStructure(Structure):
    taps: PositiveInt
    offset: int
    value_bits: PositiveInt | None  # None if they differ from value to value
    gain_bits: NonNegativeInt = 0


class DelayWindow(nn.Module):
    """Works on real tensors `[sample, antenna, subcarrier or tap, 2]`."""

    to_taps: Tensor | None
    to_grid: Tensor | None

    def __init__(self, layout: Layout, settings: WindowSettings, taps: int, offset: int) -> None:
        super().__init__()
        self.eigenvectors, self.spacing = layout.kind == "eigenvector", settings.pilot_spacing
        self.observed, self.taps = -(-layout.subcarriers // self.spacing), taps
        to_taps = to_grid = None
        if settings.window != "none":
            delays = (torch.arange(self.taps, dtype=torch.float64) + offset) / self.observed
            scale = 1 / math.sqrt(self.observed)
            to_taps = real_matrix(fourier(delays, self.observed).T * scale)
            # Zero-padding in delay interpolates between the pilots.
            to_grid = real_matrix(fourier(-delays / self.spacing, layout.subcarriers) * scale)
        self.register_buffer("to_taps", to_taps, persistent=False)
        self.register_buffer("to_grid", to_grid, persistent=False)

    def analyse(self, observation: Tensor) -> Tensor:
        return self.transform(self.phased(observation))

    def phased(self, observation: Tensor) -> Tensor:
        return align_subbands(observation) if self.eigenvectors else observation

    def transform(self, y: Tensor) -> Tensor:
        return y if self.to_taps is None else times(y, self.to_taps)

    def synthesise(self, taps: Tensor) -> Tensor:
        return taps if self.to_grid is None else times(taps, self.to_grid)

    def taps_of(self, h: Tensor) -> Tensor:
        """The taps of complex channels on the whole grid, seen without noise."""
        device = h.device if self.to_taps is None else self.to_taps.device
        return self.analyse(torch.view_as_real(h[..., :: self.spacing].to(device)))

    def truncate(self, h: Tensor) -> Tensor | None:
        if self.to_taps is None or h.shape[2] == 1:
            return None
        return torch.view_as_complex(self.synthesise(self.taps_of(h)))
