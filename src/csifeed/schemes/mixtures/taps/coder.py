"""Channels to reports and back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.coding.components import GROUPS, snr_classes
from csifeed.coding.entropy import fitted_reports
from csifeed.schemes.mixtures.taps.alignment import (
    beam_grid,
    beam_phases,
    strongest_beams,
)
from csifeed.schemes.mixtures.taps.allocation import Candidate, allocate, removed_errors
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
from csifeed.schemes.mixtures.taps.radio import Radio
from csifeed.schemes.mixtures.taps.structure import TapStructure
from csifeed.schemes.mixtures.taps.uncertainty import Errors, Uncertainty
from csifeed.schemes.mixtures.taps.water import typical_spectrum, water_levels
from csifeed.tensors import TINY, energy, unit

SEARCH_BITS = 400  # longer reports gain too little from further tries
TIMING_STEPS = (0, -1, 1)
LEAST_SIGNAL_SHARE = 1e-3  # of a tap that seems to be all noise


@dataclass(frozen=True)
class Attempt:
    """A batch of messages, and what a fit needs to know of how they came about."""

    message: Message
    candidate: Candidate
    basis: Tensor  # [sample, tap and profile, tone]
    first_energy: Tensor  # [sample]: what the message's gain stands for


class Coder(ABC):
    """Channels to messages and messages to beliefs. The bits are the same for all coders."""

    @property
    @abstractmethod
    def core(self) -> "TapCoder":
        """The coder that holds the tables."""

    @abstractmethod
    def attempt(self, h: Tensor, bits: int, noise: float, margin: float | Tensor) -> Attempt:
        """One pass of the search for a message within `bits - margin`."""

    @abstractmethod
    def described(self, h: Tensor, bits: int, most: int) -> Tensor:
        """The energy of `h` that each length up to `most` would describe, as `removed_errors`."""

    @abstractmethod
    def mean(self, message: Message) -> Tensor:
        """The channels on the message's own scale."""

    @abstractmethod
    def belief(
        self, message: Message, bits: int, noise: float
    ) -> tuple[Tensor, Callable[[int], Tensor]]: ...

    def prepared(self, h: Tensor) -> Tensor:
        """Channels as `attempt` first sees them."""
        return h

    def describe(self, h: Tensor, bits: int, noise: float, margin: float = 0.0) -> Message:
        """The best message that is found within `bits - margin`."""
        return self.attempt(h, bits, noise, margin).message

    def encode(self, h: Tensor, bits: int, noise: float) -> Tensor:
        def write(rows: Tensor, margin: float) -> tuple[Tensor, Tensor]:
            return self.core.syntax.write(self.describe(h[rows], bits, noise, margin), bits)

        return fitted_reports(write, len(h), bits).to(h.device)

    def decode(self, reports: Tensor, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]:
        return self.belief(self.core.syntax.read(reports), reports.shape[1], noise)


class TapCoder(nn.Module, Coder):
    """With `pinned`, reports leave out the first coefficient, which a wrapper has fixed."""

    profiles: Tensor  # [profile, tone]: orthonormal rows, those of a tap at delay zero
    spectrum: Tensor  # [coefficient]: a typical tap's eigenvalues, for the terminal's first guess
    searched: Tensor  # [length class]: how many taps the terminal looks for

    def __init__(self, array: Array, subcarriers: int, structure: TapStructure, pinned: bool):
        super().__init__()
        self.array, self.subcarriers, self.structure = array, subcarriers, structure
        self.size = structure.profiles * array.antennas  # of a tap
        beams = math.prod(beam_grid(array, structure.beam_oversampling))
        self.radio = Radio(array.antennas, subcarriers, structure.tones)
        self.syntax = Syntax(structure, self.size, beams, pinned)
        shape = structure.profiles, structure.tones
        self.register_buffer("profiles", torch.zeros(shape, dtype=torch.complex64))
        self.register_buffer("spectrum", typical_spectrum(self.size))
        self.register_buffer("searched", torch.full((LENGTH_CLASSES,), structure.taps))
        self.uncertainty = Uncertainty(array.antennas)

    @property
    def core(self) -> "TapCoder":
        return self

    def attempt(self, h: Tensor, bits: int, noise: float, margin: float | Tensor) -> Attempt:
        candidate, basis, taps = self.candidates(h, bits, noise)
        message = self.quantize(candidate, bits, margin)
        found = self.taps(message, self.coefficients(message)).view(len(h), -1, taps[0].numel())
        overlaps = (found.conj() * taps.flatten(1)[:, None]).sum(2)
        best = best_rows(2 * overlaps.real - energy(found))
        first = torch.exp2(message.gains[best].float() - UNIT_GAIN)
        return Attempt(rows_of(message, best), rows_of(candidate, best), basis, first)

    def belief(
        self, message: Message, bits: int, noise: float
    ) -> tuple[Tensor, Callable[[int], Tensor]]:
        return self.mean(message), self.errors(message, bits, noise).covariance

    def mean(self, message: Message) -> Tensor:
        return self.channels(message, self.coefficients(message))

    def described(self, h: Tensor, bits: int, most: int) -> Tensor:
        return removed_errors(self.syntax, self.candidates(h, bits, 0.0, tries=1)[0], bits, most)

    def errors(self, message: Message, bits: int, noise: float) -> Errors:
        return Errors(
            self.uncertainty,
            self.syntax,
            self.radio,
            self.profiles,
            message,
            self.phases(message.beams),
            bits,
            noise,
        )

    def quantize(self, candidate: Candidate, bits: int, margin: float | Tensor) -> Message:
        tries, levels = self.effort(bits)
        return allocate(self.syntax, candidate, bits, margin, levels, tries)

    def effort(self, bits: int) -> tuple[int, int]:
        """The first labels and levels to try. A short report has few ways to fill its budget."""
        tries = min(
            self.structure.tries,
            SEARCH_BITS * (3 if len(self.profiles) > 1 else 1) // bits,
            len(self.syntax.components),
        )
        return max(1, tries), 4 if self.structure.tries > 1 and bits <= SEARCH_BITS else 2

    def candidates(
        self, h: Tensor, bits: int, noise: float, tries: int | None = None
    ) -> tuple[Candidate, Tensor, Tensor]:
        """Some consecutive rows for each channel, which differ in the first tap's label.

        The channels' frequency basis and their taps follow.
        """
        count, components = int(self.searched[length_class(bits)]), self.syntax.components
        x = self.radio.removed(h)
        delays, basis, seen = taps_of(x, self.profiles, self.structure.grid, count)
        if len(self.profiles) > 1 and self.structure.tries > 1:
            delays = self._retimed(x, delays, bits)
            basis = delay_basis(delays, self.profiles, self.structure.grid)
            seen = (basis.conj() @ x.mT).view_as(seen)
        beams = strongest_beams(seen[:, 0], self.array, self.structure.beam_oversampling)
        taps = seen * self.phases(beams).conj()[:, None]
        received, tries = energy(taps), tries or self.effort(bits)[0]
        # The search picks the strongest of many noisy delays, so it finds more noise than the mean.
        excess = 2 * math.sqrt(self.size) if self.structure.taps > 1 else 0
        energies = (received - noise * (self.size + excess)).maximum(LEAST_SIGNAL_SHARE * received)
        water = water_levels(energies, self.spectrum, bits).clamp_min(math.log2(noise + TINY))
        labels = self._labels(unit(taps), received.clamp_min(TINY).log2() - water[:, None], tries)
        beams, delays, taps, energies = (
            x.repeat_interleave(tries, 0) for x in (beams, delays, taps, energies)
        )
        coefficients = components.coefficients(taps, labels)
        if noise:  # a Wiener filter
            variances = energies[..., None] * torch.exp2(components.offsets[labels] / 2)
            coefficients = coefficients * (variances / (variances + noise))
        parts = torch.view_as_real(coefficients)
        return (
            Candidate(gains_of(energies[:, 0]), beams, delays, labels, energies, parts),
            basis,
            seen,
        )

    def _retimed(self, x: Tensor, delays: Tensor, bits: int) -> Tensor:
        """The one tap's delay or a neighbour, whichever the mixture codes most cheaply."""
        grid, totals = self.structure.grid, []
        choices = (delays + torch.tensor(TIMING_STEPS, device=x.device)) % grid
        whole = energy(x, (1, 2)).clamp_min(TINY)[:, None]
        ratios = whole.log2() - water_levels(whole, self.spectrum, bits)[:, None]
        classes = snr_classes(ratios[:, 0])
        for delay in choices.split(1, 1):
            tap = (delay_basis(delay, self.profiles, grid).conj() @ x.mT).flatten(1) * whole.rsqrt()
            beams = strongest_beams(tap, self.array, self.structure.beam_oversampling)
            costs = self.syntax.components.costs(tap * self.phases(beams).conj(), classes)
            side = self.syntax.delay.lengths[0, delay[:, 0]] + self.syntax.beam.lengths[0, beams]
            missed = (
                (1 - energy(tap)) * 4.0**classes / math.log(2) * (len(self.profiles) < x.shape[2])
            )
            totals.append((costs + self.syntax.label.lengths[GROUPS]).amin(1) + side + missed)
        return choices.gather(1, torch.stack(totals, 1).argmin(1, keepdim=True))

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
        return beam_phases(beams, self.array, self.structure.beam_oversampling, len(self.profiles))

    def coefficients(self, message: Message) -> Tensor:
        """The complex `[sample, tap, coefficient]` that a message describes."""
        scales = self.syntax.scales(message.levels, message.strengths, message.labels)
        steps = steps_of(message.levels, message.gains)[:, None, None]
        return torch.view_as_complex(self.syntax.quantizer.values(message.indices, scales)) * steps

    def taps(self, message: Message, coefficients: Tensor) -> Tensor:
        """`[sample, tap, profile and antenna]`."""
        taps = self.syntax.components.vectors(coefficients, message.labels)
        return taps * message.present[..., None] * self.phases(message.beams)[:, None]

    def channels(self, message: Message, coefficients: Tensor) -> Tensor:
        basis = delay_basis(message.delays, self.profiles, self.structure.grid)
        taps = self.taps(message, coefficients).view(*basis.shape[:2], -1)
        return self.radio.applied(taps.mT @ basis)


def best_rows(quality: Tensor) -> Tensor:
    """Each channel's best candidate, from `[sample, try]`, as a row of all candidates."""
    return quality.argmax(1) + quality.shape[1] * torch.arange(len(quality), device=quality.device)
