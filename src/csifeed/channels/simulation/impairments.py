"""What measured channels have and TR 38.901 lacks: diffuse scattering, bad timing and a radio."""

import math

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from csifeed.errors import Record
from csifeed.tensors import complex_normal, phasor, power, seeded

DIFFUSE_DELAYS = 48
RIPPLE_ECHOES = 3  # a filter's ripple is that of a few weak echoes, at up to so many taps


class Impairments(Record):
    """All are off by default. A tap is the inverse of the bandwidth."""

    diffuse_share: float = Field(0.0, ge=0, lt=1)  # of the power
    diffuse_spread_ns: PositiveFloat = 50.0
    timing_taps: NonNegativeFloat = 0.0  # each channel is late or early by up to so many
    # The radio, which `radio_seed` draws. It is the same for every `seed` of the channels.
    antenna_delay_taps: NonNegativeFloat = 0.0  # each antenna's own delay, up to so many
    antenna_gain_db: NonNegativeFloat = 0.0  # its gain, up to so many; it then has a phase too
    ripple: float = Field(0.0, ge=0, lt=1)  # of its filter's amplitude, at most
    nulls: NonNegativeInt = 0  # DC, and guards at both edges
    fft_order: bool = False  # DC comes first, and the lower half of the band last
    radio_seed: int = 0

    @property
    def impaired(self) -> bool:
        return any(
            getattr(self, name) != field.default for name, field in Impairments.model_fields.items()
        )

    def null_places(self, subcarriers: int) -> tuple[int, ...]:
        guards = self.nulls - 1
        edges = [*range(guards - guards // 2), *range(subcarriers - guards // 2, subcarriers)]
        ascending = [*edges, subcarriers // 2] if self.nulls else []
        return tuple(
            sorted((k - self.fft_order * (subcarriers // 2)) % subcarriers for k in ascending)
        )

    def applied(self, h: Tensor, spacing_hz: float, generator: torch.Generator) -> Tensor:
        """To `[sample, slot, terminal antenna, antenna, subcarrier]` in ascending frequency.

        The diffuse part and the timing stay the same over a link's slots.
        """
        samples, _, receivers, antennas, subcarriers = h.shape
        tones = torch.arange(subcarriers) - subcarriers // 2

        def delayed(taps: Tensor) -> Tensor:
            return phasor(-2 * math.pi * taps[..., None] * tones / subcarriers)

        def uniform(limit: float, shape: tuple[int, ...], source: torch.Generator) -> Tensor:
            return limit * (2 * torch.rand(shape, generator=source) - 1)

        if self.diffuse_share:
            # Equally likely delays of an exponential profile, independent at every antenna.
            shares = (torch.arange(DIFFUSE_DELAYS) + 0.5) / DIFFUSE_DELAYS
            taps = -shares.log() * self.diffuse_spread_ns * 1e-9 * spacing_hz * subcarriers
            diffuse = complex_normal((samples, 1, receivers, antennas, DIFFUSE_DELAYS), generator)
            diffuse = diffuse @ delayed(taps)
            ratio = self.diffuse_share / (1 - self.diffuse_share) / DIFFUSE_DELAYS
            h = h + diffuse * (ratio * power(h).mean((1, 2, 3, 4), keepdim=True)).sqrt()
        h = h * delayed(uniform(self.timing_taps, (samples, 1, 1, 1), generator))
        radio = seeded(self.radio_seed, antennas)
        response = delayed(uniform(self.antenna_delay_taps, (antennas,), radio))
        echoes = complex_normal((antennas, RIPPLE_ECHOES), radio) @ delayed(
            torch.arange(RIPPLE_ECHOES) + 1.0
        )
        response = response * (1 + self.ripple * echoes / echoes.abs().amax(1, keepdim=True))
        gains = 10 ** (uniform(self.antenna_gain_db, (antennas, 1), radio) / 20)
        h = (
            h
            * response
            * gains
            * phasor(uniform(math.pi * bool(self.antenna_gain_db), (antennas, 1), radio))
        )
        h = torch.fft.ifftshift(h, -1) if self.fft_order else h
        h[..., list(self.null_places(subcarriers))] = 0
        return h
