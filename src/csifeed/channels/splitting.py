"""Dealing rows into parts, and finding what leaks between the parts."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import power, seeded, unit

NEAR_COPY_COSINE = 0.99
NEIGHBOURHOOD = 2


def split_rows(groups: Tensor, fractions: Sequence[float], seed: int) -> list[Tensor]:
    """The ascending rows of each part. Whole groups are dealt, as near `fractions` as can be."""
    if min(fractions, default=0) <= 0 or abs(sum(fractions) - 1) > 1e-6:
        raise CsifeedError(f"fractions {list(fractions)} must be positive and sum to 1")
    _, group_of_row, sizes = groups.unique(return_inverse=True, return_counts=True)
    if len(sizes) < len(fractions):
        raise CsifeedError(
            f"{len(sizes)} channels or groups cannot make {len(fractions)} parts"
            + "; to split the rows of one group, load the file with another `group`, such as 'none'"
            * (len(sizes) < len(groups))
        )
    order = torch.randperm(len(sizes), generator=seeded(seed))
    filled = sizes[order].cumsum(0).double() / len(groups)
    part_of_group = torch.zeros_like(order)
    end = 0
    for part in range(1, len(fractions)):
        nearest = int((filled - sum(fractions[:part])).abs().argmin()) + 1
        end = min(max(nearest, end + 1), len(sizes) - (len(fractions) - part))
        part_of_group[order[end:]] = part
    return [(part_of_group[group_of_row] == part).nonzero()[:, 0] for part in range(len(fractions))]


def runs_of(groups: Tensor, count: int) -> Tensor:
    """Each row's run, of `count` runs of consecutive groups with about equally many rows."""
    rows = torch.arange(len(groups))
    _, group_of_row, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = (
        torch.full_like(sizes, len(rows)).scatter_reduce(0, group_of_row, rows, "amin").argsort()
    )
    before = torch.empty_like(sizes).index_copy(0, order, sizes[order].cumsum(0) - sizes[order])
    return (before * min(count, len(rows)) // len(rows))[group_of_row]


def near_copies(probes: Tensor, probe_rows: Tensor, others: Iterable[Tensor], rows: Tensor) -> int:
    """How many of `probes` have a near copy among the batches `others`, which are at `rows`.

    The most similar other channel is a near copy if its squared cosine exceeds 0.99, or if it is
    also a neighbour in the file, which independent channels would be only by rare chance.
    """
    directions = unit(probes.flatten(1)).conj()
    cosines = torch.cat([power(directions @ unit(batch.flatten(1)).T) for batch in others], 1)
    best = cosines.max(1)
    beside = (rows[best.indices] - probe_rows).abs() <= NEIGHBOURHOOD
    return int((beside | (best.values > NEAR_COPY_COSINE)).sum())
