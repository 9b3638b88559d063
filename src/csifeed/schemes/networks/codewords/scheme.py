"""What all codeword schemes share: the window, the quantiser, the rates and the counting."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.coding.codeword_quantizers import Floats, Quantizer
from csifeed.coding.gain import GainQuantizer, gain_bits
from csifeed.coding.trained_quantizer import TrainedQuantizer
from csifeed.schemes.base import Settings, largest_fitting
from csifeed.schemes.counting import fft_work, multiply_adds, real_values
from csifeed.schemes.model import Cost, End
from csifeed.schemes.networks.blocks import module_list
from csifeed.schemes.networks.codewords.alignment import Alignment
from csifeed.schemes.networks.codewords.codec import Codec
from csifeed.schemes.networks.codewords.fitting import DELICATE_RATE, start_codec, train_codec
from csifeed.schemes.networks.codewords.objective import Objective
from csifeed.schemes.networks.codewords.settings import CodewordSettings, CodewordStructure
from csifeed.schemes.networks.codewords.swapping import SWAP_BITS, arrangements
from csifeed.schemes.networks.neural import NeuralScheme
from csifeed.schemes.shared.mirror import gather_with_images
from csifeed.schemes.shared.window import DelayWindow
from csifeed.tensors import TINY, rows_per_batch
from csifeed.training.loop import Recipe
from csifeed.training.run import TrainingRun

# Fading and the elements' pattern spread the gains by less, and a network copes with that.
PATH_LOSS_DEVIATION_DB = 6.0
UNSTATED_LENGTH = 128  # what the alignment is sized for, where the network fixes the lengths


class CodewordScheme(NeuralScheme):
    """A report holds the codeword's symbols, the arrangement, the alignment and the level."""

    settings_type: ClassVar[type[Settings]] = CodewordSettings
    structure_type = CodewordStructure
    usual_value_bits: ClassVar[int] = 4
    usual_lengths: ClassVar[tuple[int, ...]] = ()
    uniform: ClassVar[bool] = False
    loss_weights: ClassVar[tuple[float, ...] | None] = None
    orders: Tensor | None

    def __init__(
        self, layout: Layout, settings: CodewordSettings, structure: CodewordStructure
    ) -> None:
        """With no `structure.bits`, the lengths are those of the network's own codewords."""
        super().__init__(layout, settings, structure)
        self.pilot_spacing = settings.pilot_spacing
        self.up_to = "subband-scale" if layout.kind == "eigenvector" else "nothing"
        self.window = DelayWindow(layout, settings, structure.taps, structure.offset)
        self.alignment = (
            Alignment(layout, structure.alignment, self.pilot_spacing)
            if structure.alignment
            else None
        )
        self.gain = GainQuantizer(structure.gain_bits)
        self.codec = self._build(layout, settings)
        self.shapes = self.codec.code_shapes(layout.array.antennas)
        self.quantizers = module_list(map(self._quantizer, range(len(self.shapes))))
        orders = arrangements(layout.array, self.window.taps) if settings.swapping else None
        self.register_buffer("orders", orders, persistent=False)
        self.sizes = [sum(self._widths(index)) for index in range(len(self.shapes))]
        self.structure = structure.replace(bits=structure.bits or tuple(sorted(self.sizes)))

    @property
    def _side_widths(self) -> list[int]:
        aligning = self.alignment.widths if self.alignment else []
        widths = [SWAP_BITS * self.settings.swapping, *aligning, self.gain.bits]
        return [width for width in widths if width]

    @property
    def side_bits(self) -> int:
        """What a report holds beside its codeword."""
        return sum(self._side_widths)

    @property
    def sends_level_apart(self) -> bool:
        """Whether it may, where the data has path loss."""
        return True

    def _quantizer(self, length_index: int) -> Quantizer:
        bits = self.structure.value_bits
        return (
            Floats() if bits == FLOAT_BITS else TrainedQuantizer(self.shapes[length_index][1], bits)
        )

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
        layout, lengths, alignment = training.layout, settings.bits or cls.usual_lengths, None
        if settings.align:
            shortest = min(lengths, default=UNSTATED_LENGTH)
            alignment = Alignment.fit(training.probe(), layout, settings.pilot_spacing, shortest)
        structure = CodewordStructure(
            bits=lengths,
            value_bits=None,
            gain_bits=settings.gain_bits or 0,
            alignment=alignment.bits if alignment else None,
            uniform=cls.uniform,
            **settings.window_for(training, settings.align),
        )
        # By default a value gets the usual bits, or fewer if the shortest report needs that.
        for value_bits in (
            [settings.value_bits] if settings.value_bits else range(cls.usual_value_bits, 0, -1)
        ):
            model = cls(layout, settings, structure := structure.replace(value_bits=value_bits))
            if min(model.sizes) <= model.rates[0]:
                break
        largest_fitting(model.sizes, model.rates[0], cls.name)
        model.alignment = alignment
        probe = model._taps(torch.view_as_real(training.probe()[..., :: model.pilot_spacing]))[1]
        if settings.gain_bits is None and model.sends_level_apart and value_bits != FLOAT_BITS:
            wanted = gain_bits(probe, PATH_LOSS_DEVIATION_DB)
            model = model._with_gain_field(structure.replace(gain_bits=wanted))
        model.alignment = alignment
        model.gain.fit(probe)
        model.to(run.device)._train(model.images_of(training, validation), run)
        return model

    def _with_gain_field(self, structure: CodewordStructure) -> Self:
        """This network with the level sent apart, unless a length would then lose its codeword."""
        if not structure.gain_bits:
            return self
        other = type(self)(self.layout, self.settings, structure)
        kept = len(other.sizes) == len(self.sizes)
        fits = kept and all(other.sizes[self.length_index(n)] <= n for n in structure.bits)
        return other if fits else self

    def _train(self, data: tuple[Tensor, Tensor], run: TrainingRun) -> None:
        objective, recipe = self.objective(), self.recipe(len(data[0]))
        parameters = start_codec(objective, data[0], recipe, self.is_warm, run)
        train_codec(objective, self, data, recipe, run, self.name, parameters)

    def recipe(self, samples: int) -> Recipe:
        return replace(self._recipe(samples), optimizer=self.settings.optimizer)

    def objective(self) -> Objective:
        return Objective(self.codec, self.quantizers, self.error, self.loss_weights)

    def images_of(self, training: Channels, validation: Channels) -> tuple[Tensor, Tensor]:
        if not self.settings.mirror:
            x = training.gather(self.images)
        else:  # the alignment undoes a swap of the polarisations
            x = gather_with_images(training, self.images, swap_polarizations=not self.alignment)
        return x, validation.gather(self.images, limit=1000)

    def images(self, h: Tensor) -> Tensor:
        """What the network sees of complex channels: `[sample, 2, antenna, tap]`, on the CPU."""
        y = torch.view_as_real(h[..., :: self.pilot_spacing].to(self.device))
        return _images(self.gain.split(self._taps(y)[1])[1]).cpu()

    def _taps(self, observation: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The alignment's indices, and the taps behind it."""
        y = self.window.phased(observation)
        indices, y = self.alignment.split(y) if self.alignment else ({}, y)
        return indices, self.window.transform(y)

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
        data = self.images_of(training, validation)
        recipe = self.recipe(len(data[0]))
        if self.is_warm:  # its large steps are for layers that start from zero
            recipe = replace(recipe, learning_rate=recipe.learning_rate * DELICATE_RATE)
        train_codec(self.objective(), modules, data, recipe, run, self.name)

    def error(self, x: Tensor, decoded: Tensor) -> Tensor:
        """Each channel's truncated NMSE or, for eigenvectors, 1 - SGCS."""
        estimate = decoded[..., : self.window.taps]
        if self.up_to == "nothing":
            return (x - estimate).square().sum((1, 2, 3)) / (x.square().sum((1, 2, 3)) + TINY)
        a, b = (self.window.synthesise(image.permute(0, 2, 3, 1)) for image in (x, estimate))
        (a_real, a_imag), (b_real, b_imag) = a.unbind(3), b.unbind(3)
        overlap = (a_real * b_real + a_imag * b_imag).sum(1).square()
        overlap = overlap + (a_real * b_imag - a_imag * b_real).sum(1).square()
        return 1 - (overlap / (a.square().sum((1, 3)) * b.square().sum((1, 3)) + 1e-12)).mean(1)

    def length_index(self, bits: int) -> int:
        return self.sizes.index(largest_fitting(self.sizes, bits, self.name))

    def widths(self, bits: int) -> list[int]:
        return self._widths(self.length_index(bits))

    def _widths(self, length_index: int) -> list[int]:
        bits = self.quantizers[length_index].bits
        return [bits] * self._symbol_count(length_index) + self._side_widths

    def _symbol_count(self, length_index: int) -> int:
        return math.prod(self.shapes[length_index]) // self.quantizers[length_index].dimension

    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        indices, taps = self._taps(observation)
        level, shape = self.gain.split(taps)
        symbols = self._best_arrangement(_images(shape), self.length_index(bits))
        side = [index[:, None] for index in indices.values()] + [level] * bool(self.gain.bits)
        return torch.cat([symbols, *(field.to(symbols.dtype) for field in side)], 1)

    def _best_arrangement(self, x: Tensor, length_index: int) -> Tensor:
        if self.orders is None:
            return self._symbols(x, length_index)
        found, errors = [], []
        for choice, order in enumerate(self.orders):
            symbols = self._symbols(x.flatten(1)[:, order].view_as(x), length_index)
            found.append(nn.functional.pad(symbols, (0, 1), value=choice))
            errors.append(self.error(x, self._image(found[-1], length_index)))
        best = torch.stack(errors, 1).argmin(1)[:, None, None]
        return torch.stack(found, 1).gather(1, best.expand(-1, 1, found[0].shape[1]))[:, 0]

    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        index = self.length_index(bits)
        names = self.alignment.names if self.alignment else []
        first = self._symbol_count(index) + self.settings.swapping
        indices = {name: symbols[:, first + n].long() for n, name in enumerate(names)}
        decoded = self._image(symbols, index).permute(0, 2, 3, 1)
        return self._belief(decoded, indices, symbols[:, -1].long(), index)

    def _belief(
        self, decoded: Tensor, indices: dict[str, Tensor], level: Tensor, length_index: int
    ) -> dict[str, Tensor]:
        mean = self._on_grid(indices, self.gain.join(level, decoded[:, :, : self.window.taps]))
        if self.up_to != "nothing":  # all subbands of an eigenvector have the same norm
            mean = mean * (mean.square().sum(3, keepdim=True).mean(1, keepdim=True) + TINY).rsqrt()
        return {"mean": mean}

    def _on_grid(self, indices: dict[str, Tensor], taps: Tensor) -> Tensor:
        """The inverse of `_taps`."""
        h = self.window.synthesise(taps)
        return self.alignment.join(indices, h) if self.alignment else h

    def _symbols(self, x: Tensor, length_index: int) -> Tensor:
        code = self.codec.encode(x, length_index + 1)[length_index]
        return self.quantizers[length_index].indices(code).flatten(1)

    def _image(self, symbols: Tensor, length_index: int) -> Tensor:
        count, segments = self._symbol_count(length_index), self.shapes[length_index][0]
        code = self.quantizers[length_index].values(symbols[:, :count].unflatten(1, (segments, -1)))
        x = self.codec.decode(code, length_index, self.layout.array.antennas)
        if self.orders is None:
            return x
        return x.flatten(1).gather(1, self.orders.argsort(1)[symbols[:, count].long()]).view_as(x)

    def truncate(self, h: Tensor) -> Tensor | None:
        if self.window.to_taps is None or h.shape[2] == 1:
            return None
        y = torch.view_as_real(h[..., :: self.pilot_spacing].to(self.device))
        return torch.view_as_complex(self._on_grid(*self._taps(y)))

    def _batch_size(self) -> int:
        # A convolution's activations are 16 times its input, and should stay in the cache.
        entries = 2**16 if self.device.type == "cpu" else 2**21
        size = rows_per_batch(self.layout.array.antennas * self.window.taps, entries)
        return min(size, rows_per_batch(self.layout.entries))

    def cost(self, bits: int | None = None) -> Cost:
        index, antennas = self.length_index(self.check_length(bits)), self.layout.array.antennas
        seen, zeros = self.observation_shape[0], partial(torch.zeros, device=self.device)
        encoding = multiply_adds(lambda: self._symbols(zeros(1, 2, seen, self.window.taps), index))
        decoding = multiply_adds(
            lambda: self.codec.decode(zeros(1, *self.shapes[index]), index, antennas)
        )
        (encoder, decoder), quantizer = self.codec.halves(index), self.quantizers[index]
        shared: list[nn.Module] = [quantizer]
        terminal = [encoder]
        if self.orders is not None:
            terminal, encoding = [encoder, decoder], len(self.orders) * (encoding + decoding)
        if alignment := self.alignment:
            shared.append(alignment)
            encoding += multiply_adds(lambda: alignment.split(zeros(1, *self.observation_shape, 2)))
        windowed = self.settings.window != "none"
        return Cost(
            terminal_parameters=real_values(*terminal, *shared),
            terminal_multiply_adds=encoding + windowed * seen * fft_work(self.window.observed),
            station_parameters=real_values(decoder, *shared),
            station_multiply_adds=decoding
            + windowed * antennas * fft_work(self.layout.subcarriers),
        )


def _images(taps: Tensor) -> Tensor:
    """`[sample, antenna, tap, 2]` as `[sample, 2, antenna, tap]`."""
    return taps.permute(0, 3, 1, 2).contiguous()
