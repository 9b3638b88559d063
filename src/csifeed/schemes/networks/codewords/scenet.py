"""SCEnet: a successive convolutional encoder of about 200 weights, for four ratios."""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from csifeed.algebra.principal import Batches, moment
from csifeed.array import Array
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings
from csifeed.schemes.networks.codewords.codec import set_identity
from csifeed.schemes.networks.codewords.scheme import CodewordScheme
from csifeed.schemes.networks.codewords.segments import (
    LOSS_WEIGHTS,
    RATIOS,
    SLOPE,
    SegmentedCodec,
    same,
)
from csifeed.schemes.networks.codewords.settings import WarmSettings
from csifeed.training.loop import Recipe
from csifeed.training.run import TrainingRun

STARTS, SOLVER_ITERATIONS = 6, 400
# The warm start minimises a weighted sum of decibels, which leans to ratio 2 as eq. (12) does.
DECIBEL_WEIGHTS = (4.0, 1.5, 1.0, 1.0)
WARM_RECIPE = Recipe(steps=2000, batch_size=32, learning_rate=1e-2, validations=8)


def paper_recipe(samples: int) -> Recipe:
    """1,000 epochs in batches of 200, with the learning rate halved after 300."""
    return Recipe(5 * samples, 200, 1e-3, schedule=lambda progress: 1.0 if progress < 0.3 else 0.5)


class RefinedSettings(WarmSettings):
    refine_blocks: int = Field(5, ge=0, le=64)


class SceNetSettings(RefinedSettings):
    segment: int = Field(2, ge=1, le=256)  # K


class DownSizing(nn.Module):
    """An FCDS block on segments `[sample, segment, entry]`; SCEnet-Dense adds a linear layer."""

    def __init__(self, segment: int, taps: int, dense: bool, warm: bool) -> None:
        super().__init__()
        self.taps, size, slope = taps, segment * taps // 2, 1.0 if warm else SLOPE
        self.filters = nn.Sequential(
            *(same(1, 2, (1, 7)), nn.PReLU(init=slope), same(2, 2, (1, 5)), nn.PReLU(init=slope)),
            *(same(2, 1, (1, 3), stride=2), nn.PReLU(init=slope)),
        )
        self.dense = nn.Linear(size, size) if dense else nn.Identity()
        if warm and isinstance(self.dense, nn.Linear):
            set_identity(self.dense)

    def forward(self, x: Tensor) -> Tensor:
        halved = self.filters(x.flatten(1).unflatten(1, (1, -1, self.taps)))
        return self.dense(halved.flatten(1).unflatten(1, (x.shape[1], -1)))


class SceNetCodec(SegmentedCodec):
    def __init__(self, segment: int, taps: int, blocks: int, dense: bool, warm: bool) -> None:
        super().__init__(segment, taps, (1, 3), blocks, warm)
        self.encoder = nn.ModuleList(
            DownSizing(segment, 2 * self.shape[1] // ratio, dense, warm) for ratio in RATIOS
        )

    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        return _successive(self.encoder[:length_count], self.targets(x))

    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        return self.encoder[: length_index + 1], self.decoders[length_index]

    def start_encoder(self, targets: Batches, noise: float, run: TrainingRun) -> None:
        """Fit the filters against least-squares decoders, which needs only the rows' covariance."""
        segment, taps = self.shape
        covariance = moment(targets())
        rows = covariance.view(segment, taps, segment, taps).diagonal(dim1=0, dim2=2).sum(-1)
        found = []
        # The filters have poor local optima, so several starts compete.
        for _ in range(run.rounds(STARTS)):
            blocks = nn.ModuleList(DownSizing(1, 2 * taps // r, False, True) for r in RATIOS).to(
                rows
            )
            found.append((_solve(blocks, nn.Conv2d, rows, noise, run), blocks))
            if run.expired:
                break
        self.encoder.load_state_dict(
            min(found, key=lambda pair: pair[0])[1].state_dict(), strict=False
        )
        if any(isinstance(module, nn.Linear) for module in self.encoder.modules()):
            _solve(self.encoder.double(), nn.Linear, covariance, noise, run)
            self.encoder.float()


def _successive(blocks: Any, x: Tensor) -> list[Tensor]:
    codes = []
    for block in blocks:
        codes.append(x := block(x))
    return codes


def _solve(
    blocks: nn.ModuleList, kind: type, covariance: Tensor, noise: float, run: TrainingRun
) -> float:
    """Optimise the weights of the layers of one `kind` while the encoder is linear."""
    layers: list[Any] = [module for module in blocks.modules() if isinstance(module, kind)]
    for layer in layers:
        nn.init.zeros_(layer.bias)
    basis = torch.eye(len(covariance)).to(covariance)[None]
    # The work of a step grows with the cube of the segment's size.
    iterations = run.rounds(max(20, min(SOLVER_ITERATIONS, 2**33 // len(covariance) ** 3)))
    solver = torch.optim.LBFGS(
        [layer.weight for layer in layers],
        max_iter=iterations,
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        solver.zero_grad()
        total = covariance.new_zeros(())
        for weight, code in zip(DECIBEL_WEIGHTS, _successive(blocks, basis), strict=True):
            cross = covariance @ code[0]
            seen = code[0].T @ cross
            seen = seen + (noise * seen.diagonal() + 1e-30).diag()
            left = 1 - (torch.linalg.solve(seen, cross.T) * cross.T).sum()
            total = total + weight * left.clamp_min(1e-9).log()
        total.backward()
        return total

    solver.step(objective)
    value = objective().item()
    blocks.zero_grad()
    if kind is nn.Conv2d:
        # Each layer's scale is free. At unit gain the later steps of Adam mean the same for all.
        with torch.no_grad():
            for layer in layers:
                layer.weight *= len(layer.weight) ** 0.5 / layer.weight.norm()
    return value


class SceNet(CodewordScheme):
    """Four report lengths from one chain of tiny convolutions, shared by all pairs of antennas."""

    name = "scenet"
    settings_type: ClassVar[type[Settings]] = SceNetSettings
    loss_weights = LOSS_WEIGHTS
    dense: ClassVar[bool] = False

    def _build(self, layout: Layout, settings: SceNetSettings) -> SceNetCodec:
        return SceNetCodec(
            settings.segment, self.window.taps, settings.refine_blocks, self.dense, self.is_warm
        )

    def _recipe(self, samples: int) -> Recipe:
        return WARM_RECIPE if self.is_warm else paper_recipe(samples)

    def for_array(self, array: str | Array) -> Self:
        if self.alignment is not None:
            raise CsifeedError("with align=True a model keeps the beams of its own array")
        layout = self.layout.replace(array=Array.parse(array))
        with torch.random.fork_rng(devices=[]):
            other = type(self)(
                layout, self.settings.replace(bits=()), self.structure.replace(bits=())
            )
        other.codec = self.codec
        other.quantizers = self.quantizers
        other.gain = self.gain
        other.trained_on, other.training_data = self.trained_on, self.training_data
        return other.to(self.device).eval()


class DenseSceNet(SceNet):
    """SCEnet with a linear layer after each down-sizing block."""

    name = "scenet-dense"
    dense = True
