"""Scaling raw channels to mean power 1."""

import logging
import math

import torch
from torch import Tensor

from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.tensors import power, rows_per_batch, unit

log = logging.getLogger(__name__)


def mean_powers(h: Tensor) -> Tensor:
    """Each channel's mean power per entry, in double precision so that raw values stay in range."""
    batches = h.split(rows_per_batch(h.shape[1] * h.shape[2]))
    return torch.cat([power(batch.to(torch.complex128)).mean((1, 2)) for batch in batches])


def usable_rows(powers: Tensor) -> Tensor:
    """The indices of the channels that are finite and not all zero. Logs how many are not."""
    broken, empty = ~powers.isfinite(), powers == 0
    rows = (~(broken | empty)).nonzero()[:, 0]
    counts = f"{int(broken.sum())} with NaN or infinite values and {int(empty.sum())} all zero"
    if not len(rows):
        raise CsifeedError(f"no usable channel among {len(powers)}: {counts}")
    if len(rows) < len(powers):
        log.warning("left out %d of %d channels: %s", len(powers) - len(rows), len(powers), counts)
    return rows


def scaled(h: Tensor, factors: Tensor, layout: Layout) -> Tensor:
    """`h` times its per-channel `factors` in complex64, with equal subbands for eigenvectors."""
    h = (h * factors.to(h.real.dtype)[:, None, None]).to(torch.complex64)
    if layout.kind == "eigenvector":
        return unit(h, 1) * math.sqrt(layout.array.antennas)
    return h
