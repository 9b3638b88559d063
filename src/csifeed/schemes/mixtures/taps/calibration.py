"""Fitting a coder's small tables and its error model to the reports that it really makes."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from csifeed.coding.entropy import integer_counts
from csifeed.coding.entropy_quantizer import LOWEST
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.eigenvectors import wrapped
from csifeed.schemes.mixtures.taps.message import LEVELS, length_class, steps_of
from csifeed.tensors import TINY, energy, identity_like, trace
from csifeed.training.run import TrainingRun


def calibrate(
    coder: TapCoder,
    read: Callable[[Tensor], Tensor],
    rows: Tensor,
    size: int,
    lengths: Sequence[int],
    lent_bits: float,
    run: TrainingRun,
) -> None:
    """Code channels at every class of rate, and fit the small tables to what was sent."""
    classes = {length_class(bits): bits for bits in lengths}
    # Long reports are slow, and hold many symbols each.
    shares = torch.tensor([bits**-0.5 for bits in classes.values()])
    quotas = (len(rows) * shares / shares.sum()).ceil().long().clamp_min(min(100, len(rows)))
    tally = _Tally(coder)
    for start in range(0, int(quotas.max()), size):
        for number, (bits, quota) in enumerate(zip(classes.values(), quotas.tolist(), strict=True)):
            if start < quota:
                chosen = (number * 997 + torch.arange(start, min(quota, start + size))) % len(rows)
                tally.add(read(rows[chosen[:20] if run.expired else chosen]), bits, lent_bits)
        if run.expired:
            break
    tally.apply()


class _Tally:
    def __init__(self, coder: TapCoder) -> None:
        self.coder = coder
        self.seen: defaultdict[str, list[Tensor]] = defaultdict(list)
        self.leftover_shape = 1e-6 * identity_like(coder.uncertainty.leftover_shape)

    def add(self, h: Tensor, bits: int, lent_bits: float) -> None:
        coder, syntax = self.coder, self.coder.syntax
        attempt = wrapped(coder).attempt(h, bits, noise=0.0, margin=-lent_bits)
        message, candidate, basis = attempt.message, attempt.candidate, attempt.basis
        present, sent = message.present, message.counts > 0
        basis = basis * present[..., None]
        rest = (h - h @ basis.mH @ basis) * coder.phases(message.beams).conj()[..., None]
        rest_energy = energy(rest, (1, 2))
        shape = (rest * (rest_energy + TINY).rsqrt()[:, None, None])[sent].mT.flatten(0, 1)
        self.leftover_shape += shape.T @ shape.conj()
        values = (
            candidate.coefficients / steps_of(message.levels, message.gains)[:, None, None, None]
        )
        scales = syntax.scales(message.levels, message.strengths, message.labels).expand_as(values)
        coded = present[..., None, None] & (scales >= LOWEST)
        announced = present.clone()
        announced[:, syntax.taps - 1 :] = False
        found = {
            "classes": torch.full_like(message.levels, length_class(bits))[sent],
            "levels": message.levels[sent],
            "counts": message.counts[sent],
            "leftovers": (rest_energy / attempt.first_energy)[sent],
            "contexts": syntax.strength_contexts(message.strengths)[announced],
            "strengths": nn.functional.pad((message.strengths * present)[:, 1:], (0, 1))[announced],
            "values": values[coded],
            "scales": scales[coded],
        }
        for name, part in found.items():
            self.seen[name].append(part)

    def apply(self) -> None:
        coder, syntax = self.coder, self.coder.syntax
        seen = {name: torch.cat(parts) for name, parts in self.seen.items()}
        syntax.level.fit(seen["classes"], seen["levels"], blur=2)
        # No level may be dear, or an unusual channel would get none; and the empty report must
        # fit the smallest budget.
        counts = syntax.level.counts + 2**13
        counts[:, 0] += 2**17
        syntax.level.counts = integer_counts(counts)
        syntax.strength.fit(seen["contexts"], seen["strengths"], blur=1)
        syntax.quantizer.design(seen["values"], seen["scales"])
        for index in seen["classes"].unique():
            usual = seen["counts"][seen["classes"] == index].float().quantile(0.99)
            coder.searched[index] = min(syntax.taps, int(usual) + 1)
        # A level borrows from its neighbours, after taking out the trend with the step.
        levels = torch.arange(LEVELS, device=counts.device)
        weights = (-(levels[:, None] - seen["levels"]).abs().float()).softmax(1)
        in_steps = seen["leftovers"] * torch.exp2(seen["levels"] / 2)
        coder.uncertainty.leftover = weights @ in_steps * torch.exp2(-levels / 2)
        coder.uncertainty.leftover_shape = self.leftover_shape / trace(self.leftover_shape)
