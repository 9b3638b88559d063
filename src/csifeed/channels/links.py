"""A set of links: channels to terminals with several antennas, over one slot or many."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.channels.eigenvectors import layers_of
from csifeed.channels.layout import Layout, LinkLayout
from csifeed.channels.nulls import find_nulls
from csifeed.channels.sets import ChannelSet, numbered_groups
from csifeed.errors import CsifeedError
from csifeed.storage.memory import check_fits
from csifeed.tensors import TensorLike, as_complex

SHAPE = "[link, slot, receiver, antenna, subcarrier]"


class Links(ChannelSet[LinkLayout]):
    """Links `[link, slot, receiver, antenna, subcarrier]`, each at mean power 1 per entry.

    They are indexed, split, saved and streamed as `Channels` are, and a link is never parted.

    Args:
        h: Raw links; without the slot axis they have one slot. Those that are zero or not finite
            are left out.
        array: The base station's geometry, such as "2x8x2". By default there is none.
        subband: So many subcarriers share their layers. The last subband may have fewer.
        period_ms: The time from one slot to the next.
        carrier_hz: The carrier, for the record.
        spacing_hz: The distance between subcarriers.
        groups: A label for each link. Equal ones stay together in splits and intervals.
        nulls: The subcarriers that carry nothing. By default they are found.

    Example:
        >>> h = torch.randn(50, 2, 8, 10, dtype=torch.cfloat)
        >>> cf.Links(h, array="1x4x2", subband=4).layers(rank=2).h.shape
        torch.Size([100, 8, 3])
    """

    layout_type = LinkLayout

    @checked
    def __init__(
        self,
        h: TensorLike,
        *,
        array: str | int | Array | None = None,
        subband: int = 1,
        period_ms: float | None = None,
        carrier_hz: float | None = None,
        spacing_hz: float | None = None,
        groups: TensorLike | Sequence[int | str] | None = None,
        nulls: Sequence[int] | None = None,
    ) -> None:
        raw = as_complex(h).detach().cpu()
        raw = raw[:, None] if raw.ndim == 4 else raw
        if raw.ndim != 5 or not raw.numel():
            raise CsifeedError(f"links must be {SHAPE}, not {tuple(raw.shape)}")
        _, slots, receivers, antennas, subcarriers = raw.shape
        described = {"array": antennas if array is None else array, "subcarriers": subcarriers}
        described |= {"slots": slots, "receivers": receivers, "subband": subband}
        timing = {"period_ms": period_ms, "carrier_hz": carrier_hz, "spacing_hz": spacing_hz}
        layout = LinkLayout.parse({**described, **timing, "normalize": "sample"}, "links")
        if layout.array.antennas != antennas:
            raise CsifeedError(
                f"array {layout.array} has {layout.array.antennas} antennas, but the links "
                f"{SHAPE} have the shape {tuple(raw.shape)}"
            )
        # A link is scaled and checked as one channel with many antennas.
        flat = raw.flatten(1, 3)
        whole = Channels(
            flat, normalize="sample", nulls=find_nulls(flat) if nulls is None else nulls
        )
        kept = torch.ones(len(raw), dtype=torch.bool).index_fill(0, whole.left_out, False)
        labels = None if groups is None else numbered_groups(groups, raw)[kept]
        layout = layout.replace(nulls=whole.layout.nulls)
        self._hold(whole.h.view(-1, *layout.shape), layout, whole.factors, labels)
        self.form, self.left_out = self.form.of_rows(len(raw)), whole.left_out
        self.warnings = whole.warnings

    @classmethod
    def from_sionna(cls, h: TensorLike, **options: Any) -> Self:
        """From Sionna's frequency responses, with the `options` of the constructor.

        They are `[batch, receiver, receive antenna, transmitter, antenna, symbol, subcarrier]`,
        with one transmitter. Links run over the batch and its receivers; each symbol is a slot.
        """
        h = as_complex(h)
        if h.ndim != 7 or h.shape[3] != 1:
            raise CsifeedError(
                f"Sionna's responses have 7 axes and one transmitter, not {tuple(h.shape)}"
            )
        return cls(h[:, :, :, 0].flatten(0, 1).movedim(3, 1), **options)

    def scaled_like(self, layout: Layout) -> Self:
        try:
            layout.check_serves(self.layout)
        except CsifeedError as error:
            raise CsifeedError(f"{self.name}: {error}") from error
        return self

    @checked
    def layers(self, rank: int = 1) -> Channels:
        """The first `rank` rows of each subband's V^H, in the order link, slot, layer.

        A subband's matrix stacks its subcarriers and the receive antennas as rows. The rows of one
        link form a group.
        """
        self.layout.check_rank(rank)
        layout = self.layout.of_layers
        check_fits(16 * len(self) * self.layout.slots * rank * layout.entries, "these layers")
        parts = [layers_of(h, self.layout.subband, rank)[0] for h in self.batches()]
        return self.as_rows(torch.cat(parts) * self.array.antennas**0.5, layout)

    def snapshots(self) -> Channels:
        """Each receive antenna's channel in each slot, in that order and grouped by link.

        They keep the scale of their link.
        """
        return self.as_rows(self.h, self.layout.of_snapshots.replace(normalize="dataset"))

    def as_rows(self, h: Tensor, layout: Layout) -> Channels:
        """`h` `[link, ..., antenna, subcarrier]` as channels, without those that are zero."""
        each = h.shape[1:-2].numel()
        groups = torch.arange(len(self)) if self.groups is None else self.groups
        factors = self.factors if layout.kind == "channel" else torch.ones_like(self.factors)
        h = h.reshape(-1, *layout.shape)
        rows = Channels.of_scaled(
            h, layout, factors.repeat_interleave(each), groups.repeat_interleave(each)
        )
        rows.form, rows.warnings = rows.form.replace(**self.conventions), self.warnings
        present = h.flatten(1).any(1)
        return rows if present.all() else rows[present]
