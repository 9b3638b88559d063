"""Channels to reports and back."""

import math
from collections.abc import Callable

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.coding.components import GROUPS, snr_classes
from csifeed.errors import Record
from csifeed.metrics import squared_cosines
from csifeed.schemes.taps.alignment import align_subbands, beam_grid, beam_phases, strongest_beams
from csifeed.schemes.taps.allocation import Allocator, Candidate, water_levels
from csifeed.schemes.taps.delays import delay_basis, taps_of
from csifeed.schemes.taps.message import (
    RATE_CLASSES,
    Grammar,
    Message,
    gains_of,
    rate_class,
    rows_of,
    steps_of,
)
from csifeed.schemes.taps.uncertainty import Uncertainty
from csifeed.tensors import TINY, energy, power, unit

SEARCH_BITS = 400


class Structure(Record):
    """What a fit decides about the coder's size."""

    components: PositiveInt
    beam_oversampling: NonNegativeInt
    grid: PositiveInt  # delays
    taps: PositiveInt
    tries: PositiveInt = 1  # the most first labels under which a report is coded
    rounds: PositiveInt = 1  # of coding eigenvectors and turning their subbands to the result


class TapCoder(nn.Module):
    """With `eigenvectors`, each subband's complex factor is free, and nothing is spent on it."""

    searched: Tensor  # [rate class]: how many taps the terminal looks for

    def __init__(self, array: Array, subcarriers: int, eigenvectors: bool, structure: Structure):
        super().__init__()
        self.array, self.subcarriers, self.eigenvectors = array, subcarriers, eigenvectors
        self.structure = structure
        beams = math.prod(beam_grid(array, structure.beam_oversampling))
        self.grammar = Grammar(
            structure.components,
            array.antennas,
            beams,
            structure.grid,
            structure.taps,
            eigenvectors,
        )
        self.register_buffer("searched", torch.full((RATE_CLASSES,), structure.taps))
        self.uncertainty = Uncertainty(array.antennas, structure.grid, subcarriers)

    def encode(self, h: Tensor, bits: int, noise: float) -> Tensor:
        reports = torch.zeros(len(h), bits, dtype=torch.bool)
        pending = torch.arange(len(h))
        # The range coder's rounding costs a small fraction of a bit. In the rare case that the
        # margin is too thin it grows, until at last the report is the empty one.
        margin = 0.02 + 3e-4 * bits
        while len(pending):
            written, fits = self.grammar.write(self.describe(h[pending], bits, noise, margin), bits)
            reports[pending], pending, margin = written, pending[~fits], 4 * margin + 1
        return reports.to(h.device)

    def decode(self, reports: Tensor, noise: float) -> tuple[Tensor, Callable[[int], Tensor]]:
        message = self.grammar.read(reports)
        basis = delay_basis(message.delays, self.structure.grid, self.subcarriers)
        mean = self.tap_values(message).mT @ basis
        errors = self.uncertainty.of(message, self.grammar, self.phases(message.beams), noise)
        if not self.eigenvectors:
            return mean, errors.covariance
        # Every subband has the same norm, which its mean and its error must share.
        scale = self.array.antennas / (energy(mean, 1) + errors.energies()).clamp_min(TINY)
        mean = mean * scale.sqrt()[:, None]
        return mean, lambda f: errors.covariance(f) * scale[:, f, None, None]

    def describe(self, h: Tensor, bits: int, noise: float, margin: float = 0.0) -> Message:
        """The best message that is found within `bits - margin`."""
        if not self.eigenvectors:
            return self.quantize(h, bits, noise, margin)[0]
        best, quality, estimate = None, torch.full((len(h),), -1.0, device=h.device), None
        for _ in range(self.structure.rounds):
            message, _, basis = self.quantize(align_subbands(h, estimate), bits, noise, margin)
            estimate = self.tap_values(message).mT @ basis
            reached = squared_cosines(h, estimate).mean(1)
            best = message if best is None else message.where(reached > quality, best)
            quality = quality.maximum(reached)
        assert best is not None
        return best

    def quantize(
        self, h: Tensor, bits: int, noise: float, margin: float
    ) -> tuple[Message, Candidate, Tensor]:
        delays, basis, taps = taps_of(h, self.structure.grid, int(self.searched[rate_class(bits)]))
        tries, levels = self.effort(bits)
        candidate = self._candidate(delays, taps, bits, noise, tries)
        message = Allocator(self.grammar, candidate, bits, margin).solve(levels)
        if tries == 1:
            return message, candidate, basis
        found = self.tap_values(message).unflatten(0, (-1, tries)).flatten(2)
        overlaps = (found.conj() * taps.flatten(1)[:, None]).sum(2)
        if self.eigenvectors:
            quality = power(overlaps) / energy(found).clamp_min(TINY)
        else:
            quality = 2 * overlaps.real - energy(found)
        best = quality.argmax(1) + tries * torch.arange(len(h), device=h.device)
        return rows_of(message, best), rows_of(candidate, best), basis

    def effort(self, bits: int) -> tuple[int, int]:
        """The first labels and levels to try. A short report has few ways to fill its budget."""
        tries = min(self.structure.tries, SEARCH_BITS // bits, len(self.grammar.components))
        return max(1, tries), 6 if self.structure.tries > 1 and bits <= SEARCH_BITS else 2

    def _candidate(
        self, delays: Tensor, taps: Tensor, bits: int, noise: float, tries: int
    ) -> Candidate:
        """`tries` consecutive rows for each channel, which differ in the first tap's label."""
        components, antennas = self.grammar.components, self.array.antennas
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
        if self.eigenvectors:
            factor = self._pinned(labels) / (coefficients[:, 0, 0] + 1e-12)
            coefficients = coefficients * factor[:, None, None]
            energies = energies * power(factor)[:, None]
            coefficients[:, 0, 0], energies[:, 0] = 0, 1
        parts = torch.view_as_real(coefficients)
        return Candidate(gains_of(energies[:, 0]), beams, delays, labels, energies, parts)

    def _labels(self, directions: Tensor, log2_ratios: Tensor, tries: int) -> Tensor:
        """Each tap's cheapest component, given the one before."""
        components, lengths = self.grammar.components, self.grammar.label.lengths
        costs = components.costs(directions.flatten(0, 1), snr_classes(log2_ratios).flatten())
        first, *later = costs.unflatten(0, directions.shape[:2]).unbind(1)
        labels = [(first + lengths[GROUPS]).topk(tries, largest=False).indices]
        for tap_costs in later:
            labels.append((tap_costs[:, None] + lengths[components.groups[labels[-1]]]).argmin(2))
        return torch.stack(labels, 2).flatten(0, 1)

    def phases(self, beams: Tensor) -> Tensor:
        return beam_phases(beams, self.array, self.structure.beam_oversampling)

    def _pinned(self, labels: Tensor) -> Tensor:
        """The value of the coefficient that eigenvector reports do not send."""
        return torch.exp2(self.grammar.components.offsets[labels[:, 0], 0] / 4)

    def tap_values(self, message: Message) -> Tensor:
        """The taps `[sample, tap, antenna]` that a message describes."""
        grammar = self.grammar
        rungs = grammar.rungs(message.levels, message.strengths, message.labels)
        steps = steps_of(message.levels, message.gains)[:, None, None]
        coefficients = torch.view_as_complex(grammar.ladder.values(message.indices, rungs)) * steps
        if self.eigenvectors:
            coefficients[:, 0, 0] = self._pinned(message.labels)
        taps = grammar.components.vectors(coefficients, message.labels)
        return taps * message.present[..., None] * self.phases(message.beams)[:, None]
