"""The tap coder as a scheme."""

from dataclasses import replace
from typing import Self

from pydantic import Field
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import noise_variance
from csifeed.schemes.base import Covariance, Scheme, Settings, Structure
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.cost import coder_cost
from csifeed.schemes.mixtures.taps.eigenvectors import wrapped
from csifeed.schemes.mixtures.taps.fit.choice import fit_coder
from csifeed.schemes.mixtures.taps.fit.task import Limits
from csifeed.schemes.mixtures.taps.structure import TapStructure
from csifeed.schemes.model import Cost, End
from csifeed.training.run import TrainingRun

EVERY_LENGTH = tuple(range(32, 4097))
FEWEST_BITS = 16
FULL = Limits(components=512, delay_oversampling=8, tries=4, rounds=3)
LIGHT = Limits(components=16, delay_oversampling=3, tries=1, rounds=1)


class TapSettings(Settings):
    light: bool = False  # a small mixture and a coarse delay grid, for terminals
    components: int | None = Field(None, ge=2, le=4096)  # the most; held-back data may choose fewer


class TapMixtureStructure(Structure):
    coder: TapStructure


class TapMixture(Scheme):
    """A channel as a few delay taps, each transform-coded under a Gaussian mixture.

    One model serves every report length, and its belief has a covariance. The package's opening
    explains the method.

    Example:
        >>> ours = cf.train(training, "tap-mixture", steps=1)
        >>> ours.encode(ours.observe(test), bits=77).shape
        torch.Size([100, 77])
    """

    name = "tap-mixture"
    settings_type = TapSettings
    structure_type = TapMixtureStructure
    level_tolerance_db = 45.0  # a report states its own level

    def __init__(self, layout: Layout, settings: TapSettings, structure: TapMixtureStructure):
        super().__init__(layout, settings, structure)
        eigenvectors = layout.kind == "eigenvector"
        self.up_to = "subband-scale" if eigenvectors else "nothing"
        self.coder = TapCoder(layout.array, layout.subcarriers, structure.coder, eigenvectors)

    @property
    def label(self) -> str:
        return f"{self.name} (light)" if self.settings.light else self.name

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: TapSettings, run: TrainingRun
    ) -> Self:
        lengths = check_lengths(settings.bits or EVERY_LENGTH, cls.name)
        limits = LIGHT if settings.light else FULL
        limits = replace(limits, components=settings.components or limits.components)
        coder = fit_coder(training, validation, training.array, lambda h: h, lengths, limits, run)
        model = cls(
            training.layout, settings, TapMixtureStructure(bits=lengths, coder=coder.structure)
        )
        model.coder = coder
        return model

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return wrapped(self.coder).encode(observation, bits, noise_variance(snr_db))

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance]:
        return wrapped(self.coder).decode(report, noise_variance(snr_db))

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        return vars(self.coder.syntax.read(report))

    def private_tensors(self, end: End) -> list[str]:
        return ["coder.searched", "coder.spectrum"] if end == "terminal" else ["coder.uncertainty"]

    def cost(self, bits: int | None = None) -> Cost:
        return coder_cost(self.coder, self.check_length(bits))


def check_lengths(lengths: tuple[int, ...], name: str) -> tuple[int, ...]:
    if lengths[0] < FEWEST_BITS:
        raise CsifeedError(f"{name} needs at least {FEWEST_BITS} bits here, not {lengths[0]}")
    return lengths
