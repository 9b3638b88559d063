"""The tables that are counted from the clustered taps, which far outnumber any trial reports."""

import torch
from torch import Tensor

from csifeed.coding.components import GROUPS
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.fit.clustering import TapSet
from csifeed.schemes.mixtures.taps.message import GAINS, gains_of

# An imported set's level drifts from one measurement to the next. In steps of 3 dB:
GAIN_SHIFTS = (-2, -1, -1, *[0] * 8, 1, 1, 2)
# Each context's labels are drawn towards those of all, by so many pseudo-samples for each label.
LABEL_SHRINKAGE = 0.2


def delays_follow_the_first(delays: Tensor, taps: TapSet, grid: int) -> bool:
    """Whether later delays are cheaper as distances from the first, as under a timing offset."""
    later = taps.positions > 0
    own, first = delays[taps.owners, taps.positions][later], delays[taps.owners, 0][later]

    def entropy(symbols: Tensor) -> float:
        return torch.special.entr(torch.bincount(symbols) / max(1, len(symbols))).sum().item()

    return entropy((own - first) % grid) < entropy(own)


def start_tables(
    coder: TapCoder, taps: TapSet, labels: Tensor, delays: Tensor, first: Tensor, other_levels: bool
) -> None:
    """The large tables come from the clustered taps, which are many."""
    syntax, components = coder.syntax, coder.syntax.components
    components.group(torch.bincount(labels, minlength=len(components)))
    later = taps.positions[: len(labels)] > 0
    contexts = components.groups[labels].roll(1).where(later, GROUPS)
    syntax.label.fit(contexts, labels, borrowed=LABEL_SHRINKAGE * len(components))
    positions = syntax.delay_contexts(delays)[taps.positions]
    syntax.delay.fit(positions, syntax.delay_symbols(delays)[taps.owners, taps.positions], blur=2)
    syntax.beam.fit(torch.zeros_like(taps.beams), taps.beams)
    gains = gains_of(torch.ones_like(first) if syntax.pinned else first)
    if other_levels:
        shifts = gains.new_tensor(GAIN_SHIFTS)[:, None]
        gains = (gains + shifts).flatten().clamp(0, GAINS - 1)
    syntax.gain.fit(torch.zeros_like(gains), gains, blur=2)
    syntax.quantizer.design()
