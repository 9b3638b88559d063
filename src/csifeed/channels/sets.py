"""What channels and links share: rows in memory or on disk, their subsets and their splits."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Generic, Protocol, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.array import Array
from csifeed.channels.file import ChannelFile, create_file
from csifeed.channels.file_form import FileForm
from csifeed.channels.layout import Kind, Layout, LinkLayout, Normalize
from csifeed.channels.levels import PROBED_ROWS
from csifeed.channels.splitting import near_copies, runs_of, split_rows
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.tensors import TensorLike, as_tensor, rows_per_batch, seeded

log = logging.getLogger(__name__)

L = TypeVar("L", bound=Layout)

# The most that a fit holds in memory; from a larger set it takes a random part.
TRAINING_BYTES = 2**29
LEAK_PROBES = 100


class Rows(Protocol):
    """Channels in memory or on disk."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


class ChannelSet(ABC, Generic[L]):
    """Scaled rows of the shape `layout.shape`, with the `factors` that scaled them."""

    layout_type: ClassVar[type[Layout]]

    @classmethod
    def of_scaled(
        cls, source: Rows, layout: L, factors: Tensor, groups: Tensor | None = None
    ) -> Self:
        """Wrap channels that are scaled already, without a copy."""
        channels = cls.__new__(cls)
        channels._hold(source, layout, factors, groups)
        return channels

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """A set in our HDF5 file, left on disk."""
        file = ChannelFile(path)
        if type(file.layout) is not cls.layout_type:
            held = "links" if isinstance(file.layout, LinkLayout) else "channels"
            raise CsifeedError(f"{path} holds {held}, not {cls.__name__.lower()}")
        layout = cast(L, file.layout)
        channels = cls.of_scaled(file, layout, file.index["factors"], file.index.get("groups"))
        channels.name, channels.warnings = str(path), tuple(file.header.get("warnings", ()))
        channels.left_out = file.index.get("left_out", channels.left_out)
        if "form" in file.header:
            channels.form = FileForm.parse(file.header["form"], str(path))
        return channels

    def _hold(self, source: Rows, layout: L, factors: Tensor, groups: Tensor | None) -> None:
        self.layout = layout
        self.factors = factors
        self.groups = groups
        self.name = f"the {type(self).__name__.lower()}"  # in messages
        self.warnings: tuple[str, ...] = ()
        self.form = FileForm.ours(len(factors), layout.array, layout.subcarriers)
        self.left_out = torch.zeros(0, dtype=torch.long)  # the unusable rows of the file
        self._source = source
        self._rows: Tensor | None = None
        self._gain = 1.0

    def warn(self, text: str) -> None:
        """Log a doubt about the data, and keep it for the models and results that come of it."""
        log.warning("%s", text)
        self.warnings += (text,)

    @abstractmethod
    def scaled_like(self, layout: Layout) -> Self:
        """These rows as a model for `layout` takes them, if they suit it."""

    @property
    def conventions(self) -> dict[str, object]:
        return self.form.conventions

    @property
    def array(self) -> Array:
        return self.layout.array

    @property
    def kind(self) -> Kind:
        return self.layout.kind

    @property
    def normalize(self) -> Normalize:
        return self.layout.normalize

    @property
    def h(self) -> Tensor:
        """All rows in memory, in complex64."""
        if self._rows is None and self._gain == 1 and isinstance(self._source, Tensor):
            return self._source
        return self.read(torch.arange(len(self)))

    def read(self, rows: Tensor) -> Tensor:
        """The channels at the indices `rows`."""
        h = self._source[rows if self._rows is None else self._rows[rows]]
        return h if self._gain == 1 else h * self._gain

    @checked
    def batches(self, size: int | None = None) -> Iterator[Tensor]:
        """The channels in order, `size` at a time (by default about 16 MB)."""
        for rows in torch.arange(len(self)).split(size or rows_per_batch(self.layout.entries)):
            yield self.read(rows)

    def gather(
        self, transform: Callable[[Tensor], Tensor] = lambda h: h, limit: int | None = None
    ) -> Tensor:
        """`transform` of the channels in memory; of a random part past `limit` rows or 512 MB.

        The rows come in random order, so that the first ones stand for the whole of a sorted set.
        """
        example = transform(self.read(torch.arange(1)))
        count = min(len(self), limit or len(self), max(1, TRAINING_BYTES // example.nbytes))
        # A file is read fastest from front to back.
        rows, places = torch.randperm(len(self), generator=seeded(0))[:count].sort()
        result = example.new_empty(count, *example.shape[1:])
        for part in torch.arange(count).split(rows_per_batch(self.layout.entries)):
            result[places[part]] = transform(self.read(rows[part]))
        return result

    def __len__(self) -> int:
        return len(self.factors)

    def __getitem__(self, rows: slice | Sequence[int] | TensorLike) -> Self:
        """The subset at a slice, at indices or under a mask."""
        index = rows if isinstance(rows, slice | int) else as_tensor(rows)  # type: ignore[arg-type]
        try:
            chosen = torch.arange(len(self))[[] if _is_empty(index) else index].reshape(-1)
        except (IndexError, TypeError, ValueError) as error:
            if isinstance(rows, int):  # Python's own sign that an iteration is over
                raise
            raise CsifeedError(
                f"cannot take these rows of {len(self)} channels: {error}"
            ) from error
        subset = copy.copy(self)
        subset.form, subset.left_out = self.form.of_rows(len(chosen)), self.left_out[:0]
        subset.factors = self.factors[chosen]
        subset.groups = None if self.groups is None else self.groups[chosen]
        subset._rows = chosen if self._rows is None else self._rows[chosen]
        return subset

    @checked
    def split(
        self, seed: int = 0, fractions: Sequence[float] = (0.8, 0.1, 0.1), blocks: int | None = None
    ) -> tuple[Self, ...]:
        """Disjoint random parts: by default training, validation and test.

        The set's groups stay whole. With `blocks`, so do so many runs of consecutive rows or
        groups. Near copies between the first part and the last give a warning.
        """
        if blocks is not None and blocks < 1:
            raise CsifeedError(f"blocks must be positive, not {blocks}")
        groups = torch.arange(len(self)) if self.groups is None else self.groups
        rows = split_rows(runs_of(groups, blocks) if blocks else groups, fractions, seed)
        parts = tuple(self[part] for part in rows)
        if len(parts) > 1:
            parts[-1].check_copies(parts[0], (rows[-1], rows[0]))
            for part in parts:
                part.warnings = parts[-1].warnings
        return parts

    def check_copies(
        self, training: "ChannelSet", places: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """Warn if many of these channels have a near copy in `training`.

        `places` are the rows of both in one file, if they come from one.
        """
        if self.layout.origin == "simulated":
            return
        probes = torch.arange(0, len(self), -(-len(self) // LEAK_PROBES))
        far_apart = torch.full((len(self),), -len(self) - 10), torch.arange(len(training))
        own, others = places or far_apart
        leaked = near_copies(self.read(probes), own[probes], training.batches(), others)
        by_chance = 4 * len(probes) / len(training)
        if leaked > max(2, len(probes) / 10) + 3 * by_chance:
            self.warn(
                f"{leaked} of {len(probes)} held-out channels checked have a near copy in the "
                "training part; split by a group or into blocks"
            )

    def probe(self) -> Tensor:
        """Some evenly spaced channels, which stand for the set."""
        count = min(PROBED_ROWS, max(100, rows_per_batch(self.layout.entries)))
        return self.read(torch.arange(0, len(self), -(-len(self) // count) or 1))

    @checked
    def save(self, path: PathLike, force: bool = False) -> None:
        """Write our HDF5 file. An existing file is replaced only with `force`."""
        arrays = {"factors": self.factors, "groups": self.groups, "left_out": self.left_out}
        index = {name: rows for name, rows in arrays.items() if rows is not None}
        index = {name: rows for name, rows in index.items() if len(rows) or name == "factors"}
        about = {"form": self.form.model_dump(mode="json"), "warnings": self.warnings}
        with create_file(path, self.layout, index, about, force) as h:
            start = 0
            for batch in self.batches():
                h[start : start + len(batch)] = batch.numpy()
                start += len(batch)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} {self.layout})"


def _is_empty(index: object) -> bool:
    return isinstance(index, Tensor) and not index.numel()


def numbered_groups(groups: TensorLike | Sequence[int | str], h: Tensor) -> Tensor:
    labels = np.asarray(groups)
    if labels.shape != (len(h),):
        raise CsifeedError(f"{len(h)} channels need as many groups, not the shape {labels.shape}")
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])
