"""A set's channels in a fixed random order, as a fit reads them."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.splitting import runs_of
from csifeed.tensors import rows_per_batch, seeded

PROBED_CHANNELS, PROBED_ENTRIES = 2000, 2**22


class Sample:
    def __init__(self, channels: Channels, transform: Callable[[Tensor], Tensor], seed: int):
        self.channels, self.transform = channels, transform
        self.order = torch.randperm(len(channels), generator=seeded(seed, 5))
        self.batch_size = min(500, rows_per_batch(channels.layout.entries, 2**20))
        self._probe: Tensor | None = None

    def __len__(self) -> int:
        return len(self.order)

    def read(self, places: Tensor) -> Tensor:
        """The channels at these places of the order, which wraps round."""
        return self.transform(self.channels.read(self.order[places % len(self)]))

    def batches(self, count: int) -> Iterator[Tensor]:
        """The first `count` channels."""
        return map(self.read, torch.arange(min(count, len(self))).split(self.batch_size))

    def probe(self) -> Tensor:
        """As many of the first channels as a quick estimate needs."""
        if self._probe is None:
            count = min(
                PROBED_CHANNELS, rows_per_batch(self.channels.layout.entries, PROBED_ENTRIES)
            )
            self._probe = torch.cat([*self.batches(count)])
        return self._probe

    def folds(self, count: int) -> Tensor:
        """Each channel's fold: a run of groups or rows, since neighbours in a file are alike."""
        groups = self.channels.groups
        if groups is None or len(groups.unique()) < count:
            groups = torch.arange(len(self))
        return runs_of(groups, count)[self.order]
