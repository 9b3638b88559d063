"""What a report says, as integers, and its entropy-coded form."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from csifeed.coding.components import GROUPS, Components
from csifeed.coding.entropy import Reader, Writer, finished
from csifeed.coding.entropy_quantizer import EntropyQuantizer
from csifeed.coding.quantizers import nearest_log
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.structure import TapStructure

Batch = TypeVar("Batch")

LEVELS = 64  # the first tap's energy over the squared step, in 1.5 dB; 0 is an empty report
STRENGTHS = LEVELS // 2  # the same for every tap, in 3 dB; 0 ends the taps
GAINS, UNIT_GAIN = 80, 40  # the first tap's energy is 2^(gain - UNIT_GAIN)
LENGTH_CLASSES = 32
POSITIONS = 4
UNCODED = -100  # a scale below all others


@dataclass(frozen=True)
class Message:
    """A batch of reports. Taps from `counts` on are not part of a report."""

    levels: Tensor  # [sample]
    gains: Tensor
    beams: Tensor
    counts: Tensor
    strengths: Tensor  # [sample, tap]
    delays: Tensor
    labels: Tensor
    indices: Tensor  # [sample, tap, coefficient, real and imaginary]

    @property
    def present(self) -> Tensor:
        return torch.arange(self.labels.shape[1], device=self.labels.device) < self.counts[:, None]

    def where(self, chosen: Tensor, other: Self) -> Self:
        """This batch's reports where `chosen`, else the other's."""
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*(a.where(chosen.view(-1, *[1] * (a.ndim - 1)), b) for a, b in pairs))


def rows_of(batch: Batch, rows: Tensor) -> Batch:
    """Some rows of a dataclass of tensors."""
    return type(batch)(**{name: values[rows] for name, values in vars(batch).items()})


def length_class(bits: int) -> int:
    """Budgets within a third of an octave share the table of levels."""
    return min(LENGTH_CLASSES - 1, max(0, (bits**3).bit_length() - 12))


def gains_of(energies: Tensor) -> Tensor:
    levels = torch.exp2(torch.arange(GAINS, device=energies.device) - UNIT_GAIN)
    return nearest_log(energies, levels)


def steps_of(levels: Tensor, gains: Tensor) -> Tensor:
    return torch.exp2((2 * (gains - UNIT_GAIN) - levels) / 4)


def tap_scales(levels: Tensor, strengths: Tensor) -> Tensor:
    """The scale `[..., tap]` of a coefficient with the offset 0."""
    return 2 * strengths + (levels & 1)[..., None] - 2


class Syntax(nn.Module):
    """The order of a report's symbols, and the integer tables that code them.

    With `pinned`, the first coefficient of the first tap is known and is not sent.
    """

    def __init__(self, structure: TapStructure, size: int, beams: int, pinned: bool) -> None:
        """`size` counts a tap's coefficients."""
        super().__init__()
        components, grid = structure.components, structure.grid
        self.taps, self.grid, self.pinned = structure.taps, grid, pinned
        self.relative_delays = structure.relative_delays
        self.components = Components(components, size)
        self.quantizer = EntropyQuantizer(structure.states)
        self.level = Table(LENGTH_CLASSES, LEVELS)
        self.gain = Table(1, GAINS)
        self.beam = Table(1, beams)
        self.strength = Table(2 * STRENGTHS, STRENGTHS)  # given the last, and if that is the first
        self.delay = Table(POSITIONS, grid)
        self.label = Table(GROUPS + 1, components)  # given the last label's group

    def borrow(self, components: Components) -> None:
        """Use the components of another syntax, which alone stores them."""
        del self.components
        vars(self)["components"] = components

    def scales(self, levels: Tensor, strengths: Tensor, labels: Tensor) -> Tensor:
        """`[..., tap, coefficient, 1]`. Only integers enter, so both ends agree exactly."""
        scales = tap_scales(levels, strengths)[..., None] + self.components.offsets[labels]
        if self.pinned:
            scales[..., 0, 0] = UNCODED
        return scales[..., None]

    def label_contexts(self, labels: Tensor) -> Tensor:
        return nn.functional.pad(self.components.groups[labels[:, :-1]], (1, 0), value=GROUPS)

    def delay_contexts(self, delays: Tensor) -> Tensor:
        return torch.arange(delays.shape[1], device=delays.device).clamp_max(POSITIONS - 1)

    def delay_symbols(self, delays: Tensor, sign: int = -1) -> Tensor:
        """What is sent of `delays`; with `sign=1`, the way back."""
        first = delays[:, :1]
        later = (delays[:, 1:] + sign * self.relative_delays * first) % self.grid
        return torch.cat([first, later], 1)

    def side_lengths(self, gains: Tensor, beams: Tensor, delays: Tensor, labels: Tensor) -> Tensor:
        """The bits `[sample, tap]` of each delay and label, with the gain and beam in the first."""
        lengths = self.delay.lengths[self.delay_contexts(delays), self.delay_symbols(delays)]
        lengths += self.label.lengths[self.label_contexts(labels), labels]
        lengths[:, 0] += self.gain.lengths[0, gains] + self.beam.lengths[0, beams]
        return lengths

    def strength_contexts(self, strengths: Tensor) -> Tensor:
        """The context of the symbol that follows each tap."""
        later = torch.arange(strengths.shape[-1], device=strengths.device) > 0
        return strengths + STRENGTHS * later

    def lengths(self, message: Message, bits: int) -> Tensor:
        """The bits `[sample]` that `put` takes."""
        present, sent = message.present, message.counts > 0
        taps = self.side_lengths(message.gains, message.beams, message.delays, message.labels)
        following = nn.functional.pad((message.strengths * present)[:, 1:], (0, 1))
        announced = self.strength.lengths[self.strength_contexts(message.strengths), following]
        taps[:, : self.taps - 1] += announced[:, : self.taps - 1]
        scales = self.scales(message.levels, message.strengths, message.labels)
        taps += self.quantizer.lengths(message.indices, scales).sum((2, 3))
        return self.level.lengths[length_class(bits), message.levels * sent] + (taps * present).sum(
            1
        )

    def write(self, message: Message, bits: int) -> tuple[Tensor, Tensor]:
        """The reports, and which of them fit."""
        writers = [Writer() for _ in message.levels]
        self.put(writers, message, bits)
        return finished(writers, bits)

    def put(self, writers: Sequence[Writer], message: Message, bits: int) -> None:
        """Append each row to its writer, with the tables for reports of `bits`."""
        scales = self.scales(message.levels, message.strengths, message.labels)
        flat_scales = scales.expand_as(message.indices).flatten(2).cpu().numpy()
        indices = message.indices.flatten(2).cpu().numpy()
        heads = torch.stack([message.levels, message.gains, message.beams, message.counts], 1)
        following = nn.functional.pad((message.strengths * message.present)[:, 1:], (0, 1))
        contexts = self.label_contexts(message.labels), self.strength_contexts(message.strengths)
        taps = torch.stack(
            [self.delay_symbols(message.delays), message.labels, following, *contexts], 2
        ).tolist()
        delay, label, strength = self.delay.models, self.label.models, self.strength.models
        for row, (level, gain, beam, count) in enumerate(heads.tolist()):
            writer = writers[row]
            writer.put(level if count else 0, self.level.models[length_class(bits)])
            if count:
                writer.put(gain, self.gain.models[0])
                writer.put(beam, self.beam.models[0])
                for tap, symbols in enumerate(taps[row][:count]):
                    writer.put(symbols[0], delay[min(tap, POSITIONS - 1)])
                    writer.put(symbols[1], label[symbols[3]])
                    if tap + 1 < self.taps:
                        writer.put(symbols[2], strength[symbols[4]])
                self.quantizer.write(
                    writer, indices[row, :count].ravel(), flat_scales[row, :count].ravel()
                )

    def read(self, reports: Tensor) -> Message:
        return self.get([Reader(report) for report in reports.cpu().numpy()], reports.shape[1])

    def get(self, readers: Sequence[Reader], bits: int) -> Message:
        """The inverse of `put`."""
        groups, device = self.components.groups.tolist(), self.components.groups.device
        heads, taps = zip(*(self._read_side(r, bits, groups) for r in readers), strict=True)
        longest = max(1, *map(len, taps))
        padded = [row + [(1, 0, 0)] * (longest - len(row)) for row in taps]
        levels, gains, beams, counts = torch.tensor(heads, device=device).T
        strengths, delays, labels = torch.tensor(padded, device=device).unbind(2)
        scales = self.scales(levels, strengths, labels).repeat(1, 1, 1, 2).cpu().numpy()
        indices = np.zeros_like(scales)
        for row, (reader, count) in enumerate(zip(readers, map(len, taps), strict=True)):
            indices[row, :count].flat[:] = self.quantizer.read(reader, scales[row, :count].ravel())
        values = torch.from_numpy(indices).to(device)
        return Message(
            levels, gains, beams, counts, strengths, self.delay_symbols(delays, 1), labels, values
        )

    def _read_side(
        self, reader: Reader, bits: int, groups: list[int]
    ) -> tuple[tuple[int, int, int, int], list[tuple[int, int, int]]]:
        level = reader.get(self.level.models[length_class(bits)])
        if not level:
            return (0, UNIT_GAIN, 0, 0), []
        gain, beam = reader.get(self.gain.models[0]), reader.get(self.beam.models[0])
        delay, label, strengths = self.delay.models, self.label.models, self.strength.models
        taps: list[tuple[int, int, int]] = []
        strength, context = max(1, level >> 1), GROUPS
        while strength:
            position = len(taps)
            taps.append(
                (
                    strength,
                    reader.get(delay[min(position, POSITIONS - 1)]),
                    reader.get(label[context]),
                )
            )
            context = groups[taps[-1][2]]
            more = position + 1 < self.taps
            strength = reader.get(strengths[strength + STRENGTHS * (position > 0)]) if more else 0
        return (level, gain, beam, len(taps)), taps
