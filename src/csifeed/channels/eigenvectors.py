"""Reducing a terminal with several antennas to one effective channel per subband."""

from torch import Tensor, nn

from csifeed.algebra.power_method import leading_eigenvector
from csifeed.tensors import unit

# The power 2^13 tells two singular values apart that differ by a thousandth.
SQUARINGS = 12


def dominant_eigenvectors(h: Tensor, subband: int) -> Tensor:
    """The first row of V^H for each subband, as `[sample, antenna, subband]`.

    `h` is `[sample, terminal antenna, antenna, subcarrier]`. A subband's matrix stacks its
    `subband` subcarriers and the terminal's antennas as rows. The last subband may be short.
    """
    if missing := -h.shape[3] % subband:
        h = nn.functional.pad(h, (0, missing))
    stacked = unit(h.unflatten(3, (-1, subband)).permute(0, 3, 4, 1, 2).flatten(2, 3), (-2, -1))
    if stacked.shape[-2] > stacked.shape[-1]:
        return leading_eigenvector(stacked.mT @ stacked.conj(), SQUARINGS).mT
    combiner = leading_eigenvector(stacked @ stacked.mH, SQUARINGS)
    return unit((combiner.conj()[..., None, :] @ stacked)[..., 0, :]).mT
