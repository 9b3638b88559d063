"""How a user's file holds its channels: the way from its terms to ours, and back."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels import cost2100
from csifeed.channels.axes import (
    GRID_AXES,
    SAMPLE_AXES,
    AntennaOrder,
    FirstRow,
    antenna_places,
    arrange,
    scatter,
)
from csifeed.channels.eigenvectors import dominant_eigenvectors
from csifeed.errors import Record
from csifeed.storage.memory import check_fits
from csifeed.tensors import as_complex, rows_per_batch

OUR_AXES = ("sample", "antenna", "subcarrier")


class FileForm(Record):
    """All that an import does to the values, apart from scaling them and leaving rows out.

    `axes` and `shape` describe the values once `packing` is undone: "flat" has one long row for
    each sample, and so has "cost2100", which also holds angles for antennas and adds `offset`.
    """

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    array: Array
    subcarriers: int  # of the grid that delay taps are transformed to
    antenna_order: AntennaOrder = "rows"
    first_row: FirstRow = "top"
    conjugate: bool = False
    negative_taps: int = 0  # so many of the last taps lie before delay zero
    subband: int | None = None
    packing: Literal["flat", "cost2100"] | None = None
    offset: float = 0.0

    @classmethod
    def ours(cls, rows: int, array: Array, subcarriers: int) -> Self:
        shape = rows, array.antennas, subcarriers
        return cls(axes=OUR_AXES, shape=shape, array=array, subcarriers=subcarriers)

    @property
    def rows(self) -> int:
        """How many channels the file gives, the unusable ones included."""
        folded = SAMPLE_AXES if self.subband else (*SAMPLE_AXES, "receiver")
        return math.prod(n for name, n in zip(self.axes, self.shape, strict=True) if name in folded)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (self.shape[0], math.prod(self.shape[1:])) if self.packing else self.shape

    @property
    def conventions(self) -> dict[str, object]:
        """The options that differ from our own, and that no shape would give away."""
        keys = {"antenna_order", "first_row", "conjugate"}
        return self.model_dump(include=keys, exclude_defaults=True)

    @property
    def _by_row(self) -> bool:
        """Whether the first axis alone counts the channels."""
        return not self.subband and self.axes[0] in SAMPLE_AXES and self.shape[0] == self.rows

    def of_rows(self, rows: int) -> Self:
        """The form of a part of the file, which cannot fill several sample axes."""
        if self._by_row:
            return self.replace(shape=(rows, *self.shape[1:]))
        plain = self.on_our_axes(rows)
        if "delay" in self.axes and not self.subband:
            return plain.replace(
                axes=(*OUR_AXES[:2], "delay"), shape=(*plain.shape[:2], self._taps)
            )
        return plain

    def on_our_axes(self, rows: int) -> Self:
        """Complex `[sample, antenna, subcarrier]`, in the file's antenna order and conjugation."""
        plain = self.ours(rows, self.array, -(-self.subcarriers // (self.subband or 1)))
        return plain.replace(**self.conventions, negative_taps=self.negative_taps)

    @property
    def _taps(self) -> int:
        return math.prod(
            n for name, n in zip(self.axes, self.shape, strict=True) if name in GRID_AXES
        )

    def _tap_places(self) -> Tensor:
        places = torch.arange(self._taps)
        places[self._taps - self.negative_taps :] += self.subcarriers - self._taps
        return places

    def channels(self, values: np.ndarray) -> Tensor:
        """Raw channels `[sample, antenna, subcarrier]` from an array of this form."""
        h = arrange(values.reshape(self.shape), self.axes)
        if self.packing == "cost2100":
            h = cost2100.antennas_from_angles(h, self.offset)
        if (self.antenna_order, self.first_row) != ("rows", "top"):
            h = h[:, :, antenna_places(self.array, self.antenna_order, self.first_row)]
        # MATLAB's arrays stay as they lie, until scaling copies them anyway.
        tensor = as_complex(h.T).permute(3, 2, 1, 0) if h.flags.f_contiguous else as_complex(h)
        if "delay" in self.axes:
            if self.subcarriers > self._taps:
                size = tensor.nbytes // self._taps * self.subcarriers
                check_fits(2 * size, f"{self.subcarriers} subcarriers")
                taps, tensor = tensor, tensor.new_zeros(*tensor.shape[:3], self.subcarriers)
                tensor[..., self._tap_places()] = taps
            tensor = torch.fft.fft(tensor, norm="ortho")
        if self.conjugate:
            tensor = tensor.conj().resolve_conj()
        if not self.subband:
            return tensor.flatten(0, 1)
        # A subcarrier that is NaN in every channel is a null, and adds nothing to its subband.
        missing = tensor.isnan().flatten(0, 2).all(0)
        batches = tensor.split(rows_per_batch(tensor[0].numel()))
        return torch.cat(
            [
                dominant_eigenvectors(batch.masked_fill(missing, 0), self.subband)
                for batch in batches
            ]
        )

    def stored(self, h: Tensor) -> np.ndarray:
        """The inverse of `channels`. Eigenvectors cannot go back, and keep our three axes."""
        if self.subband:
            return self.of_rows(len(h)).stored(h)
        h = h.conj() if self.conjugate else h
        if "delay" in self.axes:
            h = torch.fft.ifft(h, norm="ortho")[..., self._tap_places()]
        places = antenna_places(self.array, self.antenna_order, self.first_row)
        values = h.numpy(force=True)[:, places.argsort()]
        if self.packing == "cost2100":
            values = cost2100.angles_from_antennas(values, self.offset)
        return scatter(values, self.axes, self.shape).reshape(self.stored_shape)

    def stored_batches(
        self, batches: Iterable[Tensor], left_out: Tensor
    ) -> tuple[tuple[int, ...], Iterator[np.ndarray]]:
        """The file's shape and its parts along the first axis, with zero rows at `left_out`."""
        form = self.of_rows(self.rows) if self.subband else self
        filled = with_zero_rows(batches, left_out, self.rows)
        if form._by_row:
            return form.stored_shape, (form.of_rows(len(h)).stored(h) for h in filled)
        check_fits(24 * math.prod(self.shape), f"an array of the shape {self.shape}")
        return form.stored_shape, iter([form.stored(torch.cat(list(filled)))])


def kept_rows(left_out: Tensor, rows: int) -> Tensor:
    """The indices below `rows` that are not `left_out`."""
    return torch.ones(rows, dtype=torch.bool).index_fill(0, left_out, False).nonzero()[:, 0]


def with_zero_rows(batches: Iterable[Tensor], left_out: Tensor, rows: int) -> Iterator[Tensor]:
    places, start = kept_rows(left_out, rows), 0
    for batch in batches:
        own, places = places[: len(batch)], places[len(batch) :]
        end = int(places[0]) if len(places) else rows
        yield batch.new_zeros(end - start, *batch.shape[1:]).index_copy(0, own - start, batch)
        start = end
