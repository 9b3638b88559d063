"""A set of channels with its geometry and scaling."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.array import Array
from csifeed.channels.file import ChannelFile, create_file
from csifeed.channels.file_form import FileForm
from csifeed.channels.layout import Kind, Layout, Normalize, default_normalize
from csifeed.channels.levels import PROBED_ROWS, GainRange, check_level
from csifeed.channels.nulls import find_nulls
from csifeed.channels.scaling import CACHED_ENTRIES, mean_powers, scaled, usable_rows
from csifeed.channels.splitting import near_copies, runs_of, split_rows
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

    `factors` holds what each raw channel was multiplied by, and `warnings` the doubts about the
    data. Subsets share their parent's storage, and a set that was opened from our HDF5 file stays
    on disk until it is read.

    Args:
        h: Raw channels `[sample, antenna, subcarrier]`, or `[sample, antenna]`. Those that are
            zero or not finite are left out.
        array: The geometry, such as "4x8" or "2x8x2". By default there is none.
        kind: "eigenvector" if each subband's complex factor is free.
        normalize: Scale the "dataset" as a whole, or each "sample".
        scale: The factor of `normalize="dataset"`. By default it gives mean power 1.
        carrier_hz: The carrier, for the record.
        spacing_hz: The distance between subcarriers.
        groups: A label for each row. Equal ones stay together in splits and intervals.
        nulls: The subcarriers that carry nothing. By default they are found.

    Example:
        >>> cf.Channels(1e-6 * torch.randn(100, 8, 12, dtype=torch.cfloat), array="2x4")
        Channels(100 channels on array 2x4 and 12 subcarriers, scaled by sample)
    """

    @checked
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
        nulls: Sequence[int] | None = None,
    ) -> None:
        raw = as_complex(h).detach().cpu()
        raw = raw[..., None] if raw.ndim == 2 else raw
        if raw.ndim != 3 or not raw.numel():
            raise CsifeedError(f"channels must be [sample, antenna, subcarrier], not {raw.shape}")
        if scale is not None and not 0 < scale < float("inf"):
            raise CsifeedError(f"scale must be positive and finite, not {scale}")
        _, antennas, subcarriers = raw.shape
        described = {
            "array": antennas if array is None else array,
            "subcarriers": subcarriers,
            "kind": kind,
            "normalize": normalize
            or ("sample" if kind == "eigenvector" else default_normalize(subcarriers)),
            "carrier_hz": carrier_hz,
            "spacing_hz": spacing_hz,
            "nulls": find_nulls(raw) if nulls is None else sorted(set(nulls)),
        }
        layout = Layout.parse(described, "channels")
        if layout.array.antennas != antennas:
            raise CsifeedError(
                f"array {layout.array} has {layout.array.antennas} antennas, but the data has "
                f"{antennas}"
            )
        powers = mean_powers(raw, layout)
        usable, warning = usable_rows(powers)
        rows, factors = usable.nonzero()[:, 0], powers[usable].rsqrt()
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
        self.form = FileForm.ours(len(raw), layout.array, subcarriers)
        self.left_out = (~usable).nonzero()[:, 0]
        if warning:
            self.warn(warning)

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
        channels = cls.of_scaled(file, file.layout, file.index["factors"], file.index.get("groups"))
        channels.name, channels.warnings = str(path), tuple(file.header.get("warnings", ()))
        channels.left_out = file.index.get("left_out", channels.left_out)
        if "form" in file.header:
            channels.form = FileForm.parse(file.header["form"], str(path))
        return channels

    def _hold(self, source: Rows, layout: Layout, factors: Tensor, groups: Tensor | None) -> None:
        self.layout = layout
        self.factors = factors
        self.groups = groups
        self.name = "the channels"  # in messages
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
        """All channels in memory, complex64 `[sample, antenna, subcarrier]`."""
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
        self, training: "Channels", places: tuple[Tensor, Tensor] | None = None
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

    def scaled_like(self, layout: Layout) -> Self:
        """These channels under the data-set factor of `layout`, which they must otherwise match."""
        try:
            layout.check_serves(self.layout)
        except CsifeedError as error:
            raise CsifeedError(f"{self.name}: {error}") from error
        if "simulated" in (layout.origin, self.layout.origin):
            return self  # no path loss, so no common raw scale
        rescaled = copy.copy(self)
        gain = layout.scale / self.layout.scale
        rescaled._gain, rescaled.factors = self._gain * gain, self.factors * gain
        rescaled.layout = self.layout.replace(scale=layout.scale)
        return rescaled

    def amplified(self, gain_db: float) -> Self:
        """The same set, taken as `gain_db` stronger when it is brought to a model's scale."""
        stronger = copy.copy(self)
        if self.normalize == "dataset":
            stronger.layout = self.layout.replace(scale=self.layout.scale / 10 ** (gain_db / 20))
        return stronger

    def probe(self) -> Tensor:
        """Some evenly spaced channels, which stand for the set."""
        count = min(PROBED_ROWS, max(100, rows_per_batch(self.layout.entries)))
        return self.read(torch.arange(0, len(self), -(-len(self) // count) or 1))

    def check_level(self, expected: GainRange, remedy: str) -> None:
        if self.normalize == "dataset" and self.kind == "channel":
            check_level(self.probe(), expected, self.name, remedy)

    def as_stored(self, h: TensorLike) -> np.ndarray:
        """`h`, which has a row for each of these channels, as their file holds them.

        The import is undone: scale, axes, antenna order, conjugation and the delay transform. Rows
        that were left out are zero.
        """
        _, parts = self.form.stored_batches([self.unscale(h).cpu()], self.left_out)
        return next(parts)

    def unscale(self, h: TensorLike) -> Tensor:
        """`h`, which has a row for each of these channels, on their raw scale."""
        h = as_complex(h)
        if h.ndim != 3 or len(h) != len(self):
            raise CsifeedError(f"the shape {tuple(h.shape)} is not that of {len(self)} channels")
        return h / self.factors.to(h.real)[:, None, None]

    @checked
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
        cut = Channels.of_scaled(part.h, layout, part.factors * self.factors, self.groups)
        cut.name, cut.warnings = self.name, self.warnings
        return cut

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
        return f"Channels({len(self)} {self.layout})"


def _is_empty(index: object) -> bool:
    return isinstance(index, Tensor) and not index.numel()


def _numbered(groups: TensorLike | Sequence[int | str], h: Tensor) -> Tensor:
    labels = np.asarray(groups)
    if labels.shape != (len(h),):
        raise CsifeedError(f"{len(h)} channels need as many groups, not the shape {labels.shape}")
    return torch.from_numpy(np.unique(labels, return_inverse=True)[1])
