"""Turning channels so that they look alike, which lets one mixture serve every direction."""

import torch
from torch import Tensor

from csifeed.algebra import real_pairs as pairs
from csifeed.array import Array, fourier
from csifeed.tensors import power


def beam_grid(array: Array, oversampling: int) -> tuple[int, int]:
    """The number of (column, row) beams. Oversampling 0 leaves one beam, and turns nothing."""
    columns, rows = (
        size * oversampling if size > 1 and oversampling else 1 for size in array.shape[1:]
    )
    return columns, rows


def strongest_beams(x: Tensor, array: Array, oversampling: int) -> Tensor:
    """The beam with the most power in `x` `[sample, profile and antenna]`."""
    return beam_powers(x, array, oversampling).argmax(1)


def beam_powers(x: Tensor, array: Array, oversampling: int) -> Tensor:
    """`[sample, beam]`."""
    if not oversampling:
        return torch.ones(len(x), 1, device=x.device)
    spectrum = torch.fft.fft2(
        x.unflatten(1, (-1, array.columns, array.rows)), beam_grid(array, oversampling)
    )
    return power(spectrum).sum(1).flatten(1)


def beam_phases(beams: Tensor, array: Array, oversampling: int, profiles: int = 1) -> Tensor:
    """The beams' unit-modulus steering vectors `[sample, profile and antenna]`."""
    columns, rows = beam_grid(array, oversampling)
    across = fourier((beams // rows).double() / columns, array.columns)
    down = fourier((beams % rows).double() / rows, array.rows)
    return (across[:, :, None] * down[:, None]).flatten(1).repeat(1, profiles * array.polarizations)


def align_subbands(h: Tensor, reference: Tensor | None = None) -> Tensor:
    """The alignment that the neural schemes use, for complex tensors."""
    target = None if reference is None else torch.view_as_real(reference)
    return torch.view_as_complex(pairs.align_subbands(torch.view_as_real(h), target).contiguous())
