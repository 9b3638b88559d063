"""Integers and floats as rows of bits, most significant first."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

FLOAT_BITS = 32


def width_of(count: int) -> int:
    """The bits that an index into `count` things takes."""
    return (count - 1).bit_length()


def pack(values: Tensor, widths: Sequence[int]) -> Tensor:
    """Non-negative integers `[sample, field]` of up to 32 bits, as bool `[sample, sum(widths)]`."""
    fields, parts = values.cpu().numpy(), []
    for width, columns, word in _runs(widths):
        words = np.ascontiguousarray(fields[:, columns], word).view(np.uint8)
        bits = np.unpackbits(words, axis=1).reshape(len(fields), -1, 8 * word.itemsize)
        parts.append(bits[..., bits.shape[2] - width :].reshape(len(fields), -1))
    return torch.from_numpy(np.concat(parts, axis=1).view(bool)).to(values.device)


def unpack(bits: Tensor, widths: Sequence[int]) -> Tensor:
    """The inverse of `pack`. Bits past the last field are ignored."""
    rows, start = bits.cpu().numpy(), 0
    values = np.empty((len(rows), len(widths)), np.int64)
    for width, columns, word in _runs(widths):
        count = columns.stop - columns.start
        padded = np.zeros((len(rows), count, 8 * word.itemsize), bool)
        part = rows[:, start : start + count * width]
        padded[..., padded.shape[2] - width :] = part.reshape(len(rows), count, width)
        values[:, columns] = np.packbits(padded).view(word).reshape(len(rows), count)
        start += count * width
    return torch.from_numpy(values).to(bits.device)


def float_fields(values: Tensor) -> Tensor:
    """The IEEE 754 single-precision pattern of each value."""
    return values.float().contiguous().view(torch.int32).long() & 0xFFFFFFFF


def as_floats(fields: Tensor, limit: float = 1e6) -> Tensor:
    """The inverse of `float_fields`. Corrupted bits still give values within `limit`."""
    return fields.int().view(torch.float32).nan_to_num(0.0).clamp(-limit, limit)


def _runs(widths: Sequence[int]) -> Iterator[tuple[int, slice, np.dtype]]:
    """Fields of one width, and a big-endian word that holds one."""
    start = 0
    for width, run in groupby(widths):
        count = len(list(run))
        yield width, slice(start, start + count), np.dtype(">u1" if width <= 8 else ">u4")
        start += count
