"""Scaling raw channels to mean power 1."""

import math

import torch
from torch import Tensor

from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.tensors import rows_per_batch, unit

# Work on so many entries at a time stays in the cache, and needs no fresh memory.
CACHED_ENTRIES = 2**18


def mean_powers(h: Tensor, layout: Layout) -> Tensor:
    """Each channel's mean power per entry outside the nulls.

    It is in double precision, so that raw values stay in range.
    """
    norms, active = torch.empty(len(h), dtype=torch.float64), layout.active
    size = rows_per_batch(layout.entries, CACHED_ENTRIES)
    for batch, norm in zip(h.split(size), norms.split(size), strict=True):
        parts = torch.view_as_real((batch[..., active] if layout.nulls else batch).resolve_conj())
        torch.linalg.vector_norm(parts.double(), dim=(1, 2, 3), out=norm)
    return norms.square() / (h.shape[1] * len(active))


def usable_rows(powers: Tensor) -> tuple[Tensor, str | None]:
    """A mask of the channels that are finite and not all zero, and a warning if some are not."""
    broken, empty = ~powers.isfinite(), powers == 0
    usable = ~(broken | empty)
    counts = f"{int(broken.sum())} with NaN or infinite values and {int(empty.sum())} all zero"
    if not usable.any():
        raise CsifeedError(f"no usable channel among {len(powers)}: {counts}")
    warning = f"left out {int((~usable).sum())} of {len(powers)} channels: {counts}"
    return usable, None if usable.all() else warning


def scaled(h: Tensor, factors: Tensor, layout: Layout) -> Tensor:
    """`h` times its per-channel `factors` in complex64, with equal subbands for eigenvectors."""
    h = (h * factors.to(h.real.dtype)[:, None, None]).to(torch.complex64)
    h[..., list(layout.nulls)] = 0
    return equal_subbands(h) if layout.kind == "eigenvector" else h


def equal_subbands(h: Tensor) -> Tensor:
    """Eigenvectors `[sample, antenna, subband]`, each at mean power 1 per entry."""
    return unit(h, 1) * math.sqrt(h.shape[1])
