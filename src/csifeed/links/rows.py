"""From channels to the rows that a report is about."""

import math

import torch
from torch import Tensor

from csifeed.channels.eigenvectors import layers_of
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.channels.sets import TRAINING_BYTES
from csifeed.links.estimation import denoised
from csifeed.links.prediction import HISTORY, predicted
from csifeed.links.settings import LinkSettings
from csifeed.tensors import seeded


def rows_of(h: Tensor, layout: LinkLayout, settings: LinkSettings) -> Tensor:
    """`[..., row, antenna, subband or subcarrier]`. Layers have mean power 1 per entry."""
    if settings.target == "channel":
        return h
    return layers_of(h, layout.subband, settings.rank)[0] * math.sqrt(layout.array.antennas)


def estimated(
    y: Tensor,
    history: Tensor | None,
    noise: float | Tensor,
    layout: LinkLayout,
    settings: LinkSettings,
) -> tuple[Tensor, Tensor | None]:
    """The channels that a terminal expects after observing `y`, and what it keeps of the past."""
    h = denoised(y, noise, layout.active)
    if not settings.predicts:
        return h, None
    history = (
        h[:, None] if history is None else torch.cat([history[:, 1 - HISTORY :], h[:, None]], 1)
    )
    h = predicted(history, settings.horizon)
    h[..., list(layout.nulls)] = 0
    return h, history


def sampled_rows(
    links: Links, settings: LinkSettings, slots: list[int], most: int
) -> tuple[Links, Tensor]:
    """A random part of at most `most` links that fits in memory, and its rows in these `slots`."""
    entries = len(slots) * settings.rows(links.layout) * settings.row_layout(links.layout).entries
    count = min(most, max(1, TRAINING_BYTES // (16 * entries)))
    part = links[torch.randperm(len(links), generator=seeded(0))[:count].sort().values]
    return part, torch.cat([rows_of(h[:, slots], links.layout, settings) for h in part.batches()])


def spread_slots(layout: LinkLayout, count: int = 2) -> list[int]:
    """A few slots far apart, since neighbours teach a fit nothing new."""
    return torch.linspace(0, layout.slots - 1, count).long().unique().tolist()
