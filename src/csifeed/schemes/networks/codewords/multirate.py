"""CsiNet-SM and CsiNet-PM as SCEnet's paper uses them: its decoders, with square kernels."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn

from csifeed.algebra.principal import Batches, principal_rows
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Settings
from csifeed.schemes.networks.codewords.codec import set_identity, set_linear
from csifeed.schemes.networks.codewords.scenet import WARM_RECIPE, RefinedSettings, paper_recipe
from csifeed.schemes.networks.codewords.scheme import CodewordScheme
from csifeed.schemes.networks.codewords.segments import (
    LOSS_WEIGHTS,
    RATIOS,
    SLOPE,
    SegmentedCodec,
    same,
)
from csifeed.training.loop import Recipe
from csifeed.training.run import TrainingRun


class MultiRateCodec(SegmentedCodec):
    """Two 7 x 7 convolutions, then a chain of linear layers, or one whose leading outputs serve."""

    def __init__(self, antennas: int, taps: int, blocks: int, serial: bool, warm: bool) -> None:
        super().__init__(antennas, taps, (3, 3), blocks, warm)
        first, second, slope = same(1, 2, (7, 7)), same(2, 1, (7, 7)), 1.0 if warm else SLOPE
        self.features = nn.Sequential(first, nn.PReLU(init=slope), second, nn.PReLU(init=slope))
        sizes = [self.size // ratio for ratio in (1, *RATIOS[: len(RATIOS) if serial else 1])]
        self.chain = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        if warm:
            set_identity(second, *self.chain)
            # The second feature map keeps its random start, and is not yet used.
            nn.init.dirac_(first.weight[:1])
            nn.init.zeros_(first.bias)  # type: ignore[arg-type]

    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        segments = self.targets(x)
        code, codes = self.features(segments.reshape(-1, 1, *self.shape)).view_as(segments), []
        for length_index in range(length_count):
            code = (
                self.chain[length_index](code)
                if length_index < len(self.chain)
                else code[..., : code.shape[2] // 2]
            )
            codes.append(code)
        return codes

    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        return nn.ModuleList([self.features, self.chain[: length_index + 1]]), self.decoders[
            length_index
        ]

    def start_encoder(self, targets: Batches, noise: float, run: TrainingRun) -> None:
        set_linear(self.chain[0], principal_rows(targets, self.size // 2))  # type: ignore[arg-type]


class SerialCsiNet(CodewordScheme):
    """Each shorter codeword is a linear map of the last."""

    name = "csinet-sm"
    settings_type: ClassVar[type[Settings]] = RefinedSettings
    loss_weights = LOSS_WEIGHTS
    serial: ClassVar[bool] = True

    def _build(self, layout: Layout, settings: RefinedSettings) -> MultiRateCodec:
        antennas, taps = layout.array.antennas, self.window.taps
        return MultiRateCodec(antennas, taps, settings.refine_blocks, self.serial, self.is_warm)

    def _recipe(self, samples: int) -> Recipe:
        return replace(WARM_RECIPE, steps=800) if self.is_warm else paper_recipe(samples)


class ParallelCsiNet(SerialCsiNet):
    """Each shorter codeword is the first half of the last."""

    name = "csinet-pm"
    serial = False
