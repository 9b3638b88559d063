"""A user's own networks, loss and quantiser, with pilots, noise and a covariance."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from csifeed.channels.layout import Layout
from csifeed.coding.codeword_quantizers import Floats, Quantizer
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import PilotChoice, add_training_noise, starting_pilots
from csifeed.schemes.base import Covariance
from csifeed.schemes.networks.codewords.fitting import start_codec, train_codec
from csifeed.schemes.networks.codewords.objective import Objective
from csifeed.schemes.networks.codewords.plain import PlainCodec, PlainScheme
from csifeed.schemes.networks.codewords.settings import CodewordSettings, CodewordStructure
from csifeed.schemes.networks.learned_pilots import LearnedPilots
from csifeed.tensors import TINY, identity_like, seeded
from csifeed.training.loop import Recipe
from csifeed.training.run import TrainingRun

COVARIANCE_WEIGHT = 0.1
PROBED = 4000
# The white part of a covariance is learned in these units, so that it moves in a short fit too.
FLOOR_STEP = 10.0


class OwnSettings(CodewordSettings):
    window: Literal["auto", "paper", "none"] = "none"
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    pilots: PositiveInt | None = None
    pilot_rows: PilotChoice = "learned"
    noise: bool | None = None  # train at 0 to 20 dB; by default, with pilots

    @property
    def noisy(self) -> bool:
        return bool(self.pilots if self.noise is None else self.noise)

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.pilots and (self.align or self.swapping):
            raise ValueError("align and swapping need every antenna, so they take no pilots")
        if (self.pilots or self.noisy) and self.gain_bits:
            raise ValueError("with pilots or noise the network codes the level: drop gain_bits")
        return self


class OwnNetwork(PlainScheme):
    """`autoencoder` fills in `parts`: the encoder, the decoder, the loss and the quantiser."""

    parts: ClassVar[dict[str, Any]]

    def __init__(self, layout: Layout, settings: OwnSettings, structure: CodewordStructure) -> None:
        if layout.kind == "eigenvector" and (settings.pilots or settings.noisy):
            raise CsifeedError("eigenvectors are observed without pilots or noise")
        super().__init__(layout, settings, structure)
        if settings.pilots:
            shape = settings.pilots, layout.array.antennas
            self.pilot_matrix = torch.zeros(shape, dtype=torch.complex64)
        if self.codec.factor_rank:
            if settings.swapping:
                raise CsifeedError("a decoder with a covariance takes no swapping")
            self.floors = nn.Parameter(torch.zeros(len(self.shapes)))

    @property
    def sends_level_apart(self) -> bool:
        return not (self.settings.pilots or self.settings.noisy)

    def _part(self, name: str) -> Callable[..., Any]:
        """A user's function, with the settings that it names as arguments."""
        function = self.parts[name]
        called = function.forward if isinstance(function, nn.Module) else function
        named = inspect.signature(called).parameters
        return partial(function, **{key: value for key, value in self.settings if key in named})

    def _build(self, layout: Layout, settings: OwnSettings) -> PlainCodec:
        modules = {name: self.parts[name] for name in ("encoder", "decoder")}
        fixed = all(isinstance(part, nn.Module) for part in modules.values())
        counts, whole = [] if fixed else self.value_counts, self.image_shape
        shapes = (2, self.observation_shape[0], whole[2]), whole
        encoder, decoder = (
            copy.deepcopy(part)
            if isinstance(part, nn.Module)
            else self._part(name)(shape, sum(counts))
            for (name, part), shape in zip(modules.items(), shapes, strict=True)
        )
        return PlainCodec(encoder, decoder, whole, counts, settings.pilots)

    @property
    def _own_quantizer(self) -> Quantizer | None:
        given = self.parts["quantizer"]
        if given is None or self.structure.uniform:  # a partner's decoder sets the quantiser
            return None
        return copy.deepcopy(given) if isinstance(given, Quantizer) else self._part("quantizer")()

    def _symbol(self, length: int) -> tuple[int, int]:
        own = self._own_quantizer
        return super()._symbol(length) if own is None else (own.bits, own.dimension)

    def _quantizer(self, length_index: int) -> Quantizer:
        own, values = self._own_quantizer, self.shapes[length_index][1]
        if own is None:
            return super()._quantizer(length_index)
        if values % own.dimension:
            raise CsifeedError(f"{values} values do not part into vectors of {own.dimension}")
        return own

    def _recipe(self, samples: int) -> Recipe:
        given = self.settings
        return Recipe(5000, given.batch_size, given.learning_rate, weight_decay=given.weight_decay)

    def objective(self, pilots: LearnedPilots | None = None) -> Objective:
        def observe(x: Tensor, generator: torch.Generator) -> Tensor:
            y = torch.complex(*x.unbind(1))
            if self.pilot_matrix is not None:
                y = (pilots() if pilots else self.pilot_matrix) @ y
            if self.settings.noisy:  # the window is orthonormal, so the noise stays white
                y = add_training_noise(y.flatten(1), generator)[0].view_as(y)
            return torch.stack([y.real, y.imag], 1)

        objective = super().objective()
        if self.settings.pilots or self.settings.noisy:
            objective = replace(objective, observe=observe)
        if self.codec.factor_rank:
            objective = replace(objective, added_loss=self._covariance_loss)
        if self.parts["loss"] is not None:
            loss, taps = self._part("loss"), self.window.taps
            objective = replace(objective, own_loss=lambda x, decoded: loss(x, decoded[..., :taps]))
        return objective

    def _train(self, data: tuple[Tensor, Tensor], run: TrainingRun) -> None:
        settings, probe, pilots = self.settings, data[0][:PROBED].float().to(run.device), None
        if settings.pilots:
            h = torch.complex(*probe.unbind(1)).mT.flatten(0, 1)
            self.pilot_matrix = starting_pilots(
                h, self.layout.array, settings.pilots, settings.pilot_rows
            )
            pilots = LearnedPilots(self.pilot_matrix) if settings.pilot_rows == "learned" else None
        objective, recipe = self.objective(pilots), self.recipe(len(data[0]))
        seen = objective.observe(probe.unique(dim=0), seeded(0)).detach()
        start_codec(objective, data[0], recipe, False, run)
        decided = self._refuse_own_rounding(seen)
        trained = nn.ModuleList([self, *filter(None, [pilots])])
        train_codec(objective, trained, data, recipe, run, self.name)
        if pilots:
            self.pilot_matrix = pilots().detach()
        if not decided:
            self._refuse_own_rounding(seen)

    @torch.no_grad()
    def _refuse_own_rounding(self, x: Tensor) -> bool:
        """Our quantiser would spoil a discrete codeword. False if this one is still constant."""
        quantizer = self.eval().quantizers[0]
        if self.parts["quantizer"] is not None or isinstance(quantizer, Floats):
            return True
        code = torch.cat([self.codec.encode(batch, 1)[0] for batch in x.split(256)])
        if (code == code[:1]).all():
            return False
        ordered = (1e5 * code / code.std()).round().sort(0).values
        repeats = ((ordered.diff(dim=0) == 0) & (ordered[1:] != 0)).sum() / (ordered != 0).sum()
        if repeats > 0.5 and not torch.allclose(
            quantizer(code), code, atol=1e-4 * code.std().item()
        ):
            raise CsifeedError(
                f"the encoder of {self.name} quantises its own output, which would be quantised "
                "again; take that layer out, and pass it to autoencoder as quantizer="
            )
        return True

    def _floor(self, length_index: int) -> Tensor:
        """The deviation of the white part of the error."""
        return (FLOOR_STEP * self.floors[length_index] - 1).clamp(-8, 4).exp()

    def _covariance_loss(self, x: Tensor, decoded: Tensor, length_index: int) -> Tensor:
        """The Gaussian loss for each antenna and subcarrier. It leaves the mean alone."""
        image, factor = decoded.permute(0, 2, 3, 1).tensor_split([self.window.taps], 2)
        h, mean = (
            torch.view_as_complex(self.window.synthesise(taps).contiguous())
            for taps in (x.permute(0, 2, 3, 1), image.detach())
        )
        if self.up_to != "nothing":
            mean = mean * (mean.abs().square().mean(1, keepdim=True) + TINY).rsqrt()
            h = h * (h.conj() * mean).sum(1, keepdim=True).sgn()
        covariance = _covariance(factor, self._floor(length_index).expand(len(x)))
        root = torch.linalg.cholesky_ex(covariance.to(torch.complex128)).L
        white = torch.linalg.solve_triangular(root, (h - mean).to(root.dtype), upper=False)
        log_determinant = 2 * root.diagonal(dim1=1, dim2=2).real.log().mean(1)
        return COVARIANCE_WEIGHT * (log_determinant + white.abs().square().mean((1, 2))).float()

    def _belief(
        self, decoded: Tensor, indices: dict[str, Tensor], level: Tensor, length_index: int
    ) -> dict[str, Tensor]:
        belief = super()._belief(decoded, indices, level, length_index)
        if self.codec.factor_rank:
            factor = self.gain.join(level, decoded[:, :, self.window.taps :])
            belief["factor"] = (
                self.alignment.join(indices, factor, band=False) if self.alignment else factor
            )
            belief["floor"] = self.gain.join(level, self._floor(length_index).expand(level.shape))
        return belief

    def _covariance(self, outputs: dict[str, Tensor]) -> Covariance | None:
        if "factor" not in outputs:
            return None
        factor, floor = outputs["factor"], outputs["floor"]
        return lambda _: _covariance(factor, floor)


def _covariance(factor: Tensor, floor: Tensor) -> Tensor:
    """F F^H + floor^2 I, from a real `[sample, antenna, rank, 2]`."""
    columns = torch.complex(*factor.unbind(3))
    product = columns @ columns.mH
    return product + floor.square()[:, None, None] * identity_like(product)
