"""`vqvae-s`, `vqvae-i` and `ae`: one backbone, pilots and phase handling, and three losses."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from csifeed.algebra.real_pairs import real_matrix, remove_phase, strongest, times
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS, width_of
from csifeed.coding.codeword_quantizers import COMMITMENT, MOST_BITS, VectorQuantizer
from csifeed.coding.quantizers import gaussian_quantiles, nearest
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import (
    add_noise,
    add_training_noise,
    draw_noise_variance,
    starting_pilots,
)
from csifeed.metrics import sum_rate
from csifeed.schemes.base import (
    Covariance,
    Settings,
    largest_fitting,
    require_bits,
    require_narrowband,
)
from csifeed.schemes.model import End
from csifeed.schemes.networks.blocks import residual_mlp
from csifeed.schemes.networks.learned_pilots import LearnedPilots
from csifeed.schemes.networks.neural import NeuralScheme
from csifeed.schemes.networks.vqvae.graph import GraphPrecoder
from csifeed.schemes.networks.vqvae.networks import (
    ConvolutionalEncoder,
    DenseEncoder,
    convolutional_decoder,
)
from csifeed.schemes.networks.vqvae.settings import (
    AutoencoderSettings,
    LatentStructure,
    StatisticalSettings,
    VqVaeSettings,
)
from csifeed.schemes.networks.vqvae.toeplitz import Toeplitz
from csifeed.schemes.shared.mirror import gather_with_images
from csifeed.tensors import complex_normal, energy
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

LATENTS_PER_PILOT = 1.5  # a pilot has two real values, and its phase and the noise need none
# In choosing the latent's size, what unused bits and one-bit values count against a wrong length.
UNUSED_WEIGHT, ONE_BIT_WEIGHT = 5.0, 0.2
RECIPES = {
    "dense": Recipe(steps=8_000, batch_size=256, learning_rate=3e-3, weight_decay=0.02),
    "paper": Recipe(steps=4_000, batch_size=128, learning_rate=7e-4),
}
GRAPH_RECIPE, GROUPS = Recipe(steps=2000, batch_size=0, learning_rate=1e-3, validations=12), 16
# Beside the sum-rate, the first loss keeps the belief's meaning for other precoders and metrics.
BELIEF_WEIGHT = 0.3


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
        self.precoder = GraphPrecoder() if settings.graph else None
        self.learned_pilots: LearnedPilots | None = None  # only during a fit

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
        data = model._data(training, validation)
        pilots = starting_pilots(data[0], training.array, settings.pilots, settings.pilot_rows)
        model.to(run.device)._set_pilots(pilots.to(run.device))
        if settings.pilot_rows == "learned":
            model.learned_pilots = LearnedPilots(model.pilot_matrix)
        model._train(*data, run.part(0.6) if settings.graph else run)
        if settings.graph:
            model._train_for_rate(model, data, run)
        if model.learned_pilots:
            model._set_pilots(model.learned_pilots().detach())
            model.learned_pilots = None
        return model

    def _data(self, training: Channels, validation: Channels) -> tuple[Tensor, Tensor]:
        if self.settings.mirror:
            h = torch.view_as_complex(gather_with_images(training, _real_pairs).float())
        else:
            h = training.gather()
        return h[..., 0], validation.gather(limit=4000)[..., 0]

    def _set_pilots(self, pilots: Tensor) -> None:
        self.pilot_matrix, self.angular = pilots, self._to_angles(pilots)

    def _to_angles(self, pilots: Tensor) -> Tensor:
        return real_matrix((self.toeplitz.q @ pilots.mH).T)

    @property
    def _recipe(self) -> Recipe:
        return replace(RECIPES[self.settings.backbone], optimizer=self.settings.optimizer)

    def _train(self, h: Tensor, validation: Tensor, run: TrainingRun) -> None:
        loss = partial(self._loss, self._squared_error)
        error_db = partial(self._error_db, self._squared_error)
        optimize(self, loss, h, validation, self._recipe, run, self.name, error_db=error_db)

    def _train_for_rate(
        self, modules: nn.Module, data: tuple[Tensor, Tensor], run: TrainingRun
    ) -> None:
        users = min(self.settings.users, len(data[1]))
        recipe = replace(GRAPH_RECIPE, batch_size=GROUPS * users, optimizer=self.settings.optimizer)

        def rate_and_error(h: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            assert self.precoder is not None
            h, noise = h[: len(h) // users * users], draw_noise_variance(generator)
            h, belief, penalty = self._feed_back(h, generator, noise)
            covariance = self._covariance(belief)
            known = [_mean_of(belief), covariance(0) if covariance else None]
            v = self.precoder(
                *(x if x is None else x.unflatten(0, (-1, users)) for x in known), noise
            )
            error = self._final_error(h, belief, generator).mean() + penalty
            return sum_rate(h.unflatten(0, (-1, users)), v, noise).mean() / users, error / h.shape[
                1
            ]

        def loss(h: Tensor, generator: torch.Generator) -> Tensor:
            rate, error = rate_and_error(h, generator)
            return BELIEF_WEIGHT * error - rate

        def error_db(h: Tensor, generator: torch.Generator) -> Tensor:
            """A user's bit/s/Hz is worth 3 dB."""
            return -10 * math.log10(2) * rate_and_error(h, generator)[0]

        whole_groups = data[1][: min(len(data[1]), 2000) // users * users]
        title = f"{self.name}, sum-rate"
        optimize(modules, loss, data[0], whole_groups, recipe, run, title, None, error_db, error_db)

    def own_modules(self, end: End) -> list[nn.Module]:
        if end == "terminal":
            return [self.encoder, self.normalize]
        return [self.decoder, *filter(None, [self.precoder])]

    def _train_further(
        self, modules: nn.Module, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        data = self._data(training, validation)
        if self.settings.graph:
            self._train_for_rate(modules, data, run)
        else:
            self._train_final(modules, data, self._recipe, run, self.name)

    def _train_final(
        self,
        modules: nn.Module,
        data: tuple[Tensor, Tensor],
        recipe: Recipe,
        run: TrainingRun,
        title: str,
    ) -> None:
        loss, error_db = (partial(f, self._final_error) for f in (self._loss, self._error_db))
        optimize(modules, loss, *data, recipe, run, title, error_db=error_db)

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

    def _latent(self, y: Tensor, to_angles: Tensor) -> Tensor:
        angular = times(y, to_angles)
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
        h, belief, penalty = self._feed_back(h, generator)
        return reconstruction(h, belief, generator).mean() + penalty

    def _error_db(
        self, reconstruction: Callable[..., Tensor], h: Tensor, generator: torch.Generator
    ) -> Tensor:
        h, belief, _ = self._feed_back(h, generator)
        error = reconstruction(h, belief, generator).mean() / h.shape[1]
        # A Gaussian loss is a logarithm already.
        gaussian = "spectrum" in belief and reconstruction == self._final_error
        return 10 * (error / math.log(10) if gaussian else error.log10())

    def _feed_back(
        self, h: Tensor, generator: torch.Generator, noise: float | None = None
    ) -> tuple[Tensor, dict[str, Tensor], Tensor | float]:
        """The channels, their beliefs and the bottleneck's loss. Each has an SNR of its own
        unless `noise` is given.
        """
        # Common phase is uniform in every real channel, so a random turn is free new data.
        h = h * complex_normal((len(h), 1), generator, h.device).sgn()
        pilots = self.learned_pilots() if self.learned_pilots else self.pilot_matrix
        y = h @ pilots.T
        y = add_training_noise(y, generator)[0] if noise is None else add_noise(y, noise, generator)
        to_angles = self._to_angles(pilots) if self.learned_pilots else self.angular
        code, penalty = self._bottleneck(self._latent(torch.view_as_real(y), to_angles))
        return h, self._belief(code), penalty

    def widths(self, bits: int) -> list[int]:
        return [FLOAT_BITS] * self.structure.latent

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        return self._latent(observation[:, :, 0], self.angular)

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        return self._belief(symbols)


class InstantaneousVqVae(FloatAutoencoder):
    """`vqvae-i`: each latent entry is replaced by the nearest of a few learned scalars.

    With `dimension`, so many entries together are replaced by a learned vector.
    """

    name = "vqvae-i"
    settings_type: ClassVar[type[Settings]] = VqVaeSettings

    def __init__(self, layout: Layout, settings: VqVaeSettings, structure: LatentStructure) -> None:
        super().__init__(layout, settings, structure)
        assert structure.levels is not None
        self.vectors: VectorQuantizer | None = None
        if settings.dimension == 1:
            self.embedding = nn.Parameter(gaussian_quantiles(structure.levels))
        else:
            self.vectors = VectorQuantizer(width_of(structure.levels), settings.dimension)
            self.vectors.calibrate(torch.randn(8 * structure.levels, settings.dimension))

    @classmethod
    def _sized(cls, settings: AutoencoderSettings, layout: Layout) -> LatentStructure:
        assert isinstance(settings, VqVaeSettings)
        if not settings.fix_length:
            require_bits(settings, cls.name)
        widths = [width_of(settings.levels)] if settings.levels else range(1, MOST_BITS + 1)
        dimension = settings.dimension
        symbols, rest = divmod(settings.latent or 0, dimension)
        if rest:
            raise CsifeedError(f"latent={settings.latent} is no multiple of dimension={dimension}")
        bits = settings.bits[0] if settings.bits else symbols * widths[0]
        sizes = [(symbols or max(1, bits // width), width) for width in widths]
        largest_fitting([count * width for count, width in sizes], bits, cls.name)
        fitting = [(count, width) for count, width in sizes if count * width <= bits]
        natural = LATENTS_PER_PILOT * (settings.pilots or layout.array.antennas)

        def drawback(size: tuple[int, int]) -> float:
            """Unused bits, a latent unlike the observation in length, and one-bit values."""
            count, width = size
            return (
                UNUSED_WEIGHT * (1 - count * width / bits)
                + abs(count * dimension / natural - 1)
                + ONE_BIT_WEIGHT * (width == 1)
            )

        count, width = min(fitting, key=drawback)
        return LatentStructure(latent=count * dimension, levels=2**width, bits=(bits,))

    def _bottleneck(self, latent: Tensor) -> tuple[Tensor, Tensor | float]:
        """Eq. (3), with gradients copied past the quantiser."""
        if self.vectors:
            code = self.vectors(latent)
            return code, latent.shape[1] * self.vectors.penalty(latent, code)
        levels = self.embedding.sort().values
        chosen = nearest(latent.detach(), levels.detach())
        code = levels.gather(0, chosen.flatten()).view_as(latent)
        dictionary = (latent.detach() - code).square().sum(1).mean()
        commitment = (latent - code.detach()).square().sum(1).mean()
        return latent + (code - latent).detach(), dictionary + COMMITMENT * commitment

    def widths(self, bits: int) -> list[int]:
        return [width_of(self.structure.levels)] * (
            self.structure.latent // self.settings.dimension
        )

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        latent = super().run_encoder(observation, bits)
        return (
            self.vectors.indices(latent)
            if self.vectors
            else nearest(latent, self.embedding.sort().values)
        )

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        code = (
            self.vectors.values(symbols) if self.vectors else self.embedding.sort().values[symbols]
        )
        return self._belief(code)


class StatisticalVqVae(InstantaneousVqVae):
    """`vqvae-s`: the decoder gives a mean and a block-Toeplitz covariance."""

    name = "vqvae-s"
    settings_type = StatisticalSettings

    def _train(self, h: Tensor, validation: Tensor, run: TrainingRun) -> None:
        # From a cold start the covariance explains the channel and the mean is never learned, so
        # the squared error goes first.
        super()._train(h, validation, run.part(0.35))
        recipe = replace(self._recipe, batch_size=128)
        self._train_final(self, (h, validation), recipe, run, f"{self.name}, covariance")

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


def _real_pairs(h: Tensor) -> Tensor:
    return torch.view_as_real(h.contiguous())


def _mean_of(belief: dict[str, Tensor]) -> Tensor:
    return torch.complex(*belief["mean"][:, :, 0].unbind(2))
