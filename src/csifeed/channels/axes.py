"""Bringing an array with named axes into the order [sample, antenna, subcarrier]."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from csifeed.array import Array
from csifeed.errors import CsifeedError, unknown

AntennaOrder = Literal["rows", "columns"]
FirstRow = Literal["top", "bottom"]

SAMPLE_AXES = ("sample", "user", "frame", "time", "transmitter")
PANEL_AXES = ("polarization", "column", "row")
GRID_AXES = ("subcarrier", "subband", "delay")
AXES = (*SAMPLE_AXES, "receiver", "antenna", *PANEL_AXES, *GRID_AXES, "complex", "_")


def axis_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in text.split(","))


def check_axes(names: Sequence[str], shape: tuple[int, ...]) -> None:
    text = ",".join(names)
    for name in names:
        if name not in AXES:
            raise unknown("axis", name, AXES)
    if len(names) != len(shape):
        raise CsifeedError(f"axes={text!r} names {len(names)} axes, but the shape is {shape}")
    for name, size in zip(names, shape, strict=True):
        if size != {"_": 1, "complex": 2}.get(name, size):
            raise CsifeedError(f"axes={text!r}: axis {name!r} cannot have length {size} in {shape}")
    single = [name for name in names if name not in (*SAMPLE_AXES, "_")]
    if len(set(single)) < len(single) or sum(name in GRID_AXES for name in names) > 1:
        raise CsifeedError(f"axes={text!r} names an axis twice, or more than one frequency axis")
    if ("antenna" in names) == ("row" in names or "column" in names):
        raise CsifeedError(f"axes={text!r} must name either 'antenna', or 'row' and 'column'")


def array_of(names: Sequence[str], shape: tuple[int, ...]) -> Array | None:
    """The geometry that row and column axes state."""
    if "antenna" in names:
        return None
    sizes = dict(zip(names, shape, strict=True))
    return Array.parse("x".join(str(sizes.get(name, 1)) for name in reversed(PANEL_AXES)))


def arrange(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Complex `[sample, receiver, antenna, subcarrier or delay]`. Sample axes fold in C order."""
    groups = _axis_groups(names)
    shape = [math.prod(values.shape[axis] for axis in group) for group in groups]
    values = values.transpose([axis for group in groups for axis in group]).reshape(shape)
    return joined(values[..., 0], values[..., 1]) if "complex" in names else values[..., 0]


def scatter(h: np.ndarray, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `arrange`, for a file of this `shape`."""
    order = [axis for group in _axis_groups(names) for axis in group]
    values = np.stack([h.real, h.imag], -1) if "complex" in names else h
    return values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _axis_groups(names: Sequence[str]) -> list[list[int]]:
    """The axes that make up sample, receiver, antenna, grid, and real or imaginary."""
    single = ["receiver"], ["polarization", "antenna", "column", "row"], GRID_AXES, ["complex"]
    return [
        [axis for axis, name in enumerate(names) if name in (*SAMPLE_AXES, "_")],
        *([names.index(name) for name in group if name in names] for group in single),
    ]


def joined(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """real + 1j imaginary, with no array in between."""
    values = np.empty_like(real, np.result_type(real, imaginary, np.complex64))
    values.real, values.imag = real, imaginary
    return values


def antenna_places(array: Array, order: AntennaOrder, first_row: FirstRow) -> np.ndarray:
    """Where a file has each of our antennas."""
    places = np.arange(array.antennas).reshape(array.shape)
    if order == "columns":
        places = places.reshape(array.polarizations, array.rows, array.columns).swapaxes(1, 2)
    return (places[..., ::-1] if first_row == "bottom" else places).ravel()
