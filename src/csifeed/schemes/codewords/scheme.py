"""What all codeword schemes share: the window, the quantiser, the rates and the counting."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.coding.gain import GainQuantizer, gain_bits
from csifeed.coding.trained_quantizer import TrainedQuantizer
from csifeed.schemes.base import Cost, Settings, largest_fitting
from csifeed.schemes.codewords.codec import Codec
from csifeed.schemes.codewords.fitting import fit_codec
from csifeed.schemes.codewords.swapping import SWAP_BITS, arrangements
from csifeed.schemes.counting import fft_work, multiply_adds, real_values
from csifeed.schemes.neural import NeuralScheme
from csifeed.schemes.pairs import conjugate_product
from csifeed.schemes.window import DelayWindow, WindowSettings
from csifeed.tensors import TINY, rows_per_batch
from csifeed.training.budget import Budget
from csifeed.training.loop import Recipe

# Fading and the elements' pattern spread the gains by less, and a network copes with that.
PATH_LOSS_DEVIATION_DB = 6.0


class ValueSettings(WindowSettings):
    value_bits: int | None = None  # 32 sends floats
    gain_bits: int | None = Field(None, ge=0, le=8)  # for the level; by default the data decides

    @field_validator("value_bits")
    @classmethod
    def _codable(cls, bits: int | None) -> int | None:
        if bits not in (None, *range(1, 9), FLOAT_BITS):
            raise ValueError("must be 1 to 8, or 32 for floats")
        return bits


class CodewordSettings(ValueSettings):
    swapping: bool = False


class WarmSettings(CodewordSettings):
    # "warm" starts from the best linear form of the network; "paper" trains as published.
    recipe: Literal["warm", "paper"] = "warm"


class CodewordScheme(NeuralScheme):
    settings_type: ClassVar[type[Settings]] = CodewordSettings
    usual_value_bits: ClassVar[int] = 4
    loss_weights: ClassVar[tuple[float, ...]] = (1.0,)
    orders: Tensor | None

    def __init__(self, layout: Layout, settings: CodewordSettings) -> None:
        super().__init__(layout, settings)
        assert settings.value_bits is not None
        self.pilot_spacing = settings.pilot_spacing
        self.up_to = "subband-scale" if layout.kind == "eigenvector" else "nothing"
        self.window = DelayWindow(layout, settings)
        self.codec = self._build(layout, settings)
        self.shapes = self.codec.code_shapes(layout.array.antennas)
        self.quantizers = nn.ModuleList(
            nn.Identity()
            if settings.value_bits == FLOAT_BITS
            else TrainedQuantizer(values, settings.value_bits)
            for _, values in self.shapes
        )
        orders = arrangements(layout.array, self.window.taps) if settings.swapping else None
        self.register_buffer("orders", orders, persistent=False)
        self.gain = GainQuantizer(settings.gain_bits or 0)
        self.sizes = [math.prod(s) * settings.value_bits + side_bits(settings) for s in self.shapes]
        self.settings = settings.replace(bits=settings.bits or tuple(sorted(self.sizes)))

    @abstractmethod
    def _build(self, layout: Layout, settings: Any) -> Codec: ...

    @abstractmethod
    def _recipe(self, samples: int) -> Recipe: ...

    @property
    def is_warm(self) -> bool:
        return getattr(self.settings, "recipe", None) == "warm"

    @property
    def label(self) -> str:
        return f"{self.name} (warm start)" if self.is_warm else self.name

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: CodewordSettings, budget: Budget
    ) -> Self:
        settings, layout = settings.with_window(training), training.layout
        # By default a value gets the usual bits, or fewer if the shortest report needs that.
        for value_bits in (
            [settings.value_bits] if settings.value_bits else range(cls.usual_value_bits, 0, -1)
        ):
            model = cls(layout, settings.replace(value_bits=value_bits))
            if min(model.sizes) <= model.rates[0]:
                break
        largest_fitting(model.sizes, model.rates[0], cls.name)
        window = model.window.to(budget.device)
        probe = window.taps_of(training.probe())
        if settings.gain_bits is None and model.settings.value_bits != FLOAT_BITS:
            model = model._with_gain_field(settings.bits, gain_bits(probe, PATH_LOSS_DEVIATION_DB))
        model.to(budget.device).gain.fit(probe)

        def images(h: Tensor) -> Tensor:
            return _images(model.gain.split(window.taps_of(h))[1]).cpu()

        x, held_back = training.gather(images), validation.gather(images, limit=1000)
        fit_codec(
            model.codec,
            model.quantizers,
            model._error,
            cls.loss_weights,
            (x, held_back),
            model._recipe(len(x)),
            model.is_warm,
            budget,
            cls.name,
        )
        return model

    def _with_gain_field(self, rates: tuple[int, ...], bits: int) -> Self:
        """This network with the level sent apart, unless a rate would then lose its codeword."""
        if not bits:
            return self
        other = type(self)(self.layout, self.settings.replace(bits=rates, gain_bits=bits))
        fits = all(other.sizes[self._rate(rate)] <= rate for rate in rates)
        return other if fits else self

    def _error(self, x: Tensor, estimate: Tensor) -> Tensor:
        """Each channel's truncated NMSE or, for eigenvectors, 1 - SGCS."""
        if self.up_to == "nothing":
            return (x - estimate).square().sum((1, 2, 3)) / (x.square().sum((1, 2, 3)) + TINY)
        a, b = (self.window.synthesise(image.permute(0, 2, 3, 1)) for image in (x, estimate))
        overlap = conjugate_product(a, b).sum(1).square().sum(-1)
        return 1 - (overlap / (a.square().sum((1, 3)) * b.square().sum((1, 3)) + 1e-12)).mean(1)

    def _rate(self, bits: int) -> int:
        return self.sizes.index(largest_fitting(self.sizes, bits, self.name))

    def widths(self, bits: int) -> list[int]:
        values = [self.settings.value_bits] * math.prod(self.shapes[self._rate(bits)])
        return (
            values + [SWAP_BITS] * self.settings.swapping + [self.gain.bits] * bool(self.gain.bits)
        )

    def terminal(self, observation: Tensor, bits: int) -> Tensor:
        level, shape = self.gain.split(self.window.analyse(observation))
        symbols = self._best_arrangement(_images(shape), self._rate(bits))
        return torch.cat([symbols, level.to(symbols.dtype)], 1) if self.gain.bits else symbols

    def _best_arrangement(self, x: Tensor, rate: int) -> Tensor:
        if self.orders is None:
            return self._symbols(x, rate)
        found, errors = [], []
        for choice, order in enumerate(self.orders):
            symbols = self._symbols(x.flatten(1)[:, order].view_as(x), rate)
            found.append(nn.functional.pad(symbols, (0, 1), value=choice))
            errors.append(self._error(x, self._image(found[-1], rate)))
        best = torch.stack(errors, 1).argmin(1)[:, None, None]
        return torch.stack(found, 1).gather(1, best.expand(-1, 1, found[0].shape[1]))[:, 0]

    def station(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        taps = self._image(symbols, self._rate(bits)).permute(0, 2, 3, 1)
        mean = self.window.synthesise(self.gain.join(symbols[:, -1].long(), taps))
        if self.up_to != "nothing":  # all subbands of an eigenvector have the same norm
            mean = mean * (mean.square().sum(3, keepdim=True).mean(1, keepdim=True) + TINY).rsqrt()
        return {"mean": mean}

    def _symbols(self, x: Tensor, rate: int) -> Tensor:
        code, quantizer = self.codec.encode(x, rate + 1)[rate], self.quantizers[rate]
        symbols = quantizer.indices(code) if isinstance(quantizer, TrainedQuantizer) else code
        return symbols.flatten(1)

    def _image(self, symbols: Tensor, rate: int) -> Tensor:
        shape, quantizer = self.shapes[rate], self.quantizers[rate]
        code = symbols[:, : math.prod(shape)].unflatten(1, shape)
        code = quantizer.values(code) if isinstance(quantizer, TrainedQuantizer) else code
        x = self.codec.decode(code, rate, self.layout.array.antennas)
        if self.orders is None:
            return x
        return (
            x.flatten(1)
            .gather(1, self.orders.argsort(1)[symbols[:, math.prod(shape)].long()])
            .view_as(x)
        )

    def truncate(self, h: Tensor) -> Tensor | None:
        return self.window.truncate(h)

    def _batch_size(self) -> int:
        # A convolution's activations are 16 times its input, and should stay in the cache.
        entries = 2**16 if self.device.type == "cpu" else 2**21
        size = rows_per_batch(self.layout.array.antennas * self.window.taps, entries)
        return min(size, rows_per_batch(self.layout.entries))

    def cost(self, bits: int | None = None) -> Cost:
        rate, antennas = self._rate(self.check_rate(bits)), self.layout.array.antennas
        x = torch.zeros(1, 2, antennas, self.window.taps, device=self.device)
        encoding = multiply_adds(lambda: self.codec.encode(x, rate + 1))
        code = torch.zeros(1, *self.shapes[rate], device=self.device)
        decoding = multiply_adds(lambda: self.codec.decode(code, rate, antennas))
        (encoder, decoder), quantizer = self.codec.halves(rate), self.quantizers[rate]
        terminal = [encoder, quantizer]
        if self.orders is not None:
            terminal, encoding = [*terminal, decoder], len(self.orders) * (encoding + decoding)
        transforms = antennas * (self.settings.window != "none")
        return Cost(
            terminal_parameters=real_values(*terminal),
            terminal_multiply_adds=encoding + transforms * fft_work(self.window.observed),
            station_parameters=real_values(decoder, quantizer),
            station_multiply_adds=decoding + transforms * fft_work(self.layout.subcarriers),
        )


def _images(taps: Tensor) -> Tensor:
    """`[sample, antenna, tap, 2]` as `[sample, 2, antenna, tap]`."""
    return taps.permute(0, 3, 1, 2).contiguous()


def side_bits(settings: CodewordSettings) -> int:
    """What a report holds beside its codeword."""
    return SWAP_BITS * settings.swapping + (settings.gain_bits or 0)


def values_within(settings: CodewordSettings) -> int:
    """How many values the one report length holds, for a network that can have any number."""
    assert settings.value_bits is not None
    return max(1, (settings.bits[0] - side_bits(settings)) // settings.value_bits)
