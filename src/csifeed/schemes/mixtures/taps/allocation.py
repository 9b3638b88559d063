"""Spending a budget: the step, the number of taps and every rounding, for the least error."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor, nn

from csifeed.coding.entropy_quantizer import MULTIPLIER, Choices
from csifeed.schemes.mixtures.taps.message import (
    LEVELS,
    STRENGTHS,
    UNIT_GAIN,
    Message,
    Syntax,
    length_class,
    steps_of,
    tap_scales,
)
from csifeed.tensors import TINY

TAP_OVERHEAD_BITS = 14
MULTIPLIER_ROUNDS, MULTIPLIER_OCTAVES = 6, 4.0
# At any step, a Gaussian source spends more than so many bits for each value that is not zero.
NONZERO_BITS = 3


@lru_cache(maxsize=8)
def _tap_bits(antennas: int, device: torch.device) -> Tensor:
    """About the bits of a tap whose energy lies each whole number of octaves above the water."""
    spectrum = torch.logspace(0, -4, antennas, device=device)
    depths = torch.arange(32, device=device)[:, None]
    bits = (depths + (spectrum / spectrum.sum()).log2()).clamp_min(0).sum(1)
    return 1.15 * (bits + TAP_OVERHEAD_BITS) * (bits > 6)


def water_levels(energies: Tensor, antennas: int, bits: Tensor | int) -> Tensor:
    """A first guess at log2 of the water level `[sample]`, from the taps' energies alone."""
    logs, curve = energies.clamp_min(TINY).log2(), _tap_bits(antennas, energies.device)
    depths = torch.arange(len(curve), device=energies.device)
    heights = (logs - logs[:, :1])[:, None] + depths[:, None]
    totals = curve[heights.round().clamp(0, len(depths) - 1).long()].sum(2)
    return logs[:, 0] - (totals <= torch.as_tensor(bits).to(totals).view(-1, 1)).sum(1) + 0.5


@dataclass(frozen=True)
class Candidate:
    """A batch of channels with all decided but the quantisation."""

    gains: Tensor
    beams: Tensor
    delays: Tensor
    labels: Tensor
    energies: Tensor  # [sample, tap]
    coefficients: Tensor  # [sample, tap, coefficient, real and imaginary]


@dataclass(frozen=True)
class _Trial:
    """Some levels `[trial, sample]`, with errors in squared steps."""

    strengths: Tensor
    choices: Choices  # [trial, sample, largest value]
    error: Tensor  # [trial, sample, tap], with every magnitude rounded down
    length: Tensor
    unsent: Tensor  # the energy of the later taps
    closing: Tensor  # the bits besides the taps', if this tap is the last


class Allocator:
    """Minimises error + price x bits, with the level and the price set so that the budget holds.

    Only a channel's largest values are searched. The others are zero, at a cost known by the tap.
    """

    def __init__(self, syntax: Syntax, candidate: Candidate, bits: int, margin: float):
        self.syntax, self.candidate, self.budget = syntax, candidate, bits - margin
        self.level_lengths = syntax.level.lengths[length_class(bits)]
        values, components = candidate.coefficients.flatten(1), syntax.components
        count = min(values.shape[1], bits // NONZERO_BITS)
        self.magnitudes, self.places = values.abs().topk(count, sorted=False)
        self.owners = self.places // candidate.coefficients[0, 0].numel()
        self.offsets = components.offsets[
            candidate.labels.gather(1, self.owners), self.places // 2 % components.offsets.shape[1]
        ]
        zeroed = values.scatter(1, self.places, 0).view_as(candidate.coefficients)
        self.zeroed = zeroed.square().sum((2, 3))
        counts = components.offset_counts()
        scales, depths = (torch.arange(n, device=values.device) for n in (LEVELS, counts.shape[1]))
        # [label, tap's rung]: the bits of a tap of zeros.
        self.zeros = 2 * counts @ syntax.quantizer.zero_lengths(scales - depths[:, None])
        later = candidate.coefficients[:, 1:].square().sum((2, 3))
        self.unsent = nn.functional.pad(later.flip(1).cumsum(1).flip(1), (0, 1))
        first = (candidate.gains - UNIT_GAIN)[:, None]
        self.drops = (first - candidate.energies.clamp_min(TINY).log2()).round().long()
        self.drops[:, 0] = 0
        self.head = (
            syntax.gain.lengths[0, candidate.gains] + syntax.beam.lengths[0, candidate.beams]
        )
        self.side = (
            syntax.delay.lengths[syntax.delay_contexts(candidate.delays), candidate.delays]
            + syntax.label.lengths[syntax.label_contexts(candidate.labels), candidate.labels]
        )

    def solve(self, levels: int) -> Message:
        """The best message on so many levels around the one that fits at the usual price."""
        # The finest level that fits at the usual price.
        level = torch.zeros_like(self.candidate.gains)[None]
        for bit in reversed(range((LEVELS - 1).bit_length())):
            _, length, _ = self._settle(self._trial(level + (1 << bit)), MULTIPLIER)
            level = level + (length <= self.budget) * (1 << bit)
        # The price then fills the budget: lower on coarser levels, and higher on finer ones.
        offsets = torch.arange(levels, device=level.device)[:, None] + 1 - levels // 2
        tried = (level + offsets).clamp(2, LEVELS - 1)
        trial, steps = self._trial(tried), steps_of(tried, self.candidate.gains)
        multiplier = MULTIPLIER * torch.exp2(
            (offsets - 0.5).sign() * MULTIPLIER_OCTAVES / 4
        ).expand_as(steps)
        best = torch.zeros(3, *steps.shape, device=level.device)  # error, price, taps
        best[0] = torch.inf
        for halving in range(MULTIPLIER_ROUNDS):
            error, length, counts = self._settle(trial, multiplier[..., None])
            fits = length <= self.budget
            found = torch.stack([error * steps.square(), multiplier, counts])
            best = torch.where(fits & (found[0] < best[0]), found, best)
            multiplier = multiplier * torch.exp2(
                MULTIPLIER_OCTAVES / 2 ** (halving + 2) * (1 - 2 * fits.float())
            )
        winner = best[0].argmin(0), torch.arange(steps.shape[1], device=level.device)
        return self._message(tried[winner], trial.strengths[winner], *best[1:, *winner])

    def _trial(self, levels: Tensor) -> _Trial:
        syntax = self.syntax
        strengths = ((levels >> 1)[..., None] - self.drops).clamp(1, STRENGTHS - 1)
        per_step = 1 / steps_of(levels, self.candidate.gains)[..., None]
        scales, labels = tap_scales(levels, strengths), self.candidate.labels
        own_scales = scales.gather(2, self.owners.expand(len(levels), -1, -1)) + self.offsets
        choices = syntax.quantizer.choices(self.magnitudes * per_step, own_scales)
        zeros = self.zeros[labels, scales]
        if syntax.pinned:
            pinned = scales[..., 0] + syntax.components.offsets[labels[:, 0], 0]
            zeros[..., 0] -= 2 * syntax.quantizer.zero_lengths(pinned)
        contexts, table = syntax.strength_contexts(strengths), syntax.strength.lengths
        announced = nn.functional.pad(table[contexts[..., :-1], strengths[..., 1:]], (1, 0))
        ending = table[contexts, 0]
        ending[..., syntax.taps - 1 :] = 0
        return _Trial(
            strengths,
            choices,
            error=self._by_tap(choices.error) + self.zeroed * per_step.square(),
            unsent=self.unsent * per_step.square(),
            length=self._by_tap(choices.length) + zeros + self.side + announced,
            closing=ending + (self.head + self.level_lengths[levels])[..., None],
        )

    def _by_tap(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(values), *self.side.shape)
        return sums.scatter_add_(2, self.owners.expand_as(values), values)

    def _settle(self, trial: _Trial, multiplier: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        """The error, the length and the number of taps, at a price for each report."""
        choices = trial.choices
        up = choices.rounds_up(multiplier).float()
        error = (trial.error - self._by_tap(choices.error_saved * up)).cumsum(-1) + trial.unsent
        length = (trial.length + self._by_tap(choices.length_added * up)).cumsum(-1) + trial.closing
        last = (error + multiplier * length).argmin(-1, keepdim=True)
        return error.gather(-1, last)[..., 0], length.gather(-1, last)[..., 0], last[..., 0] + 1

    def _message(
        self, levels: Tensor, strengths: Tensor, multiplier: Tensor, counts: Tensor
    ) -> Message:
        candidate = self.candidate
        quantizer, steps = self.syntax.quantizer, steps_of(levels, candidate.gains)[:, None]
        scales = self.syntax.scales(levels, strengths, candidate.labels)
        largest = quantizer.indices(
            candidate.coefficients.flatten(1).gather(1, self.places) / steps,
            scales.flatten(1).gather(1, self.places // 2),
            multiplier[:, None],
        )
        indices = quantizer.zero_indices(scales).repeat(1, 1, 1, 2)
        indices.view(len(indices), -1).scatter_(1, self.places, largest)
        return Message(
            levels,
            candidate.gains,
            candidate.beams,
            counts.long(),
            strengths,
            candidate.delays,
            candidate.labels,
            indices,
        )
