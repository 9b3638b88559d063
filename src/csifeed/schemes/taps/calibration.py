"""Fitting a coder's small tables and its error model to the reports that it really makes."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from csifeed.coding.entropy import integer_counts
from csifeed.coding.ladder import LOWEST
from csifeed.schemes.taps.coder import TapCoder
from csifeed.schemes.taps.message import LEVELS, UNIT_GAIN, rate_class, steps_of
from csifeed.tensors import TINY, energy, identity_like, trace
from csifeed.training.budget import Budget


def calibrate(
    coder: TapCoder,
    read: Callable[[Tensor], Tensor],
    rows: Tensor,
    size: int,
    rates: Sequence[int],
    lent_bits: float,
    budget: Budget,
) -> None:
    """Code channels at every class of rate, and fit the small tables to what was sent."""
    classes = {rate_class(bits): bits for bits in rates}
    # Long reports are slow, and hold many symbols each.
    shares = torch.tensor([bits**-0.5 for bits in classes.values()])
    quotas = (len(rows) * shares / shares.sum()).ceil().long().clamp_min(min(100, len(rows)))
    tally = _Tally(coder)
    for start in range(0, int(quotas.max()), size):
        for number, (bits, quota) in enumerate(zip(classes.values(), quotas.tolist(), strict=True)):
            if start < quota:
                chosen = (number * 997 + torch.arange(start, min(quota, start + size))) % len(rows)
                tally.add(read(rows[chosen[:20] if budget.expired else chosen]), bits, lent_bits)
        if budget.expired:
            break
    tally.apply()


class _Tally:
    def __init__(self, coder: TapCoder) -> None:
        self.coder = coder
        self.seen: defaultdict[str, list[Tensor]] = defaultdict(list)
        self.leftover_shape = 1e-6 * identity_like(coder.uncertainty.leftover_shape)

    def add(self, h: Tensor, bits: int, lent_bits: float) -> None:
        coder, grammar = self.coder, self.coder.grammar
        message, candidate, basis = coder.quantize(h, bits, noise=0.0, margin=-lent_bits)
        present, sent = message.present, message.counts > 0
        basis = basis * present[..., None]
        rest = (h - h @ basis.mH @ basis) * coder.phases(message.beams).conj()[..., None]
        rest_energy = energy(rest, (1, 2))
        shape = (rest * (rest_energy + TINY).rsqrt()[:, None, None])[sent].mT.flatten(0, 1)
        self.leftover_shape += shape.T @ shape.conj()
        first = torch.exp2(message.gains.float() - UNIT_GAIN)
        if coder.eigenvectors:
            first = energy(basis[:, :1].conj() @ h.mT, (1, 2)).clamp_min(TINY)
        values = (
            candidate.coefficients / steps_of(message.levels, message.gains)[:, None, None, None]
        )
        rungs = grammar.rungs(message.levels, message.strengths, message.labels).expand_as(values)
        coded = present[..., None, None] & (rungs >= LOWEST)
        announced = present.clone()
        announced[:, grammar.taps - 1 :] = False
        found = {
            "classes": torch.full_like(message.levels, rate_class(bits))[sent],
            "levels": message.levels[sent],
            "counts": message.counts[sent],
            "leftovers": (rest_energy / first)[sent],
            "contexts": grammar.strength_contexts(message.strengths)[announced],
            "strengths": nn.functional.pad((message.strengths * present)[:, 1:], (0, 1))[announced],
            "values": values[coded],
            "rungs": rungs[coded],
        }
        for name, part in found.items():
            self.seen[name].append(part)

    def apply(self) -> None:
        coder, grammar = self.coder, self.coder.grammar
        seen = {name: torch.cat(parts) for name, parts in self.seen.items()}
        grammar.level.fit(seen["classes"], seen["levels"], blur=2)
        # No level may be dear, or an unusual channel would get none; and the empty report must
        # fit the smallest budget.
        counts = grammar.level.counts + 2**13
        counts[:, 0] += 2**17
        grammar.level.counts = integer_counts(counts)
        grammar.strength.fit(seen["contexts"], seen["strengths"], blur=1)
        grammar.ladder.design(seen["values"], seen["rungs"])
        for index in seen["classes"].unique():
            usual = seen["counts"][seen["classes"] == index].float().quantile(0.99)
            coder.searched[index] = min(grammar.taps, int(usual) + 1)
        # A level borrows from its neighbours, after taking out the trend with the step.
        levels = torch.arange(LEVELS, device=counts.device)
        weights = (-(levels[:, None] - seen["levels"]).abs().float()).softmax(1)
        in_steps = seen["leftovers"] * torch.exp2(seen["levels"] / 2)
        coder.uncertainty.leftover = weights @ in_steps * torch.exp2(-levels / 2)
        coder.uncertainty.leftover_shape = self.leftover_shape / trace(self.leftover_shape)
