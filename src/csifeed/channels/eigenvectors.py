"""Reducing a terminal with several antennas to its layers on each subband."""

import torch
from torch import Tensor, nn

from csifeed.algebra.power_method import leading_eigenvector
from csifeed.tensors import rows_per_batch, unit

# The power 2^13 tells two singular values apart that differ by a thousandth.
SQUARINGS = 12
# Single precision holds nothing of a layer with less than this share of the first one's power.
LEAST_LAYER_SHARE = 1e-11


def dominant_eigenvectors(h: Tensor, subband: int) -> Tensor:
    """The first row of V^H for each subband, as `[sample, antenna, subband]`.

    `h` is `[sample, terminal antenna, antenna, subcarrier]`. A subband's matrix stacks its
    `subband` subcarriers and the terminal's antennas as rows. The last subband may be short.
    """
    stacked = unit(_stacked(h, subband), (-2, -1))
    if stacked.shape[-2] > stacked.shape[-1]:
        return leading_eigenvector(stacked.mT @ stacked.conj(), SQUARINGS).mT
    combiner = leading_eigenvector(stacked @ stacked.mH, SQUARINGS)
    return unit((combiner.conj()[..., None, :] @ stacked)[..., 0, :]).mT


def layers_of(h: Tensor, subband: int, rank: int) -> tuple[Tensor, Tensor]:
    """The first `rank` rows of V^H as `[..., layer, antenna, subband]`, and their gains.

    `h` is `[..., receiver, antenna, subcarrier]`. A gain `[..., layer, subband]` is the squared
    singular value, over the subband's subcarriers that are not zero. A layer that a channel of
    lower rank does not have is zero.
    """
    found = []
    flat = h.reshape(-1, *h.shape[-3:])
    for batch in flat.split(rows_per_batch(h.shape[-3:].numel(), 2**19)):
        stacked = _stacked(batch, subband).to(torch.complex128)
        wide = stacked.shape[-2] <= stacked.shape[-1]
        values, vectors = torch.linalg.eigh(stacked @ stacked.mH if wide else stacked.mH @ stacked)
        values, rows = values[..., -rank:].flip(-1), vectors[..., -rank:].flip(-1).mH
        values = values * (values > LEAST_LAYER_SHARE * values[..., :1])
        rows = unit(rows @ stacked if wide else rows) * (values > 0)[..., None]
        used = _stacked(batch.flatten(1, 2).any(1)[:, None, None], subband).sum(2).clamp_min(1)
        found.append((rows.permute(0, 2, 3, 1).to(h.dtype), (values / used).mT.to(h.real.dtype)))
    layers, gains = (torch.cat(parts) for parts in zip(*found, strict=True))
    return layers.view(*h.shape[:-3], *layers.shape[1:]), gains.view(
        *h.shape[:-3], *gains.shape[1:]
    )


def _stacked(h: Tensor, subband: int) -> Tensor:
    """`[sample, subband, subcarrier and receiver, antenna]`."""
    if missing := -h.shape[3] % subband:
        h = nn.functional.pad(h, (0, missing))
    return h.unflatten(3, (-1, subband)).permute(0, 3, 4, 1, 2).flatten(2, 3)
