"""A set of channels with its geometry and scaling."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.array import Array
from csifeed.channels.file_form import FileForm
from csifeed.channels.layout import Kind, Layout, Normalize, default_normalize
from csifeed.channels.levels import GainRange, check_level
from csifeed.channels.nulls import find_nulls
from csifeed.channels.scaling import CACHED_ENTRIES, mean_powers, scaled, usable_rows
from csifeed.channels.sets import ChannelSet, numbered_groups
from csifeed.errors import CsifeedError
from csifeed.tensors import TensorLike, as_complex, rows_per_batch


class Channels(ChannelSet[Layout]):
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

    layout_type = Layout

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
            source, layout, factors, None if groups is None else numbered_groups(groups, raw)[rows]
        )
        self.form = FileForm.ours(len(raw), layout.array, subcarriers)
        self.left_out = (~usable).nonzero()[:, 0]
        if warning:
            self.warn(warning)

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
