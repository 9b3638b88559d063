"""CsiNet (Wen, Shih and Jin, 2018) and CRNet (Lu, Wang and Song, 2020), on angle and delay."""

from abc import abstractmethod
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from csifeed.algebra.principal import Batches, principal_rows
from csifeed.algebra.real_pairs import real_matrix, times
from csifeed.array import Array
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Settings
from csifeed.schemes.networks.blocks import Correction, Residual
from csifeed.schemes.networks.codewords.codec import WarmCodec, set_linear
from csifeed.schemes.networks.codewords.scheme import CodewordScheme
from csifeed.schemes.networks.codewords.segments import SLOPE, same
from csifeed.schemes.networks.codewords.settings import WarmSettings
from csifeed.training.loop import Recipe, cosine
from csifeed.training.run import TrainingRun

USUAL_RATIO = 16


class SingleRateSettings(WarmSettings):
    ratio: PositiveInt | None = None  # by default it follows from the report's length

    @property
    def fix_length(self) -> bool:
        return self.ratio is not None and self.value_bits is not None


def _convolution(
    inputs: int, outputs: int, kernel: tuple[int, int], active: bool = True
) -> nn.Sequential:
    activation = nn.LeakyReLU(SLOPE, inplace=True) if active else nn.Identity()
    return nn.Sequential(same(inputs, outputs, kernel), nn.BatchNorm2d(outputs), activation)


class _SideBySide(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([path(x) for path in self], 1)


class _Affine(nn.Module):
    """The published networks see values mapped into 0 to 1. A warm start opens a gate from zero."""

    def __init__(self, offset: float, gated: bool) -> None:
        super().__init__()
        self.offset = offset
        self.gate = nn.Parameter(torch.zeros(())) if gated else 1.0

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.offset) * self.gate


class ImageCodec(WarmCodec):
    """Convolutions, a linear layer to the codeword, a linear layer back, and convolutions."""

    to_angles: Tensor
    span: Tensor

    def __init__(
        self, array: Array, taps: int, values: int, head: nn.Module, tail: nn.Module, warm: bool
    ):
        super().__init__()
        self.shape, size = (2, array.antennas, taps), 2 * array.antennas * taps
        self.compress, self.expand = nn.Linear(size, values), nn.Linear(values, size)
        head, tail = (body.to(memory_format=torch.channels_last) for body in (head, tail))  # type: ignore[call-overload]
        self.head: nn.Module = nn.Sequential(_Affine(0.5, False), head)
        self.tail: nn.Module = nn.Sequential(tail, _Affine(-0.5, False))
        if warm:
            self.head = Correction(head, _Affine(0.0, True))
            self.tail = Correction(tail, _Affine(-0.5, True))
        self.warm = warm
        self.register_buffer("to_angles", real_matrix(array.beams().mH), persistent=False)
        self.register_buffer("span", torch.ones(()))

    def adapt(self, x: Tensor) -> None:
        if not self.warm:
            self.span = 2 * self.targets(x[:4000].to(self.span.device)).abs().max()

    def code_shapes(self, antennas: int) -> list[tuple[int, int]]:
        return [(1, self.compress.out_features)]

    def _turned(self, x: Tensor, matrix: Tensor) -> Tensor:
        return times(x.permute(0, 3, 2, 1), matrix).permute(0, 3, 2, 1)

    def targets(self, x: Tensor) -> Tensor:
        return self._turned(x, self.to_angles).flatten(1)[:, None] / self.span

    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        return [
            self.compress(self.head(self.targets(x).reshape(-1, *self.shape)).flatten(1))[:, None]
        ]

    def decode(self, code: Tensor, length_index: int, antennas: int) -> Tensor:
        image = self.tail(self.expand(code).reshape(-1, *self.shape))
        return self._turned(image * self.span, self.to_angles.T)

    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        return nn.ModuleList([self.head, self.compress]), nn.ModuleList([self.expand, self.tail])

    def start_encoder(self, targets: Batches, noise: float, run: TrainingRun) -> None:
        set_linear(self.compress, principal_rows(targets, self.compress.out_features))

    def expansion(self, length_index: int) -> nn.Linear:
        return self.expand

    def delicate_parameters(self, length_index: int) -> list[nn.Parameter]:
        return list(self.expand.parameters())


class _SingleRate(CodewordScheme):
    settings_type: ClassVar[type[Settings]] = SingleRateSettings
    multi_rate = False

    @abstractmethod
    def _bodies(self) -> tuple[nn.Module, nn.Module]: ...

    @abstractmethod
    def _paper_recipe(self, samples: int) -> Recipe: ...

    def _build(self, layout: Layout, settings: SingleRateSettings) -> ImageCodec:
        size = 2 * layout.array.antennas * self.window.taps
        values = size // (settings.ratio or USUAL_RATIO)
        if settings.bits and settings.ratio is None:
            values = min(size, (settings.bits[0] - self.side_bits) // self.structure.value_bits)
        return ImageCodec(
            layout.array, self.window.taps, max(1, values), *self._bodies(), self.is_warm
        )

    def _recipe(self, samples: int) -> Recipe:
        return (
            Recipe(3000, 32, 1e-2, validations=10) if self.is_warm else self._paper_recipe(samples)
        )


class CsiNet(_SingleRate):
    """One convolution and a linear layer; back, a linear layer and two residual blocks."""

    name = "csinet"

    def _bodies(self) -> tuple[nn.Module, nn.Module]:
        def refine_net() -> nn.Module:
            layers = (
                _convolution(*pair, (3, 3), pair[1] > 2) for pair in ((2, 8), (8, 16), (16, 2))
            )
            return nn.Sequential(Residual(*layers), nn.LeakyReLU(SLOPE))

        tail = nn.Sequential(refine_net(), refine_net(), same(2, 2, (3, 3)), nn.Sigmoid())
        return _convolution(2, 2, (3, 3)), tail

    def _paper_recipe(self, samples: int) -> Recipe:
        """1,000 epochs in batches of 200, at a constant rate."""
        return Recipe(5 * samples, 200, 1e-3, schedule=lambda _: 1.0)


class CrNet(_SingleRate):
    """CsiNet with convolutions of several shapes side by side."""

    name = "crnet"

    def _bodies(self) -> tuple[nn.Module, nn.Module]:
        def path(width: int, *kernels: tuple[int, int]) -> nn.Module:
            return nn.Sequential(
                *(_convolution(width if n else 2, width, k) for n, k in enumerate(kernels))
            )

        def block() -> nn.Module:
            paths = _SideBySide([path(7, (3, 3), (1, 9), (9, 1)), path(7, (1, 5), (5, 1))])
            return nn.Sequential(
                Residual(paths, _convolution(14, 2, (1, 1), False)), nn.LeakyReLU(SLOPE)
            )

        paths = _SideBySide([path(2, (3, 3), (1, 9), (9, 1)), path(2, (3, 3))])
        head = nn.Sequential(paths, _convolution(4, 2, (1, 1)))
        return head, nn.Sequential(_convolution(2, 2, (5, 5)), block(), block(), nn.Sigmoid())

    def _paper_recipe(self, samples: int) -> Recipe:
        """2,500 epochs in batches of 200, with a warm-up and a cosine."""
        return Recipe(25 * samples // 2, 200, 2e-3, schedule=cosine)
