"""`vqvae-s`, `vqvae-i` and `ae`: one backbone, pilots and phase handling, and three losses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from csifeed.algebra.real_pairs import real_matrix, remove_phase, strongest, times
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS, width_of
from csifeed.coding.quantizers import gaussian_quantiles, nearest
from csifeed.estimation.pilots import PilotRows, add_noise, add_training_noise, dft_pilots
from csifeed.schemes.base import (
    Covariance,
    Settings,
    Structure,
    largest_fitting,
    require_bits,
    require_narrowband,
)
from csifeed.schemes.model import End
from csifeed.schemes.networks.blocks import residual_mlp
from csifeed.schemes.networks.neural import NeuralScheme
from csifeed.schemes.networks.vqvae.networks import (
    ConvolutionalEncoder,
    DenseEncoder,
    convolutional_decoder,
)
from csifeed.schemes.networks.vqvae.toeplitz import Toeplitz
from csifeed.tensors import complex_normal, energy
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

COMMITMENT = 0.25  # beta of eq. (3)
MAX_LEVEL_BITS = 12
LATENTS_PER_PILOT = 1.5  # a pilot has two real values, and its phase and the noise need none
# In choosing the latent's size, what unused bits and one-bit values count against a wrong length.
UNUSED_WEIGHT, ONE_BIT_WEIGHT = 5.0, 0.2
RECIPES = {
    "dense": Recipe(steps=8_000, batch_size=256, learning_rate=3e-3, weight_decay=0.02),
    "paper": Recipe(steps=4_000, batch_size=128, learning_rate=7e-4),
}


class AutoencoderSettings(Settings):
    pilots: PositiveInt | None = None
    pilot_rows: PilotRows = "strongest"
    latent: Annotated[int, Field(ge=1, le=4096)] | None = None
    backbone: Literal["dense", "paper"] = "dense"
    width: int = Field(128, ge=1, le=4096)
    # Sum-rate ignores a channel's common phase. The paper keeps it.
    phase: Literal["remove", "keep"] = "remove"

    @property
    def fix_length(self) -> bool:
        return True


class VqVaeSettings(AutoencoderSettings):
    levels: Annotated[int, Field(ge=2, le=2**MAX_LEVEL_BITS)] | None = None

    @field_validator("levels")
    @classmethod
    def _whole_bits(cls, levels: int | None) -> int | None:
        if levels is not None and levels.bit_count() != 1:
            raise ValueError("must be a power of two")
        return levels

    @property
    def fix_length(self) -> bool:
        return self.latent is not None and self.levels is not None


class StatisticalSettings(VqVaeSettings):
    # The loss adds this noise to the target and to C. Without it the latent is spent on weak
    # directions that no precoder uses.
    floor: PositiveFloat = 0.3


class LatentStructure(Structure):
    latent: PositiveInt
    levels: PositiveInt | None = None  # None for floats


class FloatAutoencoder(NeuralScheme):
    """`ae`: the latent goes out as 32-bit floats."""

    name = "ae"
    settings_type: ClassVar[type[Settings]] = AutoencoderSettings
    structure_type = LatentStructure
    multi_rate = False
    pilot_matrix: Tensor
    angular: Tensor  # Q P^H, in real form

    def __init__(
        self, layout: Layout, settings: AutoencoderSettings, structure: LatentStructure
    ) -> None:
        super().__init__(layout, settings, structure)
        self.up_to = "phase" if settings.phase == "remove" else "nothing"
        pilots, antennas = self.observation_shape[0], layout.array.antennas
        self.pilot_matrix = torch.zeros(pilots, antennas, dtype=torch.complex64)
        self.toeplitz = Toeplitz(layout.array)
        beams, outputs = len(self.toeplitz.q), self._decoder_outputs()
        self.register_buffer("angular", torch.zeros(2 * pilots, 2 * beams))
        self.encoder: nn.Module
        if settings.backbone == "paper":
            self.encoder = ConvolutionalEncoder(beams, structure.latent)
            self.decoder = convolutional_decoder(beams, structure.latent, outputs)
        else:
            self.encoder = DenseEncoder(pilots, beams, structure.latent, settings.width)
            self.decoder = residual_mlp(structure.latent, settings.width, outputs, blocks=3)
        self.normalize = nn.BatchNorm1d(structure.latent, affine=False)

    @classmethod
    def fit(
        cls,
        training: Channels,
        validation: Channels,
        settings: AutoencoderSettings,
        run: TrainingRun,
    ) -> Self:
        require_narrowband(training.layout, cls.name)
        model = cls(training.layout, settings, cls._sized(settings, training.layout))
        h = training.gather()[..., 0]
        model.pilot_matrix = dft_pilots(h, training.array, settings.pilots, settings.pilot_rows)
        model.angular = real_matrix((model.toeplitz.q @ model.pilot_matrix.mH).T)
        model.to(run.device)._train(h, validation.gather(limit=4000)[..., 0], run)
        return model

    def _train(self, h: Tensor, validation: Tensor, run: TrainingRun) -> None:
        loss = partial(self._loss, self._squared_error)
        optimize(self, loss, h, validation, RECIPES[self.settings.backbone], run, self.name)

    def own_modules(self, end: End) -> list[nn.Module]:
        return [self.encoder, self.normalize] if end == "terminal" else [self.decoder]

    def _train_further(
        self, modules: nn.Module, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        data = (training.gather()[..., 0], validation.gather(limit=4000)[..., 0])
        loss = partial(self._loss, self._final_error)
        optimize(modules, loss, *data, RECIPES[self.settings.backbone], run, self.name)

    def _final_error(
        self, h: Tensor, belief: dict[str, Tensor], generator: torch.Generator
    ) -> Tensor:
        """The error that the last stage of the training minimises."""
        return self._squared_error(h, belief, generator)

    @classmethod
    def _sized(cls, settings: AutoencoderSettings, layout: Layout) -> LatentStructure:
        """The latent's size and the report's length."""
        latent = settings.latent or (max(1, settings.bits[0] // FLOAT_BITS) if settings.bits else 8)
        bits = settings.bits or (FLOAT_BITS * latent,)
        largest_fitting([FLOAT_BITS * latent], bits[0], cls.name)
        return LatentStructure(latent=latent, bits=bits)

    def _decoder_outputs(self) -> int:
        return 2 * self.layout.array.antennas

    def _latent(self, y: Tensor) -> Tensor:
        angular = times(y, self.angular)
        if self.up_to == "phase":
            peak = strongest(angular)
            y, angular = remove_phase(y, peak), remove_phase(angular, peak)
        return self.normalize(self.encoder(y, angular))

    def _bottleneck(self, latent: Tensor) -> tuple[Tensor, Tensor | float]:
        """What the decoder gets in training, and the loss of getting there."""
        return latent, 0.0

    def _belief(self, code: Tensor) -> dict[str, Tensor]:
        outputs, antennas = self.decoder(code), self.layout.array.antennas
        belief = {"mean": outputs[:, : 2 * antennas].unflatten(1, (antennas, 1, 2))}
        if self._decoder_outputs() > 2 * antennas:
            belief["spectrum"] = outputs[:, 2 * antennas :].clamp(-20, 10).exp()
        return belief

    def _squared_error(
        self, h: Tensor, belief: dict[str, Tensor], generator: torch.Generator
    ) -> Tensor:
        """Eq. (8); with the phase removed, at the best common phase."""
        mean = _mean_of(belief)
        overlap = (h.conj() * mean).sum(1)
        return (
            energy(h)
            + energy(mean)
            - 2 * (overlap.abs() if self.up_to == "phase" else overlap.real)
        )

    def _loss(
        self, reconstruction: Callable[..., Tensor], h: Tensor, generator: torch.Generator
    ) -> Tensor:
        # Common phase is uniform in every real channel, so a random turn is free new data.
        h = h * complex_normal((len(h), 1), generator, h.device).sgn()
        y, _ = add_training_noise(h @ self.pilot_matrix.T, generator)
        code, penalty = self._bottleneck(self._latent(torch.view_as_real(y)))
        return reconstruction(h, self._belief(code), generator).mean() + penalty

    def widths(self, bits: int) -> list[int]:
        return [FLOAT_BITS] * self.structure.latent

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        return self._latent(observation[:, :, 0])

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        return self._belief(symbols)


class InstantaneousVqVae(FloatAutoencoder):
    """`vqvae-i`: each latent entry is replaced by the nearest of a few learned scalars."""

    name = "vqvae-i"
    settings_type: ClassVar[type[Settings]] = VqVaeSettings

    def __init__(self, layout: Layout, settings: VqVaeSettings, structure: LatentStructure) -> None:
        super().__init__(layout, settings, structure)
        assert structure.levels is not None
        self.embedding = nn.Parameter(gaussian_quantiles(structure.levels))

    @classmethod
    def _sized(cls, settings: AutoencoderSettings, layout: Layout) -> LatentStructure:
        assert isinstance(settings, VqVaeSettings)
        if not settings.fix_length:
            require_bits(settings, cls.name)
        widths = [width_of(settings.levels)] if settings.levels else range(1, MAX_LEVEL_BITS + 1)
        bits = settings.bits[0] if settings.bits else (settings.latent or 0) * widths[0]
        sizes = [(settings.latent or max(1, bits // width), width) for width in widths]
        largest_fitting([latent * width for latent, width in sizes], bits, cls.name)
        fitting = [(latent, width) for latent, width in sizes if latent * width <= bits]
        natural = LATENTS_PER_PILOT * (settings.pilots or layout.array.antennas)

        def drawback(size: tuple[int, int]) -> float:
            """Unused bits, a latent unlike the observation in length, and one-bit values."""
            latent, width = size
            return (
                UNUSED_WEIGHT * (1 - latent * width / bits)
                + abs(latent / natural - 1)
                + ONE_BIT_WEIGHT * (width == 1)
            )

        latent, width = min(fitting, key=drawback)
        return LatentStructure(latent=latent, levels=2**width, bits=(bits,))

    def _bottleneck(self, latent: Tensor) -> tuple[Tensor, Tensor | float]:
        """Eq. (3), with gradients copied past the quantiser."""
        levels = self.embedding.sort().values
        chosen = nearest(latent.detach(), levels.detach())
        code = levels.gather(0, chosen.flatten()).view_as(latent)
        dictionary = (latent.detach() - code).square().sum(1).mean()
        commitment = (latent - code.detach()).square().sum(1).mean()
        return latent + (code - latent).detach(), dictionary + COMMITMENT * commitment

    def widths(self, bits: int) -> list[int]:
        return [width_of(self.structure.levels)] * self.structure.latent

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        return nearest(super().run_encoder(observation, bits), self.embedding.sort().values)

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        return self._belief(self.embedding.sort().values[symbols])


class StatisticalVqVae(InstantaneousVqVae):
    """`vqvae-s`: the decoder gives a mean and a block-Toeplitz covariance."""

    name = "vqvae-s"
    settings_type = StatisticalSettings

    def _train(self, h: Tensor, validation: Tensor, run: TrainingRun) -> None:
        # From a cold start the covariance explains the channel and the mean is never learned, so
        # the squared error goes first.
        super()._train(h, validation, run.part(0.35))
        recipe = replace(RECIPES[self.settings.backbone], batch_size=128)
        loss = partial(self._loss, self._final_error)
        optimize(self, loss, h, validation, recipe, run, f"{self.name}, covariance")

    def _decoder_outputs(self) -> int:
        return super()._decoder_outputs() + len(self.toeplitz.q)

    def _final_error(
        self, h: Tensor, belief: dict[str, Tensor], generator: torch.Generator
    ) -> Tensor:
        floor = self.settings.floor
        target = add_noise(h, floor, generator)
        mean, spectrum = _mean_of(belief), belief["spectrum"]
        return self.toeplitz.loss(target, mean, spectrum, floor, self.up_to == "phase")

    def _covariance(self, outputs: dict[str, Tensor]) -> Covariance:
        spectrum = outputs["spectrum"]
        return lambda _: self.toeplitz.covariance(spectrum)


def _mean_of(belief: dict[str, Tensor]) -> Tensor:
    return torch.complex(*belief["mean"][:, :, 0].unbind(2))
