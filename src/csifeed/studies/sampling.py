"""Blocks of test channels, and the user groups drawn inside them.

User groups share channels, so they are not independent, and an interval over groups is far too
narrow. Here the test channels are dealt into disjoint blocks and no group crosses a block. Each
group is still a uniform draw of users, but the blocks' means are independent.
"""

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import seeded

MOST_BLOCKS, FEWEST_BLOCKS = 50, 10


def deal_blocks(samples: int, users: int) -> tuple[Tensor, ...]:
    """The rows of each block. They depend on nothing else, so all schemes and seeds share them."""
    if samples < users:
        raise CsifeedError(f"{users} users need at least as many test channels, not {samples}")
    count = min(MOST_BLOCKS, max(samples // (4 * users), min(samples // users, FEWEST_BLOCKS)))
    return torch.randperm(samples, generator=seeded(samples)).tensor_split(count)


def draw_groups(blocks: tuple[Tensor, ...], users: int, groups: int, seed: int) -> list[Tensor]:
    """Rows `[group, user]` for each block: at least `groups` in all, and every channel in one."""
    generator = seeded(seed, users)
    drawn = []
    for rows in blocks:
        per_round = -(-len(rows) // users)
        wanted = max(per_round, -(-groups // len(blocks)))
        # A round's last group is filled up with the first users of that round.
        places = torch.arange(per_round * users) % len(rows)
        rounds = [
            rows[torch.randperm(len(rows), generator=generator)[places]]
            for _ in range(-(-wanted // per_round))
        ]
        drawn.append(torch.cat(rounds).view(-1, users)[:wanted])
    return drawn
