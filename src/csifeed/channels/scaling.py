"""Scaling raw channels to mean power 1."""

import logging
import math

import torch
from torch import Tensor

from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.tensors import rows_per_batch, unit

log = logging.getLogger(__name__)

# Work on so many entries at a time stays in the cache, and needs no fresh memory.
CACHED_ENTRIES = 2**18


def mean_powers(h: Tensor) -> Tensor:
    """Each channel's mean power per entry, in double precision so that raw values stay in range."""
    entries = h.shape[1] * h.shape[2]
    norms = torch.empty(len(h), dtype=torch.float64)
    size = rows_per_batch(entries, CACHED_ENTRIES)
    for batch, norm in zip(h.split(size), norms.split(size), strict=True):
        parts = torch.view_as_real(batch.resolve_conj()).double()
        torch.linalg.vector_norm(parts, dim=(1, 2, 3), out=norm)
    return norms.square() / entries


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
