"""A tap coder for each row, and the split of a report's bits among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from csifeed.coding.entropy import Reader, Writer
from csifeed.links.joint.goals import Goal
from csifeed.schemes.base import Covariance
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.eigenvectors import wrapped
from csifeed.schemes.mixtures.taps.fit.calibration import Tally
from csifeed.schemes.mixtures.taps.message import Message, length_class
from csifeed.tensors import energy

# No row gets more than so many times an equal share.
MOST_SHARES = 3
# The slope, in quality for each bit, is sought in so many halvings between these octaves.
SLOPE_ROUNDS, SLOPE_OCTAVES = 14, (-40.0, 24.0)


@dataclass(frozen=True)
class Proposal:
    messages: list[Message]  # one for each row
    quality: Tensor  # [link]


class Stack(nn.Module):
    """Rows are `[link, row, antenna, subband]`. With `last` ones, the differences are coded."""

    def __init__(self, coders: Sequence[TapCoder], goal: Goal) -> None:
        super().__init__()
        self.parts, self.goal = nn.ModuleList(coders), goal

    @property
    def coders(self) -> list[TapCoder]:
        return list(self.parts)  # type: ignore[arg-type]

    def share(self, bits: int) -> int:
        """The length whose tables all rows use, however the bits are split."""
        return bits // len(self.parts)

    def propose(
        self,
        rows: Tensor,
        last: Tensor | None,
        bits: int,
        available: Tensor,
        tallies: Sequence[Tally] | None = None,
    ) -> Proposal:
        """The best messages that are found within the `available` bits `[link]` of each report."""
        goal, share, budgets = self.goal, self.share(bits), self._split(rows, last, bits, available)
        messages: list[Message] = []
        finished: list[Tensor] = []
        spare = total_quality = torch.zeros_like(available)
        for index, coder in enumerate(self.coders):
            row, base = rows[:, index], 0 if last is None else last[:, index]
            total = None if last is None else last[:, index]
            budget, tries = budgets[:, index] + spare, []
            for _ in range(coder.structure.rounds):
                target = goal.target(row, total, finished) - base
                attempt = wrapped(coder).attempt(target, share, 0.0, share - budget)
                total = base + wrapped(coder).mean(attempt.message)
                tries.append((attempt.message, goal.finished(total, finished)))
            if tallies is not None:
                hidden = goal.unreachable(row, finished) * energy(target + base, (1, 2))
                tallies[index].add(attempt, target, share, hidden)
            (message, estimate), best = tries[0], goal.quality(row, tries[0][1])
            for other, its_estimate in tries[1:]:
                better = (quality := goal.quality(row, its_estimate)) > best
                message, best = other.where(better, message), best.maximum(quality)
                estimate = its_estimate.where(better[:, None, None], estimate)
            if index + 1 < len(self.parts):
                spare = budget - coder.syntax.lengths(message, share)
            messages.append(message)
            finished.append(estimate)
            total_quality = total_quality + best
        return Proposal(messages, total_quality)

    def _split(self, rows: Tensor, last: Tensor | None, bits: int, available: Tensor) -> Tensor:
        """Budgets `[link, row]` at which a further bit gains every row the same."""
        if len(self.parts) == 1:
            return available[:, None]
        share, curves = self.share(bits), []
        most = min(bits, MOST_SHARES * share)
        for index, coder in enumerate(self.coders):
            row, base = rows[:, index], None if last is None else last[:, index]
            target = self.goal.target(row, base, []) - (0 if base is None else base)
            curve = wrapped(coder).described(target, share, most)
            curve = curve * self.goal.worth(row, base).clamp_min(1e-12)[:, None]
            empty = int(coder.syntax.level.lengths[length_class(share), 0]) + 1
            curve[:, empty] = curve[:, empty].clamp_min(0)
            curves.append(curve)
        gains, lengths = torch.stack(curves, 1), torch.arange(most + 1, device=rows.device)

        def wanted(octaves: Tensor) -> Tensor:
            return (gains - octaves.exp2()[:, None, None] * lengths).argmax(2)

        low, high = (torch.full_like(available, end) for end in SLOPE_OCTAVES)
        for _ in range(SLOPE_ROUNDS):
            middle = (low + high) / 2
            fits = wanted(middle).sum(1) <= available
            low, high = low.where(fits, middle), middle.where(fits, high)
        # What is left goes to the rows that would take more at the next slope.
        least, keen = wanted(high), (wanted(low) - wanted(high)).clamp_min(0) + 1.0
        return least + (available - least.sum(1))[:, None] * keen / keen.sum(1, keepdim=True)

    def put(self, writers: Sequence[Writer], messages: Sequence[Message], bits: int) -> None:
        for coder, message in zip(self.coders, messages, strict=True):
            coder.syntax.put(writers, message, self.share(bits))

    def get(
        self, readers: Sequence[Reader], last: Tensor | None, bits: int
    ) -> tuple[Tensor, Covariance, Tensor]:
        """The belief's mean and covariance, and the rows to remember."""
        finished: list[Tensor] = []
        beliefs = []
        for index, coder in enumerate(self.coders):
            message = coder.syntax.get(readers, self.share(bits))
            total = wrapped(coder).mean(message) + (0 if last is None else last[:, index])
            finished.append(self.goal.finished(total, finished))
            beliefs.append(
                self.goal.belief(total, finished[-1], coder.errors(message, self.share(bits), 0.0))
            )
        return (
            torch.stack([mean for mean, _ in beliefs], 1),
            lambda subcarrier: torch.stack(
                [covariance(subcarrier) for _, covariance in beliefs], 1
            ),
            torch.stack([self.goal.remembered(row) for row in finished], 1),
        )
