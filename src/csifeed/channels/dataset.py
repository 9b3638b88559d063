"""A set of channels with its geometry and scaling."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.file import ChannelFile, create_file
from csifeed.channels.layout import Kind, Layout, Normalize, default_normalize
from csifeed.channels.scaling import CACHED_ENTRIES, mean_powers, scaled, usable_rows
from csifeed.channels.splitting import near_copies, split_rows
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.tensors import TensorLike, as_complex, as_tensor, rows_per_batch, seeded

log = logging.getLogger(__name__)

# The most that a fit holds in memory; from a larger set it takes a random part.
TRAINING_BYTES = 2**29
LEAK_PROBES = 100


class Rows(Protocol):
    """Channels in memory or on disk."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


class Channels:
    """Channels `[sample, antenna, subcarrier]`, scaled to mean power 1 per entry.

    `factors` holds what each raw channel was multiplied by, and `groups` numbers the rows that
    must stay together in a split. Subsets share their parent's storage, and a set that was opened
    from our HDF5 file stays on disk until it is read.
    """

    def __init__(
        self,
        h: TensorLike,
        *,
        array: str | int | Array | None = None,
        kind: Kind = "channel",
        normalize: Normalize | None = None,
        scale: float | None = None,
        carrier_hz: float | None = None,
        spacing_hz: float | None = None,
        groups: TensorLike | Sequence[int | str] | None = None,
    ) -> None:
        """Scale raw channels. `scale` fixes the factor of `normalize="dataset"`."""
        raw = as_complex(h).detach().cpu()
        raw = raw[..., None] if raw.ndim == 2 else raw
        if raw.ndim != 3 or not raw.numel():
            raise CsifeedError(f"channels must be [sample, antenna, subcarrier], not {raw.shape}")
        _, antennas, subcarriers = raw.shape
        described = {
            "array": antennas if array is None else array,
            "subcarriers": subcarriers,
            "kind": kind,
            "normalize": normalize
            or ("sample" if kind == "eigenvector" else default_normalize(subcarriers)),
            "carrier_hz": carrier_hz,
            "spacing_hz": spacing_hz,
        }
        layout = Layout.parse(described, "channels")
        if layout.array.antennas != antennas:
            raise CsifeedError(
                f"array {layout.array} has {layout.array.antennas} antennas, but the data has "
                f"{antennas}"
            )
        powers = mean_powers(raw)
        rows = usable_rows(powers)
        factors = powers[rows].rsqrt()
        if layout.normalize == "dataset":
            layout = layout.replace(scale=scale or powers[rows].mean().rsqrt().item())
            factors.fill_(layout.scale)
        source = torch.empty(len(rows), *layout.shape, dtype=torch.complex64)
        size = rows_per_batch(layout.entries, CACHED_ENTRIES)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            kept = raw[part] if len(rows) == len(raw) else raw[rows[part]]
            source[part] = scaled(kept, factors[part], layout)
        self._hold(
            source, layout, factors, None if groups is None else _numbered(groups, raw)[rows]
        )

    @classmethod
    def of_scaled(
        cls, source: Rows, layout: Layout, factors: Tensor, groups: Tensor | None = None
    ) -> Self:
        """Wrap channels that are scaled already, without a copy."""
        channels = cls.__new__(cls)
        channels._hold(source, layout, factors, groups)
        return channels

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """A set in our HDF5 file, left on disk."""
        file = ChannelFile(path)
        return cls.of_scaled(file, file.layout, file.factors, file.groups)

    def _hold(self, source: Rows, layout: Layout, factors: Tensor, groups: Tensor | None) -> None:
        self.layout = layout
        self.factors = factors
        self.groups = groups
        self._source = source
        self._rows: Tensor | None = None
        self._gain = 1.0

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
        """All channels in memory, complex64 `[sample, antenna, subcarrier]`."""
        if self._rows is None and self._gain == 1 and isinstance(self._source, Tensor):
            return self._source
        return self.read(torch.arange(len(self)))

    def read(self, rows: Tensor) -> Tensor:
        """The channels at the indices `rows`."""
        h = self._source[rows if self._rows is None else self._rows[rows]]
        return h if self._gain == 1 else h * self._gain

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
        index = rows if isinstance(rows, slice | Sequence | int) else as_tensor(rows)
        chosen = torch.arange(len(self))[index].reshape(-1)
        subset = copy.copy(self)
        subset.factors = self.factors[chosen]
        subset.groups = None if self.groups is None else self.groups[chosen]
        subset._rows = chosen if self._rows is None else self._rows[chosen]
        return subset

    def split(
        self, seed: int = 0, fractions: Sequence[float] = (0.8, 0.1, 0.1), blocks: int | None = None
    ) -> tuple[Self, ...]:
        """Disjoint random parts: by default training, validation and test.

        The set's groups stay whole. With `blocks`, so many runs of consecutive rows do instead.
        Near copies between the first part and the last are logged as a warning.
        """
        rows = torch.arange(len(self))
        groups = rows if self.groups is None else self.groups
        parts = split_rows(rows * blocks // len(self) if blocks else groups, fractions, seed)
        if self.layout.origin != "simulated" and len(parts) > 1:
            probes = parts[-1][:: -(-len(parts[-1]) // LEAK_PROBES)]
            leaked = near_copies(self.read(probes), probes, self[parts[0]].batches(), parts[0])
            by_chance = 4 * len(probes) / len(parts[0])
            if leaked > max(2, len(probes) / 10) + 3 * by_chance:
                log.warning(
                    "%d of %d held-out channels checked have a near copy in the training part; "
                    "split by a group or into blocks",
                    leaked,
                    len(probes),
                )
        return tuple(self[part] for part in parts)

    def scaled_like(self, layout: Layout) -> Self:
        """These channels under the data-set factor of `layout`, which they must otherwise match."""
        layout.check_serves(self.layout)
        if "simulated" in (layout.origin, self.layout.origin):
            return self  # no path loss, so no common raw scale
        rescaled = copy.copy(self)
        gain = layout.scale / self.layout.scale
        rescaled._gain, rescaled.factors = self._gain * gain, self.factors * gain
        rescaled.layout = self.layout.replace(scale=layout.scale)
        return rescaled

    def unscale(self, h: TensorLike) -> Tensor:
        """`h`, which has a row for each of these channels, on their raw scale."""
        h = as_complex(h)
        if h.ndim != 3 or len(h) != len(self):
            raise CsifeedError(f"the shape {tuple(h.shape)} is not that of {len(self)} channels")
        return h / self.factors.to(h.real)[:, None, None]

    def subarray(self, rows: int | None = None, columns: int | None = None) -> "Channels":
        """The channels of the array's first `rows` and `columns`."""
        whole = self.array
        rows = whole.rows if rows is None else rows
        columns = whole.columns if columns is None else columns
        if not (1 <= rows <= whole.rows and 1 <= columns <= whole.columns):
            raise CsifeedError(f"array {whole} has no {rows}x{columns} part")
        kept = torch.arange(whole.antennas).view(whole.shape)[:, :columns, :rows].flatten()
        part = Channels(
            torch.cat([batch[:, kept] for batch in self.batches()]),
            **self.layout.model_dump(exclude={"array", "subcarriers", "scale", "origin"}),
            array=Array(rows, columns, whole.polarizations, whole.regular),
            scale=1.0,
        )
        if len(part) < len(self):
            raise CsifeedError(f"some channels are zero on the {rows}x{columns} part")
        layout = self.layout.replace(array=part.array)
        return Channels.of_scaled(part.h, layout, part.factors * self.factors, self.groups)

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write our HDF5 file. An existing file is replaced only with `force`."""
        with create_file(path, self.layout, self.factors, self.groups, force) as h:
            start = 0
            for batch in self.batches():
                h[start : start + len(batch)] = batch.numpy()
                start += len(batch)

    def __repr__(self) -> str:
        return f"Channels({len(self)} {self.layout})"


def _numbered(groups: TensorLike | Sequence[int | str], h: Tensor) -> Tensor:
    labels = np.asarray(groups)
    if labels.shape != (len(h),):
        raise CsifeedError(f"{len(h)} channels need as many groups, not the shape {labels.shape}")
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])
