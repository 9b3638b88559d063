"""Integers and floats as rows of bits, most significant first."""

from collections.abc import Sequence

import torch
from torch import Tensor


def width_of(count: int) -> int:
    """The bits that an index into `count` things takes."""
    return (count - 1).bit_length()


def pack(values: Tensor, widths: int | Sequence[int]) -> Tensor:
    """Non-negative integers `[sample, field]` as bool `[sample, sum of widths]`."""
    fields, shifts = _places(widths, values.shape[1], values.device)
    return (values.long()[:, fields] >> shifts & 1).bool()


def unpack(bits: Tensor, widths: int | Sequence[int]) -> Tensor:
    """The inverse of `pack`. With a list of widths, bits past the last field are ignored."""
    count = bits.shape[1] // widths if isinstance(widths, int) else len(widths)
    fields, shifts = _places(widths, count, bits.device)
    values = torch.zeros(len(bits), count, dtype=torch.int64, device=bits.device)
    return values.index_add_(1, fields, bits[:, : len(fields)].long() << shifts)


def pack_floats(values: Tensor) -> Tensor:
    """IEEE 754 single precision: 32 bits for each of `[sample, value]`."""
    return pack(values.float().contiguous().view(torch.int32).long() & 0xFFFFFFFF, 32)


def unpack_floats(bits: Tensor, limit: float = 1e6) -> Tensor:
    """The inverse of `pack_floats`. Corrupted bits still give values within `limit`."""
    return unpack(bits, 32).int().view(torch.float32).nan_to_num(0.0).clamp(-limit, limit)


def _places(widths: int | Sequence[int], count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each bit, its field and its place in that field."""
    sizes = torch.tensor([widths] * count if isinstance(widths, int) else widths, dtype=torch.long)
    fields = torch.arange(count).repeat_interleave(sizes)
    shifts = sizes.cumsum(0)[fields] - 1 - torch.arange(len(fields))
    return fields.to(device), shifts.to(device)
