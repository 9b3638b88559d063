"""Channels to reports and back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.coding.components import GROUPS, snr_classes
from csifeed.errors import Record
from csifeed.schemes.mixtures.taps.alignment import (
    beam_grid,
    beam_phases,
    strongest_beams,
)
from csifeed.schemes.mixtures.taps.allocation import Allocator, Candidate, water_levels
from csifeed.schemes.mixtures.taps.delays import delay_basis, taps_of
from csifeed.schemes.mixtures.taps.message import (
    LENGTH_CLASSES,
    UNIT_GAIN,
    Message,
    Syntax,
    gains_of,
    length_class,
    rows_of,
    steps_of,
)
from csifeed.schemes.mixtures.taps.uncertainty import Errors, Uncertainty
from csifeed.tensors import TINY, energy, unit

SEARCH_BITS = 400


class TapStructure(Record):
    """What a fit decides about the coder's size."""

    components: PositiveInt
    beam_oversampling: NonNegativeInt
    grid: PositiveInt  # delays
    taps: PositiveInt
    tries: PositiveInt = 1  # the most first labels under which a report is coded
    rounds: PositiveInt = 1  # of coding eigenvectors and turning their subbands to the result


@dataclass(frozen=True)
class Attempt:
    """A batch of messages, and what a fit needs to know of how they came about."""

    message: Message
    candidate: Candidate
    basis: Tensor  # [sample, tap, subcarrier]
    first_energy: Tensor  # [sample]: what the message's gain stands for


class Coder(ABC):
    """Channels to messages and messages to beliefs. The bits are the same for all coders."""

    @property
    @abstractmethod
    def core(self) -> "TapCoder":
        """The coder that holds the tables."""

    @abstractmethod
    def attempt(self, h: Tensor, bits: int, noise: float, margin: float) -> Attempt:
        """One pass of the search for a message within `bits - margin`."""

    @abstractmethod
    def belief(self, message: Message, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]: ...

    def prepared(self, h: Tensor) -> Tensor:
        """Channels as `attempt` first sees them."""
        return h

    def describe(self, h: Tensor, bits: int, noise: float, margin: float = 0.0) -> Message:
        """The best message that is found within `bits - margin`."""
        return self.attempt(h, bits, noise, margin).message

    def encode(self, h: Tensor, bits: int, noise: float) -> Tensor:
        reports = torch.zeros(len(h), bits, dtype=torch.bool)
        pending = torch.arange(len(h))
        # In the rare case that the margin is too thin it grows, until at last the report is empty.
        margin = rounding_margin(bits)
        while len(pending):
            message = self.describe(h[pending], bits, noise, margin)
            reports[pending], fits = self.core.syntax.write(message, bits)
            pending, margin = pending[~fits], 4 * margin + 1
        return reports.to(h.device)

    def decode(self, reports: Tensor, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]:
        return self.belief(self.core.syntax.read(reports), noise)


def rounding_margin(bits: int) -> float:
    """The bits that the range coder's rounding costs: a little for the end, and for each symbol."""
    return 0.02 + 3e-4 * bits


class TapCoder(nn.Module, Coder):
    """With `pinned`, reports leave out the first coefficient, which a wrapper has fixed."""

    searched: Tensor  # [length class]: how many taps the terminal looks for

    def __init__(self, array: Array, subcarriers: int, structure: TapStructure, pinned: bool):
        super().__init__()
        self.array, self.subcarriers, self.structure = array, subcarriers, structure
        beams = math.prod(beam_grid(array, structure.beam_oversampling))
        self.syntax = Syntax(
            structure.components, array.antennas, beams, structure.grid, structure.taps, pinned
        )
        self.register_buffer("searched", torch.full((LENGTH_CLASSES,), structure.taps))
        self.uncertainty = Uncertainty(array.antennas, structure.grid, subcarriers)

    @property
    def core(self) -> "TapCoder":
        return self

    def attempt(self, h: Tensor, bits: int, noise: float, margin: float) -> Attempt:
        candidate, basis, taps = self.candidates(h, bits, noise)
        message = self.quantize(candidate, bits, margin)
        found = self.taps(message, self.coefficients(message)).view(len(h), -1, taps[0].numel())
        overlaps = (found.conj() * taps.flatten(1)[:, None]).sum(2)
        best = best_rows(2 * overlaps.real - energy(found))
        first = torch.exp2(message.gains[best].float() - UNIT_GAIN)
        return Attempt(rows_of(message, best), rows_of(candidate, best), basis, first)

    def belief(self, message: Message, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]:
        mean = self.channels(message, self.coefficients(message))
        return mean, self.errors(message, noise).covariance

    def errors(self, message: Message, noise: float) -> Errors:
        return self.uncertainty.of(message, self.syntax, self.phases(message.beams), noise)

    def quantize(self, candidate: Candidate, bits: int, margin: float) -> Message:
        return Allocator(self.syntax, candidate, bits, margin).solve(self.effort(bits)[1])

    def effort(self, bits: int) -> tuple[int, int]:
        """The first labels and levels to try. A short report has few ways to fill its budget."""
        tries = min(self.structure.tries, SEARCH_BITS // bits, len(self.syntax.components))
        return max(1, tries), 6 if self.structure.tries > 1 and bits <= SEARCH_BITS else 2

    def candidates(self, h: Tensor, bits: int, noise: float) -> tuple[Candidate, Tensor, Tensor]:
        """Some consecutive rows for each channel, which differ in the first tap's label.

        The channels' frequency basis and their taps follow.
        """
        count = int(self.searched[length_class(bits)])
        delays, basis, seen = taps_of(h, self.structure.grid, count)
        taps, (tries, _) = seen, self.effort(bits)
        components, antennas = self.syntax.components, self.array.antennas
        beams = strongest_beams(taps[:, 0], self.array, self.structure.beam_oversampling)
        taps = taps * self.phases(beams).conj()[:, None]
        received = energy(taps)
        # The search picks the strongest of many noisy delays, so it finds more noise than the mean.
        excess = 2 * math.sqrt(antennas) if self.subcarriers > 1 else 0
        energies = (received - noise * (antennas + excess)).maximum(1e-3 * received)
        water = water_levels(energies, antennas, bits).clamp_min(math.log2(noise + TINY))
        labels = self._labels(unit(taps), received.clamp_min(TINY).log2() - water[:, None], tries)
        beams, delays, taps, energies = (
            x.repeat_interleave(tries, 0) for x in (beams, delays, taps, energies)
        )
        coefficients = components.coefficients(taps, labels)
        if noise:
            variances = energies[..., None] * torch.exp2(components.offsets[labels] / 2)
            coefficients = coefficients * (variances / (variances + noise))
        parts = torch.view_as_real(coefficients)
        return (
            Candidate(gains_of(energies[:, 0]), beams, delays, labels, energies, parts),
            basis,
            seen,
        )

    def _labels(self, directions: Tensor, log2_ratios: Tensor, tries: int) -> Tensor:
        """Each tap's cheapest component, given the one before."""
        components, lengths = self.syntax.components, self.syntax.label.lengths
        costs = components.costs(directions.flatten(0, 1), snr_classes(log2_ratios).flatten())
        first, *later = costs.unflatten(0, directions.shape[:2]).unbind(1)
        labels = [(first + lengths[GROUPS]).topk(tries, largest=False).indices]
        for tap_costs in later:
            labels.append((tap_costs[:, None] + lengths[components.groups[labels[-1]]]).argmin(2))
        return torch.stack(labels, 2).flatten(0, 1)

    def phases(self, beams: Tensor) -> Tensor:
        return beam_phases(beams, self.array, self.structure.beam_oversampling)

    def coefficients(self, message: Message) -> Tensor:
        """The complex `[sample, tap, coefficient]` that a message describes."""
        scales = self.syntax.scales(message.levels, message.strengths, message.labels)
        steps = steps_of(message.levels, message.gains)[:, None, None]
        return torch.view_as_complex(self.syntax.quantizer.values(message.indices, scales)) * steps

    def taps(self, message: Message, coefficients: Tensor) -> Tensor:
        """`[sample, tap, antenna]`."""
        taps = self.syntax.components.vectors(coefficients, message.labels)
        return taps * message.present[..., None] * self.phases(message.beams)[:, None]

    def channels(self, message: Message, coefficients: Tensor) -> Tensor:
        basis = delay_basis(message.delays, self.structure.grid, self.subcarriers)
        return self.taps(message, coefficients).mT @ basis


def best_rows(quality: Tensor) -> Tensor:
    """Each channel's best candidate, from `[sample, try]`, as a row of all candidates."""
    return quality.argmax(1) + quality.shape[1] * torch.arange(len(quality), device=quality.device)
