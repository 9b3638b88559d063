"""What all codeword schemes share: the window, the quantiser, the rates and the counting."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from csifeed.algebra.real_pairs import conjugate_product
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.coding.gain import GainQuantizer, gain_bits
from csifeed.coding.trained_quantizer import TrainedQuantizer
from csifeed.schemes.base import Settings, largest_fitting, require_bits
from csifeed.schemes.model import Cost, End
from csifeed.schemes.networks.codewords.codec import Codec
from csifeed.schemes.networks.codewords.fitting import DELICATE_RATE, fit_codec, train_codec
from csifeed.schemes.networks.codewords.swapping import SWAP_BITS, arrangements
from csifeed.schemes.networks.neural import NeuralScheme
from csifeed.schemes.shared.counting import fft_work, multiply_adds, real_values
from csifeed.schemes.shared.window import DelayWindow, ValueSettings, ValueStructure
from csifeed.tensors import TINY, rows_per_batch
from csifeed.training.loop import Recipe
from csifeed.training.run import TrainingRun

# Fading and the elements' pattern spread the gains by less, and a network copes with that.
PATH_LOSS_DEVIATION_DB = 6.0


class CodewordSettings(ValueSettings):
    swapping: bool = False


class WarmSettings(CodewordSettings):
    # "warm" starts from the best linear form of the network; "paper" trains as published.
    recipe: Literal["warm", "paper"] = "warm"


class CodewordScheme(NeuralScheme):
    settings_type: ClassVar[type[Settings]] = CodewordSettings
    structure_type = ValueStructure
    usual_value_bits: ClassVar[int] = 4
    loss_weights: ClassVar[tuple[float, ...]] = (1.0,)
    orders: Tensor | None

    def __init__(
        self, layout: Layout, settings: CodewordSettings, structure: ValueStructure
    ) -> None:
        """With no `structure.bits`, the lengths are those of the network's own codewords."""
        super().__init__(layout, settings, structure)
        value_bits = structure.value_bits
        assert value_bits is not None
        self.pilot_spacing = settings.pilot_spacing
        self.up_to = "subband-scale" if layout.kind == "eigenvector" else "nothing"
        self.window = DelayWindow(layout, settings, structure.taps, structure.offset)
        self.codec = self._build(layout, settings)
        self.shapes = self.codec.code_shapes(layout.array.antennas)
        self.quantizers = nn.ModuleList(
            nn.Identity() if value_bits == FLOAT_BITS else TrainedQuantizer(values, value_bits)
            for _, values in self.shapes
        )
        orders = arrangements(layout.array, self.window.taps) if settings.swapping else None
        self.register_buffer("orders", orders, persistent=False)
        self.gain = GainQuantizer(structure.gain_bits)
        self.sizes = [math.prod(shape) * value_bits + self._side_bits for shape in self.shapes]
        self.structure = structure.replace(bits=structure.bits or tuple(sorted(self.sizes)))

    @property
    def _side_bits(self) -> int:
        """What a report holds beside its codeword."""
        return SWAP_BITS * self.settings.swapping + self.structure.gain_bits

    @property
    def values_in_report(self) -> int:
        """How many values the one report length holds, for a network that can have any number."""
        require_bits(self.settings, self.name)
        return max(1, (self.settings.bits[0] - self._side_bits) // self.structure.value_bits)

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
        cls, training: Channels, validation: Channels, settings: CodewordSettings, run: TrainingRun
    ) -> Self:
        place = settings.window_for(training)
        # By default a value gets the usual bits, or fewer if the shortest report needs that.
        for value_bits in (
            [settings.value_bits] if settings.value_bits else range(cls.usual_value_bits, 0, -1)
        ):
            structure = ValueStructure(
                bits=settings.bits,
                value_bits=value_bits,
                gain_bits=settings.gain_bits or 0,
                **place,
            )
            model = cls(training.layout, settings, structure)
            if min(model.sizes) <= model.rates[0]:
                break
        largest_fitting(model.sizes, model.rates[0], cls.name)
        window = model.window.to(run.device)
        probe = window.taps_of(training.probe())
        if settings.gain_bits is None and value_bits != FLOAT_BITS:
            model = model._with_gain_field(gain_bits(probe, PATH_LOSS_DEVIATION_DB))
        model.to(run.device).gain.fit(probe)

        data = model._images_of(training, validation)
        parts = model.codec, model.quantizers, model._error, cls.loss_weights
        fit_codec(*parts, data, model._recipe(len(data[0])), model.is_warm, run, cls.name)
        return model

    def _images_of(self, training: Channels, validation: Channels) -> tuple[Tensor, Tensor]:
        def images(h: Tensor) -> Tensor:
            return _images(self.gain.split(self.window.taps_of(h.to(self.device)))[1]).cpu()

        return training.gather(images), validation.gather(images, limit=1000)

    def _with_gain_field(self, bits: int) -> Self:
        """This network with the level sent apart, unless a length would then lose its codeword."""
        if not bits:
            return self
        structure = self.structure.replace(bits=self.settings.bits, gain_bits=bits)
        other = type(self)(self.layout, self.settings, structure)
        fits = all(other.sizes[self._length_index(length)] <= length for length in structure.bits)
        return other if fits else self

    def own_modules(self, end: End) -> list[nn.Module]:
        halves = [self.codec.halves(index) for index in range(len(self.shapes))]
        known = set(self.modules())
        found = (module for pair in halves for module in pair[end == "station"].modules())
        return [module for module in dict.fromkeys(found) if module in known]

    def private_tensors(self, end: End) -> list[str]:
        # A terminal that tries arrangements decodes each of them.
        return [] if end == "station" and self.settings.swapping else super().private_tensors(end)

    def _train_further(
        self, modules: nn.Module, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        data = self._images_of(training, validation)
        recipe = self._recipe(len(data[0]))
        if self.is_warm:  # its large steps are for layers that start from zero
            recipe = replace(recipe, learning_rate=recipe.learning_rate * DELICATE_RATE)
        parts = self.codec, self.quantizers, self._error, self.loss_weights
        train_codec(*parts, modules, data, recipe, run, self.name)

    def _error(self, x: Tensor, estimate: Tensor) -> Tensor:
        """Each channel's truncated NMSE or, for eigenvectors, 1 - SGCS."""
        if self.up_to == "nothing":
            return (x - estimate).square().sum((1, 2, 3)) / (x.square().sum((1, 2, 3)) + TINY)
        a, b = (self.window.synthesise(image.permute(0, 2, 3, 1)) for image in (x, estimate))
        overlap = conjugate_product(a, b).sum(1).square().sum(-1)
        return 1 - (overlap / (a.square().sum((1, 3)) * b.square().sum((1, 3)) + 1e-12)).mean(1)

    def _length_index(self, bits: int) -> int:
        return self.sizes.index(largest_fitting(self.sizes, bits, self.name))

    def widths(self, bits: int) -> list[int]:
        values = [self.structure.value_bits] * math.prod(self.shapes[self._length_index(bits)])
        return (
            values + [SWAP_BITS] * self.settings.swapping + [self.gain.bits] * bool(self.gain.bits)
        )

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        level, shape = self.gain.split(self.window.analyse(observation))
        symbols = self._best_arrangement(_images(shape), self._length_index(bits))
        return torch.cat([symbols, level.to(symbols.dtype)], 1) if self.gain.bits else symbols

    def _best_arrangement(self, x: Tensor, length_index: int) -> Tensor:
        if self.orders is None:
            return self._symbols(x, length_index)
        found, errors = [], []
        for choice, order in enumerate(self.orders):
            symbols = self._symbols(x.flatten(1)[:, order].view_as(x), length_index)
            found.append(nn.functional.pad(symbols, (0, 1), value=choice))
            errors.append(self._error(x, self._image(found[-1], length_index)))
        best = torch.stack(errors, 1).argmin(1)[:, None, None]
        return torch.stack(found, 1).gather(1, best.expand(-1, 1, found[0].shape[1]))[:, 0]

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        taps = self._image(symbols, self._length_index(bits)).permute(0, 2, 3, 1)
        mean = self.window.synthesise(self.gain.join(symbols[:, -1].long(), taps))
        if self.up_to != "nothing":  # all subbands of an eigenvector have the same norm
            mean = mean * (mean.square().sum(3, keepdim=True).mean(1, keepdim=True) + TINY).rsqrt()
        return {"mean": mean}

    def _symbols(self, x: Tensor, length_index: int) -> Tensor:
        code, quantizer = (
            self.codec.encode(x, length_index + 1)[length_index],
            self.quantizers[length_index],
        )
        symbols = quantizer.indices(code) if isinstance(quantizer, TrainedQuantizer) else code
        return symbols.flatten(1)

    def _image(self, symbols: Tensor, length_index: int) -> Tensor:
        shape, quantizer = self.shapes[length_index], self.quantizers[length_index]
        code = symbols[:, : math.prod(shape)].unflatten(1, shape)
        code = quantizer.values(code) if isinstance(quantizer, TrainedQuantizer) else code
        x = self.codec.decode(code, length_index, self.layout.array.antennas)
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
        length_index, antennas = (
            self._length_index(self.check_length(bits)),
            self.layout.array.antennas,
        )
        x = torch.zeros(1, 2, antennas, self.window.taps, device=self.device)
        encoding = multiply_adds(lambda: self.codec.encode(x, length_index + 1))
        code = torch.zeros(1, *self.shapes[length_index], device=self.device)
        decoding = multiply_adds(lambda: self.codec.decode(code, length_index, antennas))
        (encoder, decoder), quantizer = (
            self.codec.halves(length_index),
            self.quantizers[length_index],
        )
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
