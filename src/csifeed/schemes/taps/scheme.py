"""The tap coder as a scheme."""

from dataclasses import replace
from typing import Self

from pydantic import Field
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import noise_variance
from csifeed.schemes.base import Cost, Covariance, Scheme, Settings
from csifeed.schemes.taps.coder import Structure, TapCoder
from csifeed.schemes.taps.cost import coder_cost
from csifeed.schemes.taps.fitting import Limits, fit_coder
from csifeed.training.budget import Budget

EVERY_BUDGET = tuple(range(32, 4097))
FEWEST_BITS = 16
FULL = Limits(components=512, delay_oversampling=8, tries=4, rounds=3)
LIGHT = Limits(components=16, delay_oversampling=3, tries=1, rounds=1)


class TapSettings(Settings):
    light: bool = False  # a small mixture and a coarse delay grid, for terminals
    components: int | None = Field(None, ge=2, le=4096)  # the most; held-back data may choose fewer
    structure: Structure | None = None  # decided by the fit


class TapMixture(Scheme):
    name = "tap-mixture"
    settings_type = TapSettings
    level_tolerance_db = 45.0  # a report states its own level

    def __init__(self, layout: Layout, settings: TapSettings) -> None:
        super().__init__(layout, settings)
        assert settings.structure is not None
        eigenvectors = layout.kind == "eigenvector"
        self.up_to = "subband-scale" if eigenvectors else "nothing"
        self.coder = TapCoder(layout.array, layout.subcarriers, eigenvectors, settings.structure)

    @property
    def label(self) -> str:
        return f"{self.name} (light)" if self.settings.light else self.name

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: TapSettings, budget: Budget
    ) -> Self:
        rates = check_rates(settings.bits or EVERY_BUDGET, cls.name)
        limits = LIGHT if settings.light else FULL
        limits = replace(limits, components=settings.components or limits.components)
        coder = fit_coder(training, validation, training.array, lambda h: h, rates, limits, budget)
        model = cls(training.layout, settings.replace(bits=rates, structure=coder.structure))
        model.coder = coder
        return model

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return self.coder.encode(observation, bits, known_noise(snr_db))

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance]:
        return self.coder.decode(report, known_noise(snr_db))

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        return vars(self.coder.grammar.read(report))

    def cost(self, bits: int | None = None) -> Cost:
        return coder_cost(self.coder, self.check_rate(bits))


def known_noise(snr_db: float | None) -> float:
    return 0.0 if snr_db is None else noise_variance(snr_db)


def check_rates(rates: tuple[int, ...], name: str) -> tuple[int, ...]:
    if rates[0] < FEWEST_BITS:
        raise CsifeedError(f"{name} needs at least {FEWEST_BITS} bits here, not {rates[0]}")
    return rates
