"""Blocks of test channels, and the user groups drawn inside them.

User groups share channels, so they are not independent, and an interval over groups is far too
narrow. Here the test channels are dealt into disjoint blocks and no group crosses a block. Each
group is still a uniform draw of users, but the blocks' means are independent.
"""

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import rows_per_batch, seeded

MOST_BLOCKS, FEWEST_BLOCKS = 50, 10
MOST_GROUPS = 10**6


def deal_blocks(samples: int, users: int, labels: Tensor | None = None) -> tuple[Tensor, ...]:
    """The rows of each block. They depend on nothing else, so all schemes and seeds share them.

    Rows with equal `labels` are not independent either, and go to one block.
    """
    if samples < users:
        raise CsifeedError(f"{users} users need at least as many test channels, not {samples}")
    if labels is not None:
        numbers = labels.unique(return_inverse=True)[1]
        count = int(numbers.max()) + 1
        dealt = deal_blocks(count, min(users, count))
        return tuple(torch.isin(numbers, own).nonzero()[:, 0] for own in dealt)
    count = min(MOST_BLOCKS, max(samples // (4 * users), min(samples // users, FEWEST_BLOCKS)))
    return torch.randperm(samples, generator=seeded(samples)).tensor_split(count)


def draw_groups(
    blocks: tuple[Tensor, ...], users: int, groups: int, seed: int, labels: Tensor | None = None
) -> list[Tensor]:
    """Rows `[group, user]` for each block, and at least `groups` in all.

    A group's rows differ in their `labels` if there are enough of those, so that a terminal is not
    served beside itself. Otherwise every channel is in a group.
    """
    generator = seeded(seed, users)
    drawn = []
    for rows in blocks:
        per_round = -(-len(rows) // users)
        wanted = max(per_round, -(-groups // len(blocks)))
        if labels is not None and len(labels[rows].unique()) >= users > 1:
            drawn.append(rows[_distinct_labels(labels[rows], users, wanted, generator)])
            continue
        # A round's last group is filled up with the first users of that round.
        places = torch.arange(per_round * users) % len(rows)
        rounds = [
            rows[torch.randperm(len(rows), generator=generator)[places]]
            for _ in range(-(-wanted // per_round))
        ]
        drawn.append(torch.cat(rounds).view(-1, users)[:wanted])
    return drawn


def _distinct_labels(labels: Tensor, users: int, wanted: int, generator: torch.Generator) -> Tensor:
    ordered, order = labels.sort(stable=True)
    sizes = ordered.unique_consecutive(return_counts=True)[1]
    weights = sizes.float().expand(wanted, -1).split(rows_per_batch(len(sizes)))
    chosen = torch.cat([torch.multinomial(part, users, generator=generator) for part in weights])
    within = torch.randint(2**62, chosen.shape, generator=generator) % sizes[chosen]
    return order[(sizes.cumsum(0) - sizes)[chosen] + within]
